"""The larger bridges above a line in the proxies: products with the covariates, and then bends.

An outcome that is curved in the confounder needs a bridge that is curved in W (Newey and Powell 2003).
The bends are natural splines of W's factor scores, and Z's scores give their instruments. They enter
along their canonical directions, the best predicted first, which suits the basis to the proxies' law.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations, takewhile

import numpy as np
from scipy import special

from ...data import Block, Derived, Rows, Variable
from ...features.splines import AdditiveBlock, Heap, splines_and_heaps
from ...inference.intervals import chi2_tail
from ...numerics.arrays import (
    NEW_SHARE,
    Array,
    canonical_forms,
    forms_beyond,
    independent_columns,
    inner_products,
    residual_forms,
)
from ...results.wording import plural
from ...safeguards.ladder import Remainder
from ...safeguards.weak_proxies import STRONG_F
from .factors import ROLES, SIDES, Factors
from .modifiers import Modifiers

# A bend's first stage falls as a power of the factor's, so those of later factors are never usable.
CURVED_FACTORS = 2
# Three bends a score span its square, its cube and its logarithm closely.
PROXY_KNOTS = 5
# Past this many rungs of bends, each takes two steps at once, since a rung may cost passes.
SINGLE_STEPS = 3
# A direction is tried only if Bartlett's test sees it at this level: the best of pure noise looks too strong.
SEEN_LEVEL = 1e-4
# An index of the covariates that explains less of its variable than this has no products worth fitting.
LEAST_EXPLAINED = 0.01
# A floor or a ceiling that holds this share of the rows gets a step. The splines' tails follow a smaller one.
LEAST_HEAP = 0.05
# Of the confounding that a floor hides, a bend leaves about each proxy's correlation with the confounder, or this.
LEAST_LEFT_BY_BEND = 2 / 3
# Were the confounder continuous, a bend's correlation would be over half the square of the line's. Where that
# would give this χ² and no bend is seen, the confounder has two values, and a floor hides nothing.
UNMISSABLE_BEND = 50
# The name of a derived covariate that was made to multiply the proxies.
MULTIPLIER = "score of the confounding"


@dataclass(frozen=True, eq=False)
class Rung:
    """A bridge's further terms, as combinations of the columns that `source` has added to each kind of proxy.

    Attributes:
        repeated: Those of the added covariates that repeat others.
        bends: How many of its terms are bends.
        every_curve: All of Z's further terms are instruments, and not just one for each bend.
    """

    form: str
    source: Rows
    outcome_terms: Array
    treatment_terms: Array
    repeated: Array
    bends: int
    every_curve: bool

    def forms(self, directions: Array, instruments: Array) -> tuple[Array, Array]:
        """W's `directions` and Z's `instruments`, each followed by the further terms, in the columns of `source`."""
        return _beside(directions, self.outcome_terms), _beside(instruments, self.treatment_terms)

    def rows(self, directions: Array) -> Rows:
        """Rows whose outcome proxies are exactly this bridge's terms, and whose treatment proxies their instruments."""
        layout = self.source.layout
        both = self.forms(directions, np.eye(layout.stated_width("treatment_proxies")))
        roles = dict(layout.roles)
        for role, forms in zip(SIDES, both, strict=True):
            labels = [f"term {j + 1} of {role}" for j in range(forms.shape[1])]
            roles[role] = (Derived(role, labels, layout.inputs(role), layout, partial(_combined, role, forms)),)
        added = [(part.name, i) for part, i in layout.encoded("covariates") if isinstance(part, Derived)]
        redundant = layout.redundant | {added[j] for j in self.repeated}
        return replace(self.source, layout=replace(layout, roles=roles, redundant=redundant))


