"""One linear bridge from its fit to its result."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ....data import Rows, listing
from ....equations.iv import IVInference, LinearIV
from ....errors import NotIdentifiedError
from ....inference.estimates import Estimates
from ....inference.intervals import Inference
from ....numerics.arrays import Array
from ....results import Diagnostic, Diagnostics, FittedBridge, Result
from ... import checks
from ..question import proxy_assumptions
from . import verdicts
from .averages import Averages
from .design import BRIDGE_ROLES, LinearBridge
from .scarcity import LeverageCorrection


@dataclass(frozen=True)
class Analysis:
    """A bridge in some directions of W, beside no bridge and beside one with a direction more.

    Attributes:
        estimates: The bridge's averages, with whatever widening the diagnostics call for.
        one_more, one_more_effect: The larger bridge's averages, and its main effect.
        verdicts: Diagnostics of how the model was chosen, if it was.
    """

    rows: Rows
    averages: Averages
    directions: Array
    inflation: float
    fit: LinearIV
    judged: IVInference
    estimates: Estimates
    crude: Estimates
    one_more: Estimates | None
    one_more_effect: Inference | None
    scarcity: LeverageCorrection | None
    verdicts: tuple[Diagnostic, ...] = ()

    @classmethod
    def of(cls, rows: Rows, averages: Averages, directions: Array, larger: Array | None = None) -> "Analysis":
        design = averages.design
        instruments = design.plain("treatment_proxies")
        inflation = design.inflation(rows, directions.shape[1])
        fits = [design.bridge(directions, instruments)]
        if larger is not None:
            with suppress(NotIdentifiedError):  # the smaller bridge still stands
                fits.append(design.bridge(larger, instruments))
        main, *others, crude = averages.iv_inference(rows, [*fits, design.crude()], inflation)
        scarcity = averages.scarcity(rows, fits[0])

        def widened(judged: IVInference) -> Estimates:
            return scarcity.widen(judged.estimates) if scarcity else judged.estimates

        estimates, test = widened(main), main.overidentification
        if checks.contradicts(test):
            try:
                subsets = [design.bridge(directions, np.delete(instruments, j, 1)) for j in range(instruments.shape[1])]
                rivals = map(widened, averages.iv_inference(rows, subsets, inflation))
                estimates = replace(estimates, rivals=(*estimates.rivals, *rivals))
            except NotIdentifiedError:
                estimates = replace(estimates, informative=False)
        one_more = widened(others[0]) if others else None
        effect = averages.effects(one_more)[0].inference if one_more else None
        return cls(
            rows, averages, directions, inflation, fits[0], main, estimates, widened(crude), one_more, effect, scarcity
        )

    @property
    def factors(self) -> int:
        return int(self.directions.shape[1])

    def allowing(self, rival: Estimates | None) -> "Analysis":
        """Widen every set to hold a larger model's, or to the whole line if that could not be fitted."""
        if rival is None:
            return replace(self, estimates=replace(self.estimates, informative=False))
        return replace(self, estimates=replace(self.estimates, rivals=(*self.estimates.rivals, rival)))

    def noting(self, verdict: Diagnostic) -> "Analysis":
        return replace(self, verdicts=(*self.verdicts, verdict))

    def _scarcity_verdict(self) -> Diagnostic | None:
        if self.scarcity is None:
            return None
        units = self.scarcity.units[np.flatnonzero(self.averages.main_row())].min()
        return verdicts.few_units(float(units), "row" if self.rows.summary.n_clusters is None else "cluster")

    def result(self, title: str, method: str, assumption: str) -> Result:
        averages, layout = self.averages, self.rows.layout
        design, alpha = averages.design, averages.question.alpha
        effects = averages.effects(self.estimates, self.crude)
        change = averages.main_difference(self.judged.change).infer(alpha)[0]
        diagnostics = [
            verdicts.proxy_strength(self.judged, change.confidence_set.bounded, design.interacts, self.factors),
            checks.overidentification(self.judged.overidentification, alpha),
            checks.confounding(change, effects[0], alpha),
            *self.verdicts,
            *filter(None, [self._scarcity_verdict()]),
        ]
        sample = self.rows.summary.noting(*averages.extrapolation())
        if design.main_effect_only:
            sparse = listing(design.main_effect_only)
            sample = sample.noting(f"Too sparse in one arm, so with a main effect only: {sparse}.")
        return Result(
            title=title,
            method=method,
            effects=tuple(effects),
            diagnostics=Diagnostics(diagnostics),
            assumptions=(*proxy_assumptions(layout), assumption),
            sample=sample,
            alpha=alpha,
            seed=averages.question.seed,
            details={
                "n_confounders": self.factors,
                "strength": self.estimates.strength,
                "with_one_more_confounder": self.one_more_effect,
            },
            dose_response=averages.curve(self.estimates),
            outcome_bridge=FittedBridge(layout, (*BRIDGE_ROLES, "treatment"), LinearBridge.of(design, self.fit)),
        )
