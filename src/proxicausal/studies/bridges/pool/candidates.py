"""The sums from which any set of candidates is judged: three passes, however many sets are tried."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
from scipy import linalg, special

from ....data import Block, Rows
from ....equations.links import BENDS, FAINT_Z, TESTED_BENDS, BentColumns, Links
from ....features.curvature import CURVE_LEVEL
from ....numerics.arrays import Array, orthonormal_forms, residual_forms

ROLES = ("covariates", "candidates", "treatment", "outcome")
TREATMENT, OUTCOME = -2, -1
# A column of noise is seldom taken for a candidate even among a hundred.
RELEVANCE_LEVEL = 1e-4
# Loadings are only weights, which need not have converged, and no one candidate may get nearly all the weight.
FACTOR_STEPS, MOST_EXPLAINED = 6, 0.9
# Ways to deal a set into halves. Between them they part any two of four, and set each of three neighbours apart.
DEALS = np.array([[0, 1, 1, 0], [0, 1, 0, 1], [0, 0, 1, 1]])
# With so many members for each confounder, any deal leaves both halves enough.
PLENTY = 10
# So many pairs of candidates get a design effect of their own; the rest get the median of those.
MEASURED_PAIRS = 120

Members: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class Reference:
    """Every link beyond the confounders, as some `members` measure them. The last variables are A and Y.

    Attributes:
        loadings: The members'; zero for the other variables.
        halves: The two halves that measure the confounders best, marked among all the variables.
        covariance: The links.
        sizes: Each link over the spread of its influence: about a correlation, with variance 1/n.
        checked: Marks the links for which the other members measure every confounder.
    """

    members: Members
    loadings: Array
    halves: Array
    covariance: Array
    sizes: Array
    checked: Array

    @property
    def inside(self) -> Array:
        return np.asarray(self.halves.any(axis=0))


@dataclass(frozen=True, eq=False)
class Candidates:
    """One score for each candidate, then the treatment, then the outcome less its slope on the treatment.

    All are standardised and net of the covariates. The candidates stand in the order in which the others
    predict them, so that no search depends on their names, their units or the order in which they were listed.

    Attributes:
        forms: The variables in `block.matrix(*ROLES)`.
        relevant: The positions of the candidates that the others predict.
        effective_rows: For each link, the number of independent normal rows that would give its variance.
    """

    rows: Rows
    names: list[str]
    forms: Array
    relevant: Members
    columns: BentColumns
    effective_rows: Array
    _references: dict[tuple[Members, int], Reference] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, rows: Rows) -> "Candidates":
        layout = rows.layout
        rows.require(2 + layout.width("covariates", "candidates"))
        gram, places = rows.role_gram(*ROLES), layout.positions(*ROLES)
        unit, given = np.eye(len(gram)), 1 + layout.width("covariates")
        net = np.hstack([unit[:, :given], residual_forms(gram, unit[:, given:], unit[:, :given])])
        parts = layout.parts["candidates"]
        own = np.split(net[:, places["candidates"]], np.cumsum([len(kept) for _, kept in parts])[:-1], axis=1)
        scores = _scores(gram, [orthonormal_forms(gram, each) for each in own])
        explained = 1 - 1 / np.diag(np.linalg.inv(scores.T @ gram @ scores))
        order = sorted(range(len(parts)), key=lambda j: (-round(explained[j], 10), parts[j][0].name))

        treatment, outcome = net[:, places["treatment"]], net[:, places["outcome"]]
        beyond = residual_forms(gram, treatment, scores)
        outcome = outcome - treatment * (beyond.T @ gram @ outcome) / (beyond.T @ gram @ beyond)
        forms = np.hstack([scores[:, order], treatment, outcome])
        forms /= np.sqrt(np.vecdot(forms.T, forms.T @ gram))
        sizes = _effective_rows(rows, forms, gram)
        least = special.chdtri(len(parts) - 1, RELEVANCE_LEVEL) / np.median(sizes[:-2, :-2])
        relevant = tuple(range(np.count_nonzero(explained > least)))
        columns = BentColumns.of(rows, partial(_values, forms), forms.shape[1])
        return cls(rows, [parts[j][0].name for j in order], forms, relevant, columns, sizes)

    @cached_property
    def n(self) -> float:
        """The effective rows of a typical link."""
        return float(np.median(self.effective_rows))

    @property
    def correlation(self) -> Array:
        return self.columns.gram[0, :, 0]

    def named(self, positions: Sequence[int]) -> tuple[str, ...]:
        """In the order in which they were listed."""
        wanted = {self.names[j] for j in positions}
        return tuple(name for name in self.rows.layout.names("candidates") if name in wanted)

    def reference(self, members: Members, confounders: int) -> Reference:
        if (members, confounders) not in self._references:
            self._references[members, confounders] = self._reference(members, confounders)
        return self._references[members, confounders]

    def _reference(self, members: Members, confounders: int) -> Reference:
        size = len(self.correlation)
        loadings = np.zeros((size, confounders))
        loadings[list(members)] = _loadings(self.correlation[np.ix_(members, members)], confounders)
        deals, (first, second) = _deals(members, loadings), np.triu_indices(size)
        links = Links.of(self.columns.gram, loadings, deals, np.array([first, second]), self.n)
        # Each link takes the deal that sees the confounders best, and with most bends.
        strengths = links.correlations[..., :confounders].min(axis=2) * np.count_nonzero(links.correlations, axis=2)
        best = strengths.round(10).argmax(axis=0)
        tables = np.zeros((3, size, size))
        tables[:, first, second] = tables[:, second, first] = np.array(
            [links.values, links.values / links.spreads, strengths]
        )[:, best, np.arange(len(best))]
        return Reference(members, loadings, deals[best[-1]], tables[0], tables[1], tables[2] > 0)

    def slope(self, reference: Reference, adjusted: Sequence[int], bends: int = BENDS) -> tuple[float, float]:
        """A constant effect in the user's units, up to a term that all sets share; and one row's variance of it."""
        pairs = np.array([[TREATMENT, TREATMENT], [TREATMENT, OUTCOME]])
        links = Links.of(self._net_of(adjusted), reference.loadings, reference.halves[None], pairs, self.n, bends)
        (own, shared), spread = links.values[0], links.spreads[0, 1]
        return float(shared / own * self._unit), float((spread / own * self._unit) ** 2)

    def curved(self, reference: Reference, adjusted: Sequence[int]) -> list[int]:
        """The `adjusted` candidates that are linked to the outcome, and by their bends too.

        A regression's residual would not tell these from a curve in the confounder, which every candidate reflects.
        """
        linked = np.abs(reference.sizes[OUTCOME]) * np.sqrt(self.effective_rows[OUTCOME]) > FAINT_Z
        own = np.array([j for j in adjusted if linked[j]], dtype=int)
        squares = np.zeros(len(own))
        net, pairs = self._net_of(adjusted), np.array([own, own * 0 + OUTCOME])
        for term in range(1, 1 + TESTED_BENDS):
            bent = net.copy()
            bent[0, own] = bent[term, own]
            bent[:, :, 0, own] = bent[:, :, term, own]
            links = Links.of(bent, reference.loadings, reference.halves[None], pairs, self.n)
            squares += (links.values[0] / links.spreads[0]) ** 2 * self.effective_rows[own, OUTCOME]
        return list(own[squares > special.chdtri(TESTED_BENDS, CURVE_LEVEL / max(len(own), 1))])

    def _net_of(self, variables: Sequence[int]) -> Array:
        gram, given = self.columns.gram, list(variables)
        flat = gram.reshape(self.columns.forms.shape[1], -1)
        net = flat - flat[:, given] @ np.linalg.solve(flat[np.ix_(given, given)], flat[given])
        return np.asarray(net.reshape(gram.shape))

    @cached_property
    def _unit(self) -> float:
        layout, (treatment, outcome) = self.rows.layout, self.forms[-2:, -2:].diagonal()
        return float(layout.variable("outcome").scale / outcome * treatment / layout.variable("treatment").scale)

    def with_plain_outcome(self, covariance: Array) -> Array:
        """Covariances that end in the treatment and the outcome, with the outcome's slope put back."""
        turn = np.eye(len(covariance))
        turn[-2:, -2:] = np.linalg.inv(self.forms[-2:, -2:])
        return np.asarray(turn.T @ covariance @ turn)


