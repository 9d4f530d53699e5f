"""Hidden levels by maximum likelihood on the count table, in each stratum and arm."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import special

from ....data import Rows, level_text
from ....equations.tables import MAX_CELLS, CountTable
from ....errors import NotIdentifiedError
from ....inference.estimates import Estimates
from ....inference.intervals import chi2_tail
from ....numerics.arrays import Array, residual_forms
from ....numerics.tables import reciprocal
from ....results.wording import in_words, number, p_equals, plural
from . import latent_classes as latent
from . import latent_trait
from .classes import FIT_LEVEL, Classes, Misfit

# Outcomes join the table while it has no more cells than this; tests on a sparser one lose their level.
MOST_CELLS = 256
# Each block must show each further rank at this level.
RANK_LEVEL = 0.01
# Random starts are tried unless every block shows its rank at this level and the model fits. With
# such strong outcomes the likelihood seldom has a second peak.
CLEAR_LEVEL = 1e-6
# A mean log-likelihood this near to the table's own cannot be bettered by another start.
PERFECT_FIT = 1e-12
# A continuous confounder is preferred to the levels if Akaike's criterion favours it by twenty to one.
CLEAR_ODDS = 20
# A table of probabilities is judged as if it held this many rows: rounding to six digits then passes
# for noise, and any real association is plain.
POPULATION_ROWS = 1e9


def outcome_blocks(rows: Rows) -> list[list[str]]:
    """Three blocks with about equally many cells, filled with the most closely related outcomes first."""
    layout = rows.layout
    names = layout.names("outcomes")
    if len(names) == 3:
        return [[name] for name in names]
    gram = rows.role_gram("covariates", "treatment", "outcomes")
    start, unit = len(gram) - layout.width("outcomes"), np.eye(len(gram))
    net = residual_forms(gram, unit[:, start:], unit[:, :start])
    covariance = net.T @ gram @ net
    squares = covariance**2 / np.maximum(np.outer(*2 * [np.diag(covariance)]), np.finfo(float).tiny)
    sizes = [len(layout.variables[name].levels) for name in names]
    members = latent.Levels(tuple(size - 1 for size in sizes)).members
    links = members.T @ squares @ members
    blocks: list[list[str]] = [[], [], []]
    cells = [1, 1, 1]
    for j in np.argsort(np.diag(links) - links.sum(axis=1), kind="stable"):
        if min(cells) == 1 or math.prod(cells) * sizes[j] <= MOST_CELLS:
            smallest = cells.index(min(cells))
            blocks[smallest].append(names[j])
            cells[smallest] *= sizes[j]
    return blocks


@dataclass(frozen=True)
class Maximum:
    """Each group's parameters and mean log-likelihood, and the test of their fit where there is one."""

    parameters: Array
    likelihoods: Array
    misfit: Misfit | None