@dataclass(frozen=True, eq=False)
class Sieve:
    """Every further term at once.

    Attributes:
        rows: With the terms added after each role's own columns: first the products, then the bends.
        directions: Those of W that the line has.
        hidden: The share of a normal confounder's variance that lies within the outcome proxies' floors.
        correlation: That of the two kinds of proxy.
        unbalanced: As `Modifiers` has it.
    """

    rows: Rows
    directions: Array
    products: int
    bends_a_rung: int
    hidden: float
    correlation: float
    unbalanced: float

    @classmethod
    def of(cls, factors: Factors, rank: int, along_line: bool = False, by: Sequence[str] = ()) -> "Sieve | None":
        """Two passes, for the modifiers and then the knots and the heaps; `None` where there are no further terms.

        `along_line` also bends the line's own value, covariates and all, as the bridge of 1{Y ≤ t} does.
        Each subgroup of the `by` columns gets a slope of its own, if it is large enough to fix one.
        """
        rows, groups = factors.rows, np.hstack([_subgroup_forms(factors, by), _named(factors, [MULTIPLIER])])
        forms = _score_forms(factors, min(rank, CURVED_FACTORS), groups)
        standing = np.hstack([groups, forms["covariates"]])
        modifiers = Modifiers.of(factors, min(rank, CURVED_FACTORS), standing)
        first, *later = modifiers.indices
        multipliers = [
            _RoleScores.of(factors, "covariates", each, False) for each in (np.hstack([standing, first]), *later)
        ]
        forms["covariates"] = np.hstack([forms["covariates"], first, *later])
        if along_line := along_line and forms["covariates"].size > 0:
            lines = zip(SIDES, _line(factors, rank), strict=True)
            forms |= {role: np.hstack([forms[role], line]) for role, line in lines}
        scores = {role: _RoleScores.of(factors, role, own, along_line) for role, own in forms.items()}
        splines, found = splines_and_heaps(
            rows, lambda block: np.hstack([each(block) for each in scores.values()]), PROXY_KNOTS, 1, _numbers(rows)
        )
        owners = {part.name: role for role in SIDES for part, _ in rows.layout.parts[role]}
        heaps = {role: [h for h in found if h.share >= LEAST_HEAP and owners[h.name] == role] for role in SIDES}
        ends = np.cumsum([0, *(each.width for each in scores.values())])
        parts = {}
        for (role, own), start, end in zip(scores.items(), ends, ends[1:], strict=False):
            for_proxies = () if role == "covariates" else (multipliers, heaps[role])
            terms = _FurtherTerms(own, splines.of_columns(start, end), *for_proxies)
            if terms.size:
                labels = [f"further term {j + 1} of {role}" for j in range(terms.size)]
                parts[role] = Derived(
                    f"terms of {role}", labels, rows.layout.inputs(role, "covariates"), rows.layout, terms
                )
        if not parts.keys() >= set(SIDES):
            return None
        directions = factors.directions[:, :rank]
        left = (
            _hidden_share(rows, directions, heaps["outcome_proxies"]),
            float(factors.variates[2][0]),
            modifiers.unbalanced,
        )
        return cls(rows.adding(**parts), directions, sum(each.width for each in multipliers), 1 + along_line, *left)

    def remainder(self, rungs: Sequence[Rung]) -> Remainder:
        expected = self.rows.effective_n * (self.correlation**2 / 2) ** 2
        if expected > UNMISSABLE_BEND and not any(rung.bends for rung in rungs):
            return Remainder(unbalanced=self.unbalanced)
        return Remainder(self.hidden, max(self.correlation**0.5, LEAST_LEFT_BY_BEND), self.unbalanced)

    def rungs(self, gram: Array | None = None, may_overidentify: bool = False) -> list[Rung]:
        """Each holds the last. `gram` is that of `ROLES` in these rows, where a pass has given it already.

        Where Z predicts the line on a clear curve, the arms need different instruments for a bend. If the
        caller `may_overidentify`, they are then given all of Z's further terms to choose from.
        """
        factors, layout = Factors(self.rows, self.rows.role_gram(*ROLES) if gram is None else gram), self.rows.layout
        gram, covariates = factors.gram, 1 + layout.width("covariates")
        given = np.hstack([np.eye(len(gram), covariates), factors.forms("treatment")])
        (w, more_w), (z, more_z) = (np.hsplit(factors.forms(role), [layout.stated_width(role)]) for role in SIDES)
        line = np.hstack([w @ self.directions, more_w[:, : self.products]])
        instruments = forms_beyond(gram, np.hstack([z, more_z]), given)
        spare = instruments @ np.linalg.svd(instruments.T @ gram @ line)[0][:, line.shape[1] :]
        left, right, correlations = canonical_forms(gram, spare, forms_beyond(gram, more_w, np.hstack([given, line])))
        stated = np.hstack([given, z, more_z[:, : self.products]])
        curves = forms_beyond(gram, more_z, stated)
        gains = curves.T @ gram @ forms_beyond(gram, w @ self.directions, stated)
        curved = gains.size > 0 and chi2_tail(self.rows.effective_n * float(np.sum(gains**2)), gains.size) <= SEEN_LEVEL

        def rung(form: str, bends: int) -> Rung:
            terms = np.hstack([np.eye(more_w.shape[1], self.products), more_w.T @ right[:, :bends]])
            theirs = np.hstack([np.eye(more_z.shape[1], self.products), more_z.T @ left[:, :bends]])
            if every_curve := bool(may_overidentify and curved and bends):
                theirs = np.hstack([theirs, more_z.T @ curves])
            every = np.hstack([given, z, more_z @ theirs])
            new = independent_columns(inner_products(gram, every), NEW_SHARE)
            repeated = np.flatnonzero(~new[1 + layout.stated_width("covariates") : covariates])
            theirs = theirs[:, new[len(new) - theirs.shape[1] :]]
            return Rung(form, self.rows, terms, theirs, repeated, bends, every_curve)

        def is_seen(j: int) -> bool:
            df = (left.shape[1] - j) * (right.shape[1] - j)
            return chi2_tail(self.rows.effective_n * float(correlations[j:] @ correlations[j:]), df) <= SEEN_LEVEL

        seen = list(takewhile(is_seen, range(self.bends_a_rung - 1, len(correlations), self.bends_a_rung)))
        rungs = [rung("products of the proxies with the covariates", 0)] if self.products else []
        last_bends = sorted({*seen[:SINGLE_STEPS], *seen[::-2]})
        return rungs + [rung(f"{plural(j + 1, 'bend')} in the proxies", j + 1) for j in last_bends]


