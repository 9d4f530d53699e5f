"""Hidden levels by maximum likelihood on the count table, in each stratum and arm."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import special

from ....data import Rows, level_text
from ....data.sampling import POPULATION_ROWS
from ....equations.tables import MAX_CELLS, CountTable
from ....errors import NotIdentifiedError
from ....inference.estimates import Estimates
from ....inference.intervals import chi2_tail
from ....inference.rank import RankPolicy
from ....inference.table_rank import table_rank_test
from ....numerics.arrays import Array, residual_forms
from ....numerics.tables import reciprocal
from ....results.wording import in_words, number, p_equals, plural
from . import latent_classes as latent
from . import latent_trait
from .classes import Classes, Misfit

# Outcomes join the table while it has no more cells than this; tests on a sparser one lose their level.
MOST_CELLS = 256
# Every order of the hidden levels is tried: 5,040 for seven.
MAX_HIDDEN_LEVELS = 7
# A mean log-likelihood this near to the table's own cannot be bettered by another start.
PERFECT_FIT = 1e-12
# A continuous confounder is preferred to the levels if Akaike's criterion favours it by twenty to one.
CLEAR_ODDS = 20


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
    members = latent.Levels(tuple(sizes)).later.members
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
        elif rows.sampling.clustered:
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
    def _tests(self) -> dict[int, Array]:
        return {}

    def rank_p_values(self, rank: int) -> Array:
        """For each block and group, the clearer test that its table with another block has at most this rank.

        Its table against both together would be too sparse.
        """
        if rank not in self._tests:
            side = max(self.three_way.shape[1:])
            tables = np.zeros((3, len(self.sizes), side, side))
            for left_out, pair in enumerate(self.three_way.sum(axis=axis) for axis in (1, 2, 3)):
                tables[left_out, :, : pair.shape[1], : pair.shape[2]] = pair
            variances, without = tables / self.sizes[:, None, None], np.ones(tables.shape[:2])
            if test := table_rank_test(np.concatenate(tables), np.concatenate(variances), rank):
                without = np.where(test.dfs > 0, special.chdtrc(test.dfs, test.parts), 1).reshape(3, -1)
            self._tests[rank] = np.minimum(without[[1, 2, 0]], without[[2, 0, 1]])
        return self._tests[rank]

    @cached_property
    def visible_classes(self) -> int:
        """The most classes that the table shows in every group."""
        unseen = (count for count in range(2, MAX_HIDDEN_LEVELS + 1) if self._weakest(count)[0] > RankPolicy.possible)
        return next(unseen, MAX_HIDDEN_LEVELS + 1) - 1

    def has_room_for(self, classes: int) -> bool:
        """Whether two blocks have enough cells for that rank, and the table some to spare for a test."""
        cells = sorted(self.three_way.shape[1:])
        return cells[1] >= classes and math.prod(cells) - 1 > self.levels.free_parameters(classes)

    def _weakest(self, classes: int) -> tuple[float, int, int]:
        """Two blocks need that rank, and the third a rank of two. The largest p-value, with its block and group."""
        needs = zip((1, classes - 1, classes - 1), self._weakest_first(classes), strict=True)
        tests = [(self.rank_p_values(rank)[block], block) for rank, block in needs]
        return max((float(p_values.max()), block, int(p_values.argmax())) for p_values, block in tests)

    def rank_evidence(self, classes: int) -> tuple[float, str]:
        """The largest p-value among the rank tests that `classes` need, and where it is."""
        p_value, block, group = self._weakest(classes)
        return p_value, f"{in_words(self.blocks[block])} where {self.group_name(group)}"

    def require(self, classes: int) -> None:
        if self.visible_classes < classes:
            p_value, place = self.rank_evidence(classes)
            raise NotIdentifiedError(
                f"The effects are not identified: the outcomes are too weakly related to tell {classes} hidden levels "
                f"apart (the rank test of {place} gives {p_equals(p_value)}, and p<{RankPolicy.possible} is needed). "
                "The confounder must touch at least three outcomes, in every arm. Add outcomes or rows."
            )

    def group_name(self, group: int) -> str:
        stratum, arm = divmod(group, self.shares.shape[1])
        cells, variables = self.table.cells, self.table.rows.layout.variables
        places = [*np.unravel_index(self.used[stratum], cells.shape[: len(self.strata)]), arm]
        named = zip(cells.names, places, strict=False)
        return ", ".join(f"{name}={level_text(variables[name].levels[place])}" for name, place in named)

    def _weakest_first(self, classes: int) -> list[int]:
        return list(np.argsort(-self.rank_p_values(classes - 1).max(axis=1), kind="stable"))

    def maximise(self, classes: int, starts: int, seed: int) -> Maximum:
        """Start from the matrix adjustment and, in doubt, at random too. With strong outcomes one peak is the rule."""
        order = self._weakest_first(classes)[::-1]
        joint = latent.matrix_adjustment(self.three_way.transpose(0, *np.add(order, 1)), classes)
        joint = joint.transpose(0, 1, *np.argsort(order) + 2).reshape(len(joint), classes, -1)
        start = latent.parameters_of(self.levels, joint)
        parameters, likelihoods, settled = latent.maximise_likelihood(self.levels, self.within, start)
        perfect = (special.xlogy(self.within, self.within).sum(axis=1) - likelihoods < PERFECT_FIT).all()
        misfit = self._misfit(parameters)
        doubtful = self._weakest(classes)[0] > RankPolicy.certain or (misfit and misfit.p_value < RankPolicy.possible)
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
    """Whether the rows are a table's cells, weighted by their probabilities."""
    variables = rows.layout.variables
    cells = math.prod(len(variable.levels) for variable in variables.values())
    if rows.layout.sampling.weights is None or not 0 < cells <= MAX_CELLS:
        return False
    return rows.sampling.is_population(CountTable.of(rows, list(variables)).counts)