@dataclass(frozen=True)
class OutcomeTable:
    """The table of some outcomes in each group: an arm within a stratum.

    Attributes:
        blocks: The outcomes in the table, in three blocks.
        strata: The covariates that define the strata.
        used: The strata that have rows, as positions among all.
        shares: Each cell's share of all rows, of shape (strata, arms, cells).
        variances: What each cell adds to the variance of a mean: Σ w² / n², times the clusters' design effect.
        population: The rows are the cells of a table of probabilities; see `is_population`.
    """

    table: CountTable
    blocks: Sequence[Sequence[str]]
    strata: Sequence[str]
    levels: latent.Levels
    used: Array
    shares: Array
    variances: Array
    population: bool

    @classmethod
    def of(cls, rows: Rows, blocks: Sequence[Sequence[str]], strata: Sequence[str] = ()) -> "OutcomeTable":
        treatment = rows.layout.variable("treatment")
        table = CountTable.of(rows, [*strata, treatment.name, *(name for block in blocks for name in block)])
        levels = latent.Levels(table.cells.shape[len(strata) + 1 :])
        shares = table.shares.reshape(-1, len(treatment.levels), math.prod(levels.shape))
        used = np.flatnonzero(shares.any(axis=(1, 2)))
        population, variances = is_population(rows), table.products.reshape(shares.shape)
        if population:
            variances = shares / POPULATION_ROWS
        elif rows.summary.n_clusters is not None:
            variances = variances * _cluster_effect(table, shares, variances)
        return cls(table, blocks, strata, levels, used, shares[used], variances[used], population)

    @property
    def outcomes(self) -> Sequence[str]:
        return self.table.cells.names[len(self.strata) + 1 :]

    @cached_property
    def sizes(self) -> Array:
        """Kish's effective number of rows in each group."""
        totals = self.variances.sum(axis=2).ravel()
        return np.asarray(self.shares.sum(axis=2).ravel() ** 2 / np.maximum(totals, np.finfo(float).tiny))

    @cached_property
    def within(self) -> Array:
        """P(cell | group), one row a group."""
        return (self.shares / self.shares.sum(axis=2, keepdims=True)).reshape(-1, self.shares.shape[2])

    @cached_property
    def three_way(self) -> Array:
        sizes = dict(zip(self.outcomes, self.levels.shape, strict=True))
        return self.within.reshape(-1, *(math.prod(sizes[name] for name in block) for block in self.blocks))

    @cached_property
    def rank_p_values(self) -> list[Array]:
        """For each block against the other two: the p-values of rank at most 1, 2, …, one row a group."""
        groups, *cells = self.three_way.shape
        crossed = [self.three_way.swapaxes(1, 1 + i).reshape(groups, size, -1) for i, size in enumerate(cells)]
        return [latent.rank_p_values(tables, self.sizes) for tables in crossed]

    @cached_property
    def _worst_p_values(self) -> list[list[float]]:
        """The largest over the groups, and then a 1 for the rank that the block's size rules out."""
        return [[*p_values.max(axis=0).tolist(), 1.0] for p_values in self.rank_p_values]

    def ranks(self, level: float = RANK_LEVEL) -> list[int]:
        """The rank that each block shows in every group."""
        return [next(rank for rank, p in enumerate(worst, 1) if p >= level) for worst in self._worst_p_values]

    def visible_classes(self, level: float = RANK_LEVEL) -> int:
        """The most classes that the table identifies: two blocks need that rank, and the third a rank of two."""
        least, middle, _ = sorted(self.ranks(level))
        return middle if least > 1 else 1

    def has_room_for(self, classes: int) -> bool:
        """Whether two blocks have enough cells for that rank, and the table some to spare for a test."""
        cells = sorted(self.three_way.shape[1:])
        return cells[1] >= classes and math.prod(cells) - 1 > self.levels.free_parameters(classes)

    def rank_evidence(self, classes: int) -> tuple[float, str]:
        """The largest p-value among the rank tests that `classes` need, and where it is."""
        found = []
        for needed, block in zip((2, classes, classes), self._weakest_first(), strict=True):
            p_values = self.rank_p_values[block]
            column = p_values[:, needed - 2] if needed - 2 < p_values.shape[1] else np.ones(len(p_values))
            found.append((float(column.max()), block, int(column.argmax())))
        p_value, block, group = max(found)
        return p_value, f"{in_words(self.blocks[block])} where {self.group_name(group)}"

    def require(self, classes: int) -> None:
        if self.visible_classes() < classes:
            p_value, place = self.rank_evidence(classes)
            raise NotIdentifiedError(
                f"The effects are not identified: the outcomes are too weakly related to tell {classes} hidden levels "
                f"apart (the rank test of {place} gives {p_equals(p_value)}, and p<{RANK_LEVEL} is needed). The "
                "confounder must touch at least three outcomes, in every arm. Add outcomes or rows."
            )

    def group_name(self, group: int) -> str:
        stratum, arm = divmod(group, self.shares.shape[1])
        cells, variables = self.table.cells, self.table.rows.layout.variables
        places = [*np.unravel_index(self.used[stratum], cells.shape[: len(self.strata)]), arm]
        named = zip(cells.names, places, strict=False)
        return ", ".join(f"{name}={level_text(variables[name].levels[place])}" for name, place in named)

    def _weakest_first(self) -> list[int]:
        ranks = self.ranks()
        return sorted(range(3), key=lambda block: (ranks[block], -self._worst_p_values[block][0]))

    def maximise(self, classes: int, starts: int, seed: int) -> Maximum:
        """Start from the matrix adjustment and, in doubt, at random too."""
        order = self._weakest_first()[::-1]
        joint = latent.matrix_adjustment(self.three_way.transpose(0, *np.add(order, 1)), classes)
        joint = joint.transpose(0, 1, *np.argsort(order) + 2).reshape(len(joint), classes, -1)
        start = latent.parameters_of(self.levels, joint)
        parameters, likelihoods, settled = latent.maximise_likelihood(self.levels, self.within, start)
        perfect = (special.xlogy(self.within, self.within).sum(axis=1) - likelihoods < PERFECT_FIT).all()
        misfit = self._misfit(parameters)
        doubtful = self.visible_classes(CLEAR_LEVEL) < classes or (misfit and misfit.p_value < FIT_LEVEL)
        if starts and not perfect and (doubtful or not settled.all()):
            groups = len(parameters)
            others = latent.random_parameters(self.levels, starts * groups, classes, np.random.default_rng(seed))
            tables = np.tile(self.within, (starts + 1, 1))
            found = latent.maximise_likelihood(self.levels, tables, np.concatenate([parameters, others]))
            best = found[1].reshape(-1, groups).argmax(axis=0) * groups + np.arange(groups)
            parameters, likelihoods, settled = (each[best] for each in found)
            misfit = self._misfit(parameters)
        if not settled.all():
            raise NotIdentifiedError(
                f"The effects are not identified: the likelihood of {classes} hidden levels is so flat where "
                f"{self.group_name(int(settled.argmin()))} that its maximum was not found. Add outcomes or rows."
            )
        return Maximum(parameters, likelihoods, misfit)

    def looks_continuous(self, found: Maximum) -> bool:
        """Pearson's test spreads its power over every cell, and seldom sees that the levels cut up a continuum."""
        groups, classes, _ = found.parameters.shape
        if not self.has_room_for(classes):
            return False
        surplus = groups * (self.levels.free_parameters(classes) - latent_trait.free_parameters(self.levels))
        target = self.sizes @ found.likelihoods - surplus + math.log(CLEAR_ODDS)
        return latent_trait.exceeds(self.levels, self.within * self.sizes[:, None], found.parameters, target)

    def _misfit(self, parameters: Array) -> Misfit | None:
        statistic, df = latent.pearson(self.levels, self.within, parameters, self.sizes)
        if not df:
            return None
        return Misfit(statistic, chi2_tail(statistic, df), f"Pearson's statistic is {number(statistic)} on {df} df")

    def fit(self, classes: int, starts: int, seed: int) -> Classes:
        found = self.maximise(classes, starts, seed)
        strata, arms, cells = self.shares.shape
        totals, rows = self.shares.sum(axis=2), self.table.rows
        influence = latent.cell_influence(self.levels, self.within, found.parameters)
        influence = influence.reshape(strata, arms, *influence.shape[1:])
        own = influence[..., 1:].reshape(strata, arms, cells, -1) / totals[..., None, None]
        covariance = own.mT @ (own * self.variances[..., None])
        fitted = found.parameters.reshape(strata, arms, classes, -1)
        margins = (self.within @ self.levels.cells).reshape(strata, arms, 1, -1)
        return Classes(
            outcomes=self.outcomes,
            levels=self.levels,
            profiles=fitted[..., 1:],
            covariance=covariance.reshape(strata, arms, *2 * fitted[0, 0, :, 1:].shape),
            distributions=partial(self._aligned, fitted, influence),
            crude=self._standardised(margins, self.levels.cells[:, None] - margins[:, :, None]),
            misfit=found.misfit,
            continuous=self.looks_continuous(found),
            population=self.population,
            log_likelihood=float(rows.n * totals.ravel() @ found.likelihoods),
            adjustment=f"The model is fitted in each of {plural(strata, 'combination')} of the covariates."
            * bool(self.strata),
        )

    def _aligned(self, parameters: Array, influence: Array, orders: Array) -> Estimates:
        stratum, arm = np.indices((*orders.shape[:2], 1), sparse=True)[:2]
        return self._standardised(parameters[stratum, arm, orders], influence[stratum, arm, :, orders].swapaxes(2, 3))

    def _standardised(self, parameters: Array, influence: Array) -> Estimates:
        """P(Y(x) = y) = Σ P(stratum, class) P(y | stratum, x, class), from each group's influence within itself."""
        _, arms, cells = self.shares.shape
        totals, shares, profiles = self.shares.sum(axis=2), parameters[..., 0], parameters[..., 1:]
        population = np.einsum("sx,sxu->su", totals, shares)
        values = np.einsum("su,sxut->xt", population, profiles)
        total = np.einsum("sacu,sxut->sacxt", shares[:, :, None] + influence[..., 0], profiles) - values
        own = np.einsum("su,sxcut->xsct", population, influence[..., 1:]) / totals.T[..., None, None]
        total[:, np.arange(arms), :, np.arange(arms)] += own
        every_cell = np.zeros((self.table.cells.size // (arms * cells), *total.shape[1:]))
        every_cell[self.used] = total
        covariance = self.table.covariance(every_cell.reshape(self.table.cells.size, -1))
        return Estimates(values.ravel(), covariance, self.table.rows.sampling.df)


def _cluster_effect(table: CountTable, shares: Array, variances: Array) -> float:
    """Rao and Scott's factor: the variance of the cells' Pearson residuals, over that for independent rows."""
    within = shares * reciprocal(shares.sum(axis=2, keepdims=True))
    residuals = (np.eye(shares.shape[2]) - within[:, :, None]) * np.sqrt(reciprocal(shares))[:, :, None]
    independent = np.vdot(variances, np.vecdot(residuals, residuals))
    return max(float(np.trace(table.covariance(residuals)) / independent), 1.0)


def is_population(rows: Rows) -> bool:
    """Whether the rows are a table's cells, weighted by their probabilities: one a cell, and most cells filled."""
    sampling, variables = rows.layout.sampling, rows.layout.variables
    if sampling.weights is None or sampling.counts or sampling.cluster:
        return False
    cells = math.prod(len(variable.levels) for variable in variables.values())
    if not cells / 2 < rows.stored_rows <= cells <= MAX_CELLS:
        return False
    return bool(CountTable.of(rows, list(variables)).counts.max() == 1)