def _values(forms: Array, block: Block) -> Array:
    return forms.T @ block.matrix(*ROLES).T


def _scores(gram: Array, candidates: Sequence[Array]) -> Array:
    """Of each candidate's orthonormal columns, the combination that lies along the leading factor (Horst 1961)."""
    every, ends = np.hstack(candidates), np.cumsum([each.shape[1] for each in candidates])
    leading = np.linalg.eigh(every.T @ gram @ every)[1][:, -1]
    turns = [own if len(own) > 1 else np.ones(1) for own in np.split(leading, ends[:-1])]
    return np.asarray(every @ linalg.block_diag(*(own[:, None] / np.linalg.norm(own) for own in turns)))


def _effective_rows(rows: Rows, forms: Array, gram: Array) -> Array:
    """One pass. What the other candidates leave of two variables stands in for the residuals of their link."""
    size, candidates = forms.shape[1] - 2, forms[:, :-2]
    own = candidates @ np.linalg.inv(candidates.T @ gram @ candidates)
    residuals = np.hstack([own, residual_forms(gram, forms[:, -2:], candidates)])
    residuals /= np.sqrt(np.vecdot(residuals.T, residuals.T @ gram))
    first, second = np.triu_indices(size + 2, 1)
    among = np.flatnonzero(second < size)
    among = among[np.argsort((second - first)[among], kind="stable")[:MEASURED_PAIRS]]
    measured = np.r_[among, np.flatnonzero(second >= size)]
    first, second = first[measured], second[measured]
    correlations = (residuals.T @ gram @ residuals)[first, second]

    def products(block: Block) -> Array:
        values = _values(residuals, block)
        return (values[first] * values[second] - correlations[:, None]).T

    found = (1 + correlations**2) / np.diag(rows.sandwich(products, len(first)).covariance)
    sizes = np.empty((size + 2, size + 2))
    # A variance that is small by chance would make a false link, so none is taken as less than is typical of its kind.
    sizes[:] = np.median(found[: len(among)])
    for end in (size, size + 1):
        sizes[end] = sizes[:, end] = np.median(found[second == end])
    sizes[first, second] = sizes[second, first] = np.minimum(found, sizes[first, second])
    return sizes / rows.sampling.small_sample_factor(size + rows.layout.width("covariates"))