def _numbers(rows: Rows) -> list[Variable]:
    proxies = {part.name: part for role in SIDES for part, _ in rows.layout.parts[role]}.values()
    return [each for each in proxies if isinstance(each, Variable) and not (each.levels or each.two_valued)]


def _hidden_share(rows: Rows, directions: Array, heaps: Sequence[Heap]) -> float:
    """p Var(U | U < c) for a floor that holds p = Φ(c) of the rows, averaged as the proxies enter the line.

    A floor and a ceiling bend a proxy in opposite ways, and so offset each other.
    """
    signed = {part.name: 0.0 for part, _ in rows.layout.parts["outcome_proxies"]}
    for name, side, _, share in heaps:
        cut = special.ndtri(share)
        density = np.exp(-(cut**2) / 2) / np.sqrt(2 * np.pi)
        signed[name] += side * (share - cut * density - density**2 / share)
    columns = [abs(signed[part.name]) for part, kept in rows.layout.parts["outcome_proxies"] for _ in kept]
    return float(np.average(columns, weights=np.abs(directions).sum(axis=1)))


def _beside(own: Array, further: Array) -> Array:
    return np.block([[own, np.zeros((len(own), further.shape[1]))], [np.zeros((len(further), own.shape[1])), further]])


def _combined(role: str, forms: Array, block: Block) -> Array:
    return block[role] @ forms


