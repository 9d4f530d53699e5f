"""What the shared safeguards ask of each method's fit, and the findings that the methods have in common."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ...data import Rows
from ...features.curvature import Curvature
from ...results import Diagnostic
from ...results.estimand import Estimand, arm_pairs, dose_pair
from ...safeguards import Answer, Finding, Unbounded
from ...safeguards.overlap import Extrapolation, Overlap
from ...safeguards.small_samples import PLENTY, FewUnits, LeverageCorrection, SmallSample
from .question import ParallelQuestion

# Where an estimate would be noise without some signal, that signal must be shown at this level.
EVIDENCE_LEVEL = 0.001
# Some faults bias an estimate before they are plain. Allowing for them costs little, so it starts at this level.
SUSPICION_LEVEL = 0.1

SHARED_SAFEGUARDS = Overlap(offers_att=False), SmallSample(), FewUnits()


@dataclass(frozen=True)
class ParallelFit:
    """Its main effect is that on the first outcome. `curvature` is that of the covariates as they were given."""

    rows: Rows
    question: ParallelQuestion
    curvature: Curvature | None = field(kw_only=True)

    main_positions = np.zeros(1, dtype=int)
    plenty = PLENTY  # of like rows in each arm

    @property
    def alpha(self) -> float:
        return self.question.alpha

    @cached_property
    def estimand(self) -> Estimand:
        """That of any one outcome."""
        treatment, question = self.rows.layout.variable("treatment"), self.question
        if not treatment.levels:
            return Estimand(
                "", treatment.name, () if question.contrast is None else dose_pair(question.contrast), self.alpha
            )
        pairs = arm_pairs(treatment, question.contrast)
        return Estimand("", treatment.name, treatment.levels, self.alpha, question.scale, pairs=pairs)

    @cached_property
    def leverage(self) -> LeverageCorrection | None:
        rows, treatment = self.rows, self.rows.layout.variable("treatment")
        alike = rows.layout.sampling.weights is None and not rows.sampling.clustered
        fewest = min(treatment.counts, default=rows.n) if treatment.levels else rows.n
        return None if alike and fewest >= self.plenty else LeverageCorrection.of_arms(rows)

    @property
    def extrapolation(self) -> Extrapolation:
        return Extrapolation.of(self.rows, self.estimand, ["covariates"])

    def among_the_treated(self) -> None:
        """These methods have no such estimand."""


def unbounded(diagnostic: Diagnostic, trigger: str) -> Finding:
    return Finding(diagnostic, Unbounded(), trigger, "So no effect can be bounded.")


def why_unbounded(answer: Answer[Any]) -> str | None:
    """The verdict that took the bounds away, as each effect's `reason`."""
    verdicts = (each.verdict for each in answer.diagnostics if each.verdict.endswith("be bounded."))
    return next((f"Not identified. {verdict}" for verdict in verdicts), None)
