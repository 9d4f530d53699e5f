"""The factor models of some residuals, and the evidence for one factor more."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ....data import Rows
from ....errors import DataError, NotIdentifiedError
from ....inference.intervals import chi2_tail
from ....inference.rank import ChiSquare, RankPolicy, choose_rank
from .factor_analysis import FactorModel, Spectrum, largest_eigenvalue_tail, noise_edge
from .holes import Filling
from .residuals import Residuals, is_held

# From this many outcomes their bulk shows its own spread to about a tenth, so it is calibrated; and a
# constant or repeated column, common in such tables, costs only its own row.
MANY_OUTCOMES = 100
# Misfit that is spread over all pairs, up to this many times its expected size, is taken for rows of
# unequal variance and not for a factor. Fewer pairs than the second cannot show the difference.
MOST_DISPERSION, LEAST_PAIRS = 4.0, 50
# Each factor costs a degree of freedom, and the residuals must keep this many; among many outcomes, half will do.
SPARE_DF = 5
# With no more degrees of freedom than this, an outcome's own variance is off by a third.
SMALL_DF = 20
# The filling has settled when a round moves the slopes by this many standard errors (root mean square). With a
# tenth of the cells missing that takes three rounds.
SETTLED_FILLING, MOST_FILLINGS = 0.02, 20
# Data that need more factors than this, or than the second beyond those that their eigenvalues show, are
# not a few factors and noise.
MAX_FACTORS, MOST_ADDED = 100, 10


@dataclass(frozen=True)
class NestedFactorModels:
    """Each number of factors is fitted once.

    Attributes:
        unweighted: The same without the sampling weights. They cost precision, but must hide no factor.
    """

    residuals: Residuals
    spectrum: Spectrum
    unweighted: "NestedFactorModels | None" = None
    _fitted: dict[int, FactorModel] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, rows: Rows, filling: Filling | None = None) -> "NestedFactorModels":
        residuals, plain = Residuals.of(rows, filling), rows.unweighted()
        if len(residuals.used) < (
            3 if rows.layout.width("outcomes") >= MANY_OUTCOMES else rows.layout.width("outcomes")
        ):
            position, problem = next(iter(residuals.unusable.items()))
            name = rows.layout.names("outcomes")[position]
            raise DataError(f"Outcome {name!r} {problem}, so it adds nothing. Leave it out.")
        spectrum = Spectrum.of(residuals.root, residuals.df)
        return cls(residuals, spectrum, None if plain is rows else cls.of(plain, filling))

    @classmethod
    def of_observed(cls, rows: Rows, given: int | None) -> "NestedFactorModels":
        """Any holes are filled under the number of factors that the filled table then shows."""
        if not rows.summary.holes:
            return cls.of(rows)
        held, least = is_held(rows), 0
        models = cls.of(rows, Filling.first(rows.layout).refitted(rows, held))
        for _ in range(MOST_FILLINGS):
            count, before = max(models.counts(given)[0], least), models.residuals
            models = cls.of(rows, models._filling(count).refitted(rows, held))
            if not _has_settled(before, models.residuals):
                continue
            # Only now are the tests sound. The count that they reach is kept, or the rounds could cycle.
            least = choose_rank(models.test_beyond, models.counts(given), RankPolicy())
            if least <= count:
                break
        return models

    def _filling(self, factors: int) -> Filling:
        residuals, model = self.residuals, self[factors]
        assert residuals.filling is not None
        loadings, noise = np.zeros((len(residuals.filling.noise), factors)), np.ones(len(residuals.filling.noise))
        loadings[residuals.used] = model.loadings * residuals.spread[:, None]
        noise[residuals.used] = model.noise * residuals.spread**2
        coefficients = residuals.filling.coefficients.copy()
        coefficients[:, residuals.used] = residuals.coefficients * residuals.spread
        return Filling(residuals.filling.layout, coefficients, loadings, noise)

    @property
    def is_small(self) -> bool:
        """Whether this is a small experiment, with many outcomes to make up for its few rows."""
        return self.outcomes >= MANY_OUTCOMES and self.residuals.df <= SMALL_DF

    def __getitem__(self, factors: int) -> FactorModel:
        if factors not in self._fitted:
            self._fitted[factors] = FactorModel.fit(self.spectrum, factors)
        return self._fitted[factors]

    @property
    def outcomes(self) -> int:
        return len(self.residuals.used)

    @cached_property
    def noise_edge(self) -> float:
        return noise_edge(self.outcomes, self.residuals.effective_df)

    @cached_property
    def visible(self) -> int:
        """How many eigenvalues stand above the noise."""
        count = int(np.sum(self.spectrum.values > self.noise_edge))
        # Among a few eigenvalues the large ones depress the rest, so what they leave is judged by itself.
        while self.is_small and 0 < count < self.most and self._shows_another(count):
            count += 1
        return max(count, self.unweighted.visible if self.unweighted else 0)

    def _shows_another(self, factors: int) -> bool:
        left = self.spectrum.vectors[:, factors:].T @ self.spectrum.root
        largest = np.linalg.norm(left / np.linalg.norm(left, axis=0), 2) ** 2
        return bool(largest > noise_edge(self.outcomes, max(self.residuals.effective_df - factors, 1)))

    @property
    def most(self) -> int:
        df = int(min(self.residuals.df, self.residuals.rows.stored_rows - 1))
        spare_rows = max(df - SPARE_DF, df // 2 if self.is_small else 1)
        return min((self.outcomes - 1) // 2, spare_rows, MAX_FACTORS)

    def counts(self, given: int | None) -> range:
        """The number of factors as stated, and then those that a poor fit may lead to."""
        if given is not None:
            if given > self.most:
                raise DataError(
                    f"n_confounders is {given}, but {self.outcomes:,} outcomes and {self.residuals.rows.n:,.0f} rows "
                    f"allow at most {self.most}: r factors need 2r + 1 outcomes and more rows than factors, and the "
                    f"limit is {MAX_FACTORS}."
                )
            return range(given, given + 1)
        if not self.visible and self.is_small:  # too few rows to show a factor; calibration judges what is left
            return range(1, 2)
        if not self.visible:
            raise NotIdentifiedError(
                "The effects are not identified: no shared factor stands above the noise, so the outcomes are too "
                "weakly related to show a confounder. Add outcomes or rows."
            )
        if 2 * self.visible + 1 > self.outcomes:
            raise NotIdentifiedError(
                f"The effects are not identified: the outcomes share {self.visible} factors, which need "
                f"{2 * self.visible + 1} outcomes, and there are {self.outcomes}. Add outcomes."
            )
        return range(min(self.visible, self.most), min(self.visible + MOST_ADDED, self.most) + 1)

    def misfit(self, factors: int) -> ChiSquare:
        """The likelihood-ratio test, or that of the unweighted rows if it is clearer; NaN if untestable."""
        statistic, spare = self[factors].misfit(self.spectrum, self._df)
        own = ChiSquare(statistic, spare, chi2_tail(statistic, spare))
        other = self.unweighted.misfit(factors) if self.unweighted else own
        return other if other.p_value < own.p_value else own

    def test_beyond(self, factors: int) -> ChiSquare | None:
        """The evidence for another factor, from the misfit and from the largest eigenvalue that is left.

        A wide table always has one more weak factor, which calibration allows for, and so has no test.
        """
        if factors > self.most or (self.outcomes >= MANY_OUTCOMES and self.residuals.df < 2 * self.outcomes):
            return None
        statistic, spare = self[factors].misfit(self.spectrum, self._df)
        allowed = MOST_DISPERSION if spare >= LEAST_PAIRS else 1.0
        dispersion = min(np.fmax(statistic / spare, 1), allowed)
        spike = largest_eigenvalue_tail(self[factors].next_eigenvalue(self._df), self.outcomes, self._df / dispersion)
        other = self.unweighted.test_beyond(factors) if self.unweighted else None
        p_values = spike, chi2_tail(statistic / allowed, spare), other.p_value if other else 1.0
        return ChiSquare(statistic, spare, float(np.nanmin(p_values)))

    @cached_property
    def _df(self) -> float:
        """The independent rows behind the correlations. Clusters count only as far as the noise is shared in them."""
        if not self.residuals.rows.sampling.clustered:
            return self.residuals.effective_df
        noise = self.spectrum.vectors[:, min(self.visible, self.most) : self.outcomes].T @ self.spectrum.root
        return self.residuals.effective_df / self.residuals.correlation_design_effect(noise)


def _has_settled(before: Residuals, after: Residuals) -> bool:
    if not np.array_equal(before.used, after.used):
        return False
    moves = (after.coefficients - before.coefficients) ** 2 / np.diag(after.inverse)[:, None]
    return bool(moves.mean() < SETTLED_FILLING**2)