def _loadings(correlation: Array, confounders: int) -> Array:
    """Principal axis factors, each with its largest loading positive."""
    reduced, explained = correlation.copy(), 1 - 1 / np.diag(np.linalg.inv(correlation))
    for _ in range(FACTOR_STEPS):
        np.fill_diagonal(reduced, explained.clip(max=MOST_EXPLAINED))
        values, vectors = np.linalg.eigh(reduced)
        loadings = (vectors * np.sqrt(np.abs(values)))[:, : -confounders - 1 : -1]
        explained = np.sum(loadings**2, axis=1)
    loadings *= np.sign(loadings[np.abs(loadings).argmax(axis=0), np.arange(confounders)])
    return np.asarray(loadings * np.sqrt(MOST_EXPLAINED / explained.clip(MOST_EXPLAINED))[:, None])


def _deals(members: Members, loadings: Array) -> Array:
    """Members that are alike go to different halves: by strength, or with two confounders by their mix of them."""
    own, confounders = loadings[list(members)], loadings.shape[1]
    likeness = -np.abs(own[:, 0]) if confounders == 1 else np.arctan2(own[:, 1] * np.sign(own[:, 0]), np.abs(own[:, 0]))
    patterns = DEALS[: 1 if len(members) >= PLENTY * confounders**2 else None]
    halves = np.zeros((len(patterns), 2, len(loadings)), dtype=bool)
    order = np.array(members)[np.argsort(likeness.round(10), kind="stable")]
    halves[np.arange(len(patterns))[:, None], patterns[:, np.arange(len(members)) % DEALS.shape[1]], order] = True
    return halves
