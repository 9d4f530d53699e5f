"""Outcome bridges where people die between visits. Each is fitted to those who are alive at its visit.

Its target is the later bridge for the survivors and the outcome for the dead, so an intercept does not pass through
to the earlier visits unchanged, and every regime needs a chain of its own.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ....equations.m_estimation import Partly, Predictor, Quantities
from ....numerics.arrays import Array
from ....numerics.dual import Dual
from ..parametric.terms import Terms
from .outcome_bridges import History, OutcomeBridges
from .regimes import Regimes


def bridges_for(regimes: Regimes, terms: Sequence[Terms], separate: Collection[History] = ()) -> OutcomeBridges:
    deaths = any(visit.dying is not None for visit in regimes.visits)
    return (BridgesUntilDeath if deaths else OutcomeBridges)(regimes, terms, separate)


def until_death(later: Dual, outcome: Array, dying: Array | None, features: Array) -> Dual:
    """The later bridge, or for those marked by the form `dying` the outcome."""
    return later if dying is None else later + (-later + features @ outcome) * (features @ dying)


@dataclass(frozen=True)
class BridgesUntilDeath(OutcomeBridges):
    """Every h holds its own intercept."""

    def _deaths(self, t: int, later: Predictor, at: int | None = None) -> Partly | None:
        """Among the rows of all the visit's histories, or of the one at a position."""
        regimes, dying = self.regimes, self.regimes.visits[t].dying
        if dying is None:
            return None
        # The rows' indicators are disjoint features, so the product of two forms marks the rows that both do.
        marked, key = dying if at is None else dying * regimes.visits[t].indicators[:, at], ("deaths", t, at)
        if key not in regimes.solved:
            regimes.solved[key] = regimes.grams_among(marked[None])[0]
        return Partly(marked, regimes.solved[key], Predictor.combination([regimes.outcome, later], [1, -1]))

    @cached_property
    def chains(self) -> tuple[list[Predictor], Array]:
        regimes, count, (_, last) = self.regimes, len(self.terms), self._shared[-1]
        predictors = [*[last] * count, regimes.outcome]  # no chain uses the places of the shared slopes
        chains = np.full((len(regimes.wanted), count + 1), count)
        for chain, followed in zip(chains, regimes.followed.tolist(), strict=True):
            for t, at in reversed(list(enumerate(followed))):
                later, intercepts = predictors[chain[t + 1]], len(regimes.visits[t].histories)
                shared = self._shared[-1][0] if t + 1 == count else self._solve_shared(t, later, self._deaths(t, later))
                if bridge := self.own.get((t, at)):
                    found = bridge.solve(later, shared.part(intercepts + bridge.borrowed), self._deaths(t, later, at))
                else:
                    forms = np.hstack([np.zeros((len(later.form), intercepts)), shared.regressors[:, intercepts:]])
                    forms[0, at] = 1
                    found = Predictor(forms @ shared.coefficients, {shared: forms})
                chain[t] = len(predictors)
                predictors.append(found)
        return predictors, chains

    @property
    def denominators(self) -> list[Quantities]:
        followed = self.regimes.followed.T.tolist()
        sharing = [t for t, positions in enumerate(followed) if any((t, at) not in self.own for at in positions)]
        return super().denominators + [each for t in sharing for each in self._shared_denominators[t]]
