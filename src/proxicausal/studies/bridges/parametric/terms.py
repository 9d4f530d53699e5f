"""The columns that enter a bridge."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....data import listing
from ....equations.m_estimation import Predictor, solve_linear
from ....errors import DataError, NotIdentifiedError
from ....numerics.arrays import Array, canonical_forms, residual_forms
from .factors import Factors
from .space import Space

# Levels that one arm lacks are left unbalanced while together they hold under this share of the rows.
ONE_SIDED_SHARE = 0.05
# A share of the rows below this is rounding error in an empty cell.
EMPTY_SHARE = 1e-12


@dataclass(frozen=True)
class Terms:
    """Forms, one a column."""

    covariates: Array
    outcome_proxies: Array
    treatment_proxies: Array

    def __add__(self, other: "Terms") -> "Terms":
        return Terms(*(np.hstack(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def factors(self) -> int:
        return int(self.outcome_proxies.shape[1])

    @property
    def excess(self) -> int:
        return int(self.treatment_proxies.shape[1]) - self.factors

    def without_proxies(self) -> "Terms":
        return Terms(self.covariates, self.covariates[:, :0], self.covariates[:, :0])

    def distrusting(self, position: int | None) -> "Terms":
        """With the treatment proxy at `position` among the features as a covariate, free to affect the outcome."""
        if position is None:
            return self
        moved = self.treatment_proxies[position] != 0
        covariates = np.hstack([self.covariates, self.treatment_proxies[:, moved]])
        return Terms(covariates, self.outcome_proxies, self.treatment_proxies[:, ~moved])

    def instruments(self, space: Space, intercepts: Array) -> Array:
        """One combination of the treatment proxies for each outcome proxy: those that predict them best."""
        if self.excess < 0:
            raise NotIdentifiedError("There are too few treatment proxies for the hidden factors.")
        if self.excess == 0:
            return self.treatment_proxies
        adjusted = np.hstack([intercepts, self.covariates])
        net = (residual_forms(space.gram, forms, adjusted) for forms in (self.treatment_proxies, self.outcome_proxies))
        return canonical_forms(space.gram, *net)[0][:, : self.factors]

    def shared_by(self, space: Space, arms: Array, population: Array) -> tuple["Terms", list[str]]:
        """Without the covariate levels that one of the `arms` lacks, and those of them that the `population` has."""
        keep, lost = np.ones(self.covariates.shape[1], dtype=bool), {}
        groups = space.gram @ np.column_stack([arms, population])
        for i, position in enumerate(self.covariates.argmax(axis=0).tolist()):
            if position in space.indicators:
                ones = space.indicators[position] @ groups
                for shares in (ones, groups[0] - ones):
                    if shares[:-1].min() < EMPTY_SHARE:
                        keep[i], lost[space.labels[position]] = False, shares[-1] / groups[0, -1]
        names = [name for name in sorted(lost, key=lambda name: -lost[name]) if lost[name] > EMPTY_SHARE]
        if sum(lost.values()) > ONE_SIDED_SHARE:
            raise NotIdentifiedError(
                f"The arms do not overlap: one of them has no rows at a level of {listing(names)}, so no weights can "
                "make it stand for those rows. Merge levels, leave those rows out, or use method='g-formula'."
            )
        return replace(self, covariates=self.covariates[:, keep]), names


@dataclass(frozen=True)
class Selection:
    """Some roles' columns, and the hidden factors that their proxies show, if they have any."""

    everything: Terms
    factors: Factors | None

    @classmethod
    def of(
        cls,
        space: Space,
        roles: Sequence[str],
        treatment: str,
        n_confounders: int | None,
        without: Collection[str] = (),
        history: Array | None = None,
    ) -> "Selection":
        """`roles` are those of the covariates, the outcome proxies and the treatment proxies.

        `history` spans the constant and whatever else is known before them.
        """
        terms = Terms(*(space.forms(role, without=without) for role in roles))
        if bool(terms.outcome_proxies.size) != bool(terms.treatment_proxies.size):
            raise DataError(
                f"A bridge needs both kinds of proxy or neither, but has only one kind out of "
                f"{listing(space.layout.names(*roles[1:]))}."
            )
        if not terms.factors:
            return cls(terms, None)
        adjusted = np.hstack([space.constant if history is None else history, terms.covariates])
        regressors = np.hstack([adjusted, space.forms(treatment), terms.treatment_proxies])
        space.rows.require(regressors.shape[1])
        predictions = [
            solve_linear(space.gram, regressors, regressors, Predictor(form)).fitted for form in terms.outcome_proxies.T
        ]
        found = Factors.find(
            space, predictions, adjusted, space.forms(treatment), terms.treatment_proxies, n_confounders
        )
        return cls(terms, found)

    def terms(self) -> Terms:
        """With one direction of the outcome proxies for each factor."""
        if self.factors is None:
            return self.everything
        return replace(self.everything, outcome_proxies=self.everything.outcome_proxies @ self.factors.leading)
