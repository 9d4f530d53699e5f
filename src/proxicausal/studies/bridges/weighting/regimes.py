"""The regimes whose mean outcomes are wanted. One treatment is a sequence of length one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ....data import Block, Derived, level_text, listing
from ....data.cohort import Cohort, Remaining
from ....equations.m_estimation import Predictor, RowValues
from ....errors import DataError
from ....numerics.arrays import Array, independent_columns, weighted_gram
from ....results.estimand import Estimand
from ..linear.design import SPARSE_ROWS
from ..parametric.fit import Problem
from ..parametric.space import Space, View
from ..parametric.terms import NO_ROWS, Terms

# Each regime with slopes of its own costs a chain of fits. Four periods have this many regimes.
MAX_OWN_REGIMES = 16


@dataclass(frozen=True)
class Visit:
    """The treatment histories seen up to one visit.

    Attributes:
        prefix: What the names of its roles begin with.
        histories: In rising order: arms, or binary numbers whose last digit is this visit's treatment.
        indicators: Their forms, one a column. They mark only the rows that this visit's bridges can be fitted to.
        dying: The form that marks those of them who die before a later visit, if any do.
    """

    prefix: str
    histories: Array
    indicators: Array
    dying: Array | None = None


@dataclass(frozen=True, eq=False)
class Regimes(Problem):
    """Arms, or sequences of treatments.

    Attributes:
        wanted: The whole history of each of the estimand's values.
        omissions: The names that the outcome bridge leaves out, and those that the treatment bridge does.
        apart: Each arm has bridges of its own as stated.
    """

    estimand: Estimand
    wanted: Array
    omissions: tuple[Sequence[str], Sequence[str]] = ((), ())
    apart: bool = False

    @property
    def thinned(self) -> bool:
        """Whether some rows die or leave, so that each visit's bridges rest on only some."""
        return isinstance(self.rows, Cohort)

    @property
    def bridges_dropout(self) -> bool:
        """Whether the outcome bridges must stand in for some who left."""
        return isinstance(self.rows, Cohort) and bool(self.rows.fates.left.any())

    @cached_property
    def space(self) -> Space:
        """In a cohort, the further features mark each arm's rows that have an outcome."""
        if not self.thinned:
            return Space.of(self.rows)
        arms = np.arange(len(self.rows.layout.variable("treatment").levels))

        def stayed(block: Block) -> Array:
            return np.asarray((block.values("treatment")[:, None] == arms) * Remaining()(block)[:, None])

        return Space.of(self.rows, further=stayed, width=len(arms))

    @cached_property
    def spaces(self) -> list[Space]:
        """For each visit, the space whose Gram matrix is Eₙ I f f' for the rows I of all its histories."""
        if not self.thinned:
            return [self.space] * len(self.visits)
        grams = self.grams_among(np.array([visit.indicators.sum(axis=1) for visit in self.visits]))
        return [replace(self.space, gram=gram) for gram in grams]

    def members(self, t: int) -> RowValues | None:
        """That I, unless it marks every row."""
        inside = self.visits[t].indicators.sum(axis=1)
        return (lambda _, features: features @ inside) if self.thinned else None

    def usable(self, terms: Iterable[Terms]) -> list[Terms]:
        """Each visit's terms, without the covariates that cease to vary among the rows that remain."""
        if not self.thinned:
            return list(terms)
        found = []
        for own, visit, space in zip(terms, self.visits, self.spaces, strict=True):
            forms = np.hstack([visit.indicators, own.covariates])
            varying = independent_columns(forms.T @ space.gram @ forms)[len(visit.histories) :]
            found.append(replace(own, covariates=own.covariates[:, varying]))
        return found

    @cached_property
    def visits(self) -> list[Visit]:
        if self.thinned:
            return [Visit("", np.arange(self.space.width), self.space.further)]
        others = self.space.forms("treatment")
        arms = np.hstack([self.space.constant - others.sum(axis=1, keepdims=True), others])
        return [Visit("", np.arange(arms.shape[1]), arms)]

    @cached_property
    def followed(self) -> Array:
        """For each regime and visit, the position of its history so far among the visit's."""
        last = len(self.visits) - 1
        return np.array([np.searchsorted(v.histories, self.wanted >> last - t) for t, v in enumerate(self.visits)]).T

    @cached_property
    def followers(self) -> list[Array]:
        """For each visit, the indicators of the rows that follow each regime so far, one a column."""
        return [visit.indicators[:, at] for visit, at in zip(self.visits, self.followed.T, strict=True)]

    @property
    def treated(self) -> int | None:
        """The position of the regime among whose rows the means are taken, if not among all."""
        return self.estimand.pairs[0][1] if self.estimand.kind == "att" else None

    @property
    def population(self) -> Array:
        return self.space.constant[:, 0] if self.treated is None else self.followers[0][:, self.treated]

    @property
    def outcome(self) -> Predictor:
        return Predictor(self.space.forms("outcome")[:, 0])

    @cached_property
    def sizes(self) -> Array:
        """The rows that follow each regime."""
        return np.asarray(self.space.gram[0] @ self.followers[-1] * self.rows.n)

    @cached_property
    def separable(self) -> list[int]:
        """The regimes that may have slopes of their own: those of the main effect, and then the commonest."""
        order = dict.fromkeys([*self.estimand.pairs[0], *np.argsort(-self.sizes).tolist()])
        return [regime for regime in order if regime != self.treated][: None if self.apart else MAX_OWN_REGIMES]

    @cached_property
    def grams(self) -> dict[tuple[int, int], Array]:
        """Eₙ I f f' for the rows I of each of those regimes' histories, by visit and position."""
        keys = sorted({(t, int(at)) for regime in self.separable for t, at in enumerate(self.followed[regime])})
        forms = np.array([self.visits[t].indicators[:, at] for t, at in keys])
        return dict(zip(keys, self.grams_among(forms), strict=True))

    def grams_among(self, forms: Array) -> Array:
        """One pass: Eₙ I f f' for each 0/1 form I, one a row. A union of smaller groups is their sum."""
        features, order = self.space.features, np.argsort(forms @ self.space.gram[0])
        shared = forms @ self.space.gram @ forms.T
        own = order[independent_columns(shared[order][:, order])]
        unions, forms = np.linalg.solve(shared[own][:, own], shared[own]).round(), forms[own]

        def sums(block: Block) -> Array:
            matrix = features(block)
            parts = [(matrix.T.compress(inside, 1).T, block.weight[inside]) for inside in forms @ matrix.T > 0.5]
            return np.array([weighted_gram(part, weight if block.weighted else None) for part, weight in parts])

        return np.tensordot(unions.T, self.space.rows.reduce(sums) / self.rows.n, 1)

    def require(self, sizes: Array, slopes: int, noun: str = "rows") -> None:
        """Refuse if one of the regimes' `sizes` is too small for bridges of its own."""
        if sizes.min() < 1 + slopes + SPARSE_ROWS - NO_ROWS:
            arm = f"{self.estimand.treatment}={level_text(self.estimand.values[int(sizes.argmin())])}"
            raise DataError(
                f"Only {sizes.min():,.0f} {noun} have {arm}, too few for bridges of their own with {1 + slopes:,} "
                "coefficients. Use fewer covariates, or merge levels."
            )

    def _views(self, omitted: Sequence[str], history: bool = False) -> list[View]:
        """Each visit's proxies and treatment, given the covariates so far and perhaps the `history` of treatments."""
        space, found = self.space, []
        optional = space.layout.names(*(role for role in space.roles if role.endswith(("proxies", "covariates"))))
        if unknown := [name for name in omitted if name not in optional]:
            raise DataError(f"Cannot omit {listing(unknown)} from a bridge; choose from {listing(optional)}.")
        curves = (part for parts in space.layout.roles.values() for part in parts if isinstance(part, Derived))
        omitted = [*omitted, *(part.name for part in curves if set(part.inputs) & set(omitted))]
        for t, visit in enumerate(self.visits):
            roles = {role: [visit.prefix + role] for role in ("treatment", "treatment_proxies", "outcome_proxies")}
            given = [f"{each.prefix}treatment" for each in self.visits[: t * history]]
            given += [f"{each.prefix}covariates" for each in self.visits[: t + 1]]
            roles |= {"covariates": given, "outcome": ["outcome"]}
            found.append(view := View(space, roles, omitted, Remaining(t) if self.thinned else None))
            if bool(view.forms("outcome_proxies").size) != bool(view.forms("treatment_proxies").size):
                raise DataError(
                    f"A bridge needs both kinds of proxy or neither, but has only one kind out of "
                    f"{listing(space.layout.names(*roles['outcome_proxies'], *roles['treatment_proxies']))}."
                )
        return found

    @cached_property
    def columns(self) -> tuple[list[View], list[View]]:
        """The outcome bridge's at each visit, and the treatment bridge's."""
        found = {names: self._views(names, history=True) for names in dict.fromkeys(self.omissions)}
        return found[self.omissions[0]], found[self.omissions[1]]

    @cached_property
    def whole(self) -> list[View]:
        """Every column at each visit."""
        return self._views((), history=True) if self.omissions[0] else self.columns[0]

    @cached_property
    def views(self) -> Sequence[View]:
        return [self.columns[0][0], *self._views(self.omissions[0])[1:]]

    @cached_property
    def loadings(self) -> Sequence[View]:
        found = dict.fromkeys(view for views in self.columns for view in views if view.most)
        if not found:
            raise DataError("The proxies are omitted from both bridges; keep them in at least one.")
        return list(found)
