"""The columns that enter a bridge."""

from dataclasses import dataclass, replace

import numpy as np

from ....data import Block, listing
from ....equations.iv import LinearIV
from ....equations.m_estimation import Quantities, RowValues
from ....errors import NotIdentifiedError
from ....numerics.arrays import Array, canonical_forms, residual_forms
from .space import Space, View

# Fewer rows than this are rounding error in an empty cell.
NO_ROWS = 1e-4


@dataclass(frozen=True)
class Terms:
    """Forms, one a column."""

    covariates: Array
    outcome_proxies: Array
    treatment_proxies: Array

    @classmethod
    def of(cls, view: View, rank: int | None = None) -> "Terms":
        """What a visit adds, with a direction of its outcome proxies for each of `rank` factors, or with all."""
        covariates = view.space.forms(*view.roles["covariates"][-1:], without=view.without)
        w, z = view.forms("outcome_proxies"), view.forms("treatment_proxies")
        return cls(covariates, w if rank is None else w @ view.leading(rank), z)

    def padded(self, size: int) -> "Terms":
        """Among `size` features that begin with its own."""
        return Terms(*(np.eye(size, len(forms)) @ forms for forms in vars(self).values()))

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

    def adjusting_for_proxies(self) -> "Terms":
        return replace(self.without_proxies(), covariates=np.hstack(list(vars(self).values())))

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
        if self.excess == 0 or self.factors == 0:
            return self.treatment_proxies[:, : self.factors]
        adjusted = np.hstack([intercepts, self.covariates])
        net = (residual_forms(space.gram, forms, adjusted) for forms in (self.treatment_proxies, self.outcome_proxies))
        return canonical_forms(space.gram, *net)[0][:, : self.factors]

    def level_rows(self, space: Space, groups: Array) -> Array:
        """For each covariate and group, the rows at its rarer value; infinite unless it has just two values."""
        sums, found = space.gram @ groups * space.rows.n, np.full((self.covariates.shape[1], groups.shape[1]), np.inf)
        for i, position in enumerate(self.covariates.argmax(axis=0).tolist()):
            if position in space.indicators:
                ones = space.indicators[position] @ sums
                found[i] = np.minimum(ones, sums[0] - ones)
        return found


def log_determinant(
    space: Space, gram: Array, adjusted: Array, terms: Terms, instruments: Array, weight: RowValues | None = None
) -> list[Quantities]:
    """The part of a bridge's log Jacobian determinant that the proxies give, where `gram` is Eₙ weight · f f'.

    Its influence is weight · Ŵ'(Eₙ weight · ŴŴ')⁻¹V, with Ŵ and V the first stage's net fits and residuals.
    """
    if not terms.factors:
        return []
    try:
        first_stage = LinearIV.solve(gram, np.zeros(len(gram)), adjusted, terms.outcome_proxies, instruments)
    except NotIdentifiedError as error:
        names = listing(list(dict.fromkeys(name for form in terms.outcome_proxies.T for name in space.names(form))))
        raise NotIdentifiedError(
            f"The outcome proxies ({names}) must vary with the treatment proxies, beyond the treatment and the "
            "covariates, and here they do not at all."
        ) from error
    forms = np.vstack([first_stage.leverage[:, -terms.factors :].T, first_stage.first_stage_residuals.T])

    def influence(block: Block, features: Array) -> Array:
        products = np.einsum("ij,ij->j", *(forms @ features.T).reshape(2, -1, len(features)))
        return np.asarray(products if weight is None else products * weight(block, features))[None]

    return [Quantities(np.zeros(1), own=influence)]
