"""From solved equations to estimates that stay valid when the proxies are weak or disagree."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ....equations.iv import IVInference
from ....equations.m_estimation import Features, Quantities, Solution, stacked_estimates
from ....errors import NotIdentifiedError
from ....inference.estimates import Estimates, FirstStage
from ....inference.intervals import Inference, chi2_tail
from ....inference.rank import ChiSquare, chi_square
from ....numerics.arrays import Array, canonical_forms, residual_forms
from ....results import Diagnostic, Effect
from ....safeguards.confounding import confounding
from ....safeguards.small_samples import LeverageCorrection
from ... import checks
from . import verdicts
from .space import Space


@dataclass(frozen=True)
class Model:
    """What a fitted model hands over for inference.

    Attributes:
        own: Its estimates. The first of them answer to those in `crude`.
        denominators: The log determinant of each first stage that the estimates are divided by.
        coefficients: How many coefficients its largest step has.
        excess: How many more instruments it has than it needs.
        spare: Moments that vanish if every treatment proxy is valid.
    """

    own: Sequence[Quantities]
    crude: Sequence[Quantities]
    denominators: Sequence[Quantities]
    coefficients: int
    excess: int = 0
    spare: Quantities | None = None


def spare_moments(
    space: Space, solution: Solution, adjusted: Array, treatment_proxies: Array, predicted: Array
) -> Quantities | None:
    """A step's moments with the directions of the treatment proxies that say nothing about `predicted`."""
    if treatment_proxies.shape[1] <= predicted.shape[1]:
        return None
    net = (residual_forms(space.gram, forms, adjusted) for forms in (treatment_proxies, predicted))
    return solution.further_moments(canonical_forms(space.gram, *net)[0][:, predicted.shape[1] :])


@dataclass(frozen=True)
class Assessment:
    """A model's estimates beside the crude ones.

    Attributes:
        change: Their differences.
        few_units: For each crude estimate, the effective number of rows or clusters behind it, if that may be small.
    """

    estimates: Estimates
    crude: Estimates
    change: Estimates
    overidentification: ChiSquare | None
    few_units: Array | None = None

    @classmethod
    def of(cls, space: Space, model: Model) -> "Assessment":
        """One pass. The sets are Fieller's, for the least certain of the model's denominators."""
        rows = space.rows
        groups = model.own, model.crude, model.denominators, [model.spare] if model.spare else []
        joint = stacked_estimates(rows, space.features, [each for group in groups for each in group])
        cuts = np.cumsum([sum(len(each.values) for each in group) for group in groups])
        own, crude, denominators, spare = np.split(np.arange(cuts[-1]), cuts[:-1])
        weakest = denominators[np.diag(joint.covariance)[denominators].argmax()]
        joint = replace(joint, inflation=rows.sampling.small_sample_factor(model.coefficients))
        first_stage = FirstStage(float(joint.covariance[weakest, weakest]), joint.covariance[weakest], model.excess)
        widened, unit = replace(joint, first_stage=first_stage), np.eye(cuts[-1])
        test = chi_square(joint.values[spare], joint.covariance[spare][:, spare], rows.units) if len(spare) else None
        return cls(widened.take(own), joint.take(crude), widened.linear(unit[: len(crude)] - unit[crude]), test)

    def with_scarcity(self, space: Space, features: Features, leverages: Array, means: bool) -> "Assessment":
        """Widen the sets that rest on a few rows or clusters, or, if they are arms' `means`, on a few events.

        `leverages` has a form in the `features` for each crude estimate. Further estimates share the scarcest one's.
        """
        count, total = leverages.shape[1], len(self.estimates.values)
        own = crude = LeverageCorrection.of(space.rows, features, leverages, np.eye(count))
        if not means:
            crude = replace(crude, least_variances=np.zeros(count))
            units = np.append(crude.units, np.full(total - count, crude.units.min()))
            own = replace(crude, units=units, to_means=np.eye(count, total))
        return replace(self, estimates=own.widen(self.estimates), crude=crude.widen(self.crude), few_units=crude.units)

    def guarded(self, space: Space, distrusting: Iterable[Callable[[], Model]], unmet: bool) -> "Assessment":
        """Widen the sets where the data contradict the model.

        The models in `distrusting` each give up one treatment proxy; they are fitted only if the proxies disagree.
        """
        test = self.overidentification
        disagree = checks.contradicts(test)
        found = replace(self, estimates=replace(self.estimates, informative=not unmet))
        return found.beside(space, distrusting) if disagree else found

    def beside(self, space: Space, rivals: Iterable[Callable[[], Model]]) -> "Assessment":
        """Widen the sets to hold those of other models, or to the whole line if one cannot be fitted."""
        try:
            found = tuple(self.of(space, each()).estimates for each in rivals)
        except NotIdentifiedError:
            return replace(self, estimates=replace(self.estimates, informative=False))
        return self.holding(*found)

    def holding(self, *rivals: Estimates) -> "Assessment":
        return replace(self, estimates=replace(self.estimates, rivals=self.estimates.rivals + rivals))

    def diagnostics(self, space: Space, main: Effect, contrast: Array, alpha: float) -> list[Diagnostic]:
        """`contrast` makes the main effect, or its logarithm, of the estimates that have crude counterparts."""
        assert self.estimates.first_stage is not None
        strength, df = self.estimates.strength, 1 + self.estimates.first_stage.excess
        change = self.change.linear(contrast[None]).infer(alpha)[0]
        # The strength is at most the robust rank statistic, so this test errs towards "weak".
        rank = ChiSquare(strength, df, chi2_tail(strength, df))
        judged = IVInference(self.estimates, self.change, self.estimates, rank)
        units = math.inf if self.few_units is None else float(self.few_units[contrast != 0].min())
        return [
            verdicts.proxy_strength(judged, change.confidence_set.bounded, interacts=False),
            checks.overidentification(self.overidentification, alpha),
            confounding(change, main, alpha),
            *filter(None, [verdicts.few_units(units, "row" if space.rows.summary.n_clusters is None else "cluster")]),
        ]


def for_comparison(
    space: Space, model: Callable[[], Model], effects: Callable[[Assessment], Sequence[Effect]]
) -> Inference | None:
    """The main effect under another model, if that can be fitted."""
    with suppress(NotIdentifiedError, np.linalg.LinAlgError):
        return effects(Assessment.of(space, model()))[0].inference
    return None