def _score_forms(factors: Factors, count: int, groups: Array) -> dict[str, Array]:
    """W's leading variates; Z's predictions of them; and the covariates' predictions of Y and of the first."""
    gram, (x, _, _, y, a) = factors.gram, map(factors.forms, ROLES)
    scores, predictions = factors.scores(count)
    given = np.hstack([np.eye(len(gram), 1), x, a])
    targets = np.hstack([y, scores[:, :1]])
    indices = _centred(gram, x @ x.T @ (targets - residual_forms(gram, targets, given)))
    kept = _centred(gram, groups)
    for index, target in zip(indices.T, _centred(gram, targets).T, strict=True):
        new = residual_forms(gram, index[:, None], kept)
        if new[:, 0] @ gram @ new[:, 0] > LEAST_EXPLAINED * (target @ gram @ target):
            kept = np.hstack([kept, new])
    return {"covariates": kept[:, groups.shape[1] :], "outcome_proxies": scores, "treatment_proxies": predictions}


def _named(factors: Factors, names: Sequence[str]) -> Array:
    owners = [part.name in names for part in factors.rows.layout.owners("covariates")]
    return factors.forms("covariates")[:, np.array(owners, dtype=bool)]


def _subgroup_forms(factors: Factors, by: Sequence[str]) -> Array:
    """The indicators of the subgroups that have, in every arm, the rows for a strong first stage."""
    rows, groups = factors.rows, _named(factors, by)
    shares, others = factors.gram[0] @ groups, factors.forms("treatment").T @ factors.gram @ groups
    if rows.layout.variable("treatment").levels:
        shares = np.vstack([others, shares - others.sum(axis=0)]).min(axis=0)
    return groups[:, shares * rows.effective_n * factors.variates[2][0] ** 2 >= STRONG_F]


def _line(factors: Factors, rank: int) -> tuple[Array, Array]:
    """The linear bridge less its treatment effect, and its prediction from Z and the covariates."""
    gram, (x, w, z, y, a) = factors.gram, map(factors.forms, ROLES)
    given = np.hstack([np.eye(len(gram), 1), x, a])
    regressors = np.hstack([given, w @ factors.directions[:, :rank]])
    predicted = regressors - residual_forms(gram, regressors, np.hstack([given, z]))
    slopes = np.linalg.lstsq(predicted.T @ gram @ predicted, predicted.T @ gram @ y)[0]
    untreated = np.eye(len(gram)) - a @ a.T
    return untreated @ regressors @ slopes, untreated @ predicted @ slopes


def _centred(gram: Array, forms: Array) -> Array:
    return residual_forms(gram, forms, np.eye(len(gram), 1))


@dataclass(frozen=True, eq=False)
class _RoleScores:
    """Standardised combinations of a constant and some roles' columns."""

    roles: tuple[str, ...]
    forms: Array

    @classmethod
    def of(cls, factors: Factors, role: str, forms: Array, with_covariates: bool) -> "_RoleScores":
        centred = _centred(factors.gram, forms)
        roles = tuple(dict.fromkeys(["covariates", role])) if with_covariates else (role,)
        spreads = np.sqrt(np.vecdot(centred.T, centred.T @ factors.gram)).clip(np.finfo(float).tiny)
        return cls(roles, np.vstack([centred[:1], factors.forms(*roles).T @ centred]) / spreads)

    @property
    def width(self) -> int:
        return int(self.forms.shape[1])

    def __call__(self, block: Block) -> Array:
        return (self.forms.T @ block.matrix(*self.roles).T).T


@dataclass(frozen=True, eq=False)
class _FurtherTerms:
    """Each score's products with its own `indices` of the covariates, each score's bends, and the scores' products.

    Last comes a step at each of the `heaps`.
    """

    scores: _RoleScores
    splines: AdditiveBlock
    indices: Sequence[_RoleScores] = ()
    heaps: Sequence[Heap] = ()

    @cached_property
    def size(self) -> int:
        count = self.splines.width
        products = sum(each.width for each in self.indices) + count * (count - 1) // 2
        return products + self.splines.size - count + len(self.heaps)

    def __call__(self, block: Block) -> Array:
        scores = self.scores(block)
        products = [each(block).T * score for each, score in zip(self.indices, scores.T, strict=False) if each.width]
        pairs = [first * second for first, second in combinations(scores.T, 2)]
        steps = [heap.step(block.column(heap.name)) for heap in self.heaps]
        return np.vstack([*products, self.splines.bends(scores).T, *pairs, *steps]).T
