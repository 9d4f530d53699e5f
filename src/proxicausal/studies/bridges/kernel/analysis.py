"""What the fits of one call share, whatever their number of hidden factors."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ....data import Block, Rows, level_text
from ....equations.minimax import MomentEquations
from ....errors import DataError
from ....features.curves import score_discounts
from ....features.nystrom import Gaussian
from ....numerics.arrays import Array
from ....results.dose_response import Doses
from ....results.estimand import Estimand
from ....results.populations import Population
from ..question import Question
from .averaging import average
from .bridges import BridgeSums, Membership, Riders
from .correlations import CanonicalCorrelations
from .curves import PlugInMeans
from .design import SAMPLE_ROWS, KernelDesign, KernelSettings
from .doses import AtDose, dose_distribution
from .inputs import KernelInputs
from .pilot import dose_resolution, pilot_shapes, screened_by_design, screened_by_outcome, with_multipliers
from .pmmr import BRIDGE_LENGTHS
from .safeguards import DoseResolution, EvenScales, LinearProxies, ScreenedCovariates

# The search for factors multiplies the two kinds of proxy, and the screen pairs all covariates.
MAX_COLUMNS = {"treatment_proxies": 50, "outcome_proxies": 50, "covariates": 500}
# No flexible fit says anything on fewer rows, in all or in one arm.
FEWEST_ROWS, FEWEST_ARM_ROWS = 50, 20
# A subgroup with fewer rows than this, in all or in an arm, has no variance to speak of.
FEWEST_SUBGROUP_ROWS = 10


@dataclass(frozen=True, eq=False)
class KernelAnalysis:
    """The question, and a design that has not seen the outcome. `doses` is `None` for treatment arms."""

    design: KernelDesign
    estimand: Estimand
    doses: Doses | None

    @classmethod
    def of(cls, rows: Rows, question: Question, settings: KernelSettings, on: Collection[str]) -> "KernelAnalysis":
        _check_size(rows)
        sample = rows.sample(SAMPLE_ROWS)
        inputs = KernelInputs.of(sample, EvenScales.name in on)
        if ScreenedCovariates.name in on and rows.layout.width("covariates"):
            inputs = with_multipliers(
                screened_by_design(inputs, sample, question.by, score_discounts(rows)), rows, sample
            )
        design = KernelDesign(rows, settings, on, sample, inputs)
        if inputs.arms:
            return cls(design, question.estimand_in(rows.layout), None)
        doses = dose_distribution(design)
        asked = replace(
            question, estimand="ate", contrast=doses.quartiles if question.contrast is None else question.contrast
        )
        analysis = cls(design, replace(asked.estimand_in(rows.layout), kind=question.estimand), doses)
        if question.estimand == "att" and not doses.supported(analysis.compared[1:]).all():
            near = f"{analysis.estimand.treatment} near {analysis.compared[1]:g}"
            raise DataError(f"estimand='att' averages over rows with {near}; there are too few.")
        return analysis

    @property
    def compared(self) -> Array:
        """The two doses, or the positions of all the arms."""
        return np.array(self.estimand.values) if self.doses else np.arange(self.design.inputs.arms)

    @cached_property
    def correlations(self) -> CanonicalCorrelations:
        return CanonicalCorrelations.of(self.design.rows, self.design.inputs, self.design.sample)

    @cached_property
    def screened(self) -> KernelDesign:
        """With what the outcome calls for."""
        design, inputs, sample = self.design, self.design.inputs, self.design.sample
        shapes = pilot_shapes(inputs, sample)
        if inputs.terms.trial_splines:
            inputs = screened_by_outcome(inputs, sample, shapes)
        resolves = self.doses and DoseResolution.name in design.safeguards
        resolution = dose_resolution(inputs(sample), sample, shapes) if resolves else 1.0
        return replace(design, inputs=inputs, resolution=resolution)

    @cached_property
    def memberships(self) -> Sequence[Membership]:
        if self.doses and self.estimand.kind == "att":
            return AtDose.of(self.design, self.estimand.populations, float(self.compared[1]))
        return [population.members for population in self.estimand.populations]

    def comparators(self, inputs: KernelInputs, resolution: float) -> list[list[PlugInMeans]]:
        """Kernel regressions on the treatment and the covariates: alone, and with lines in the proxies."""
        inputs = replace(inputs, w=inputs.w.beside(inputs.z))
        design = replace(self.design, inputs=inputs, resolution=resolution, safeguards=[LinearProxies.name])
        points = design.candidates
        kernel, linear = Gaussian(design.scaled(BRIDGE_LENGTHS, points.w).dose), design.linear_terms(points.w.shape[1])
        features, populations = design.bridge_features(kernel, linear), self.memberships
        sums = BridgeSums.of(design, Riders(populations), features, (features.parts, features.full_whitener))
        equations, crude = MomentEquations.regression(sums.gram, design.rows.effective_n), features.prior
        crude[len(features.doses) :][linear.in_proxies(points)] = 0
        solved = [[sums.solved(equations.solve(prior))] for prior in (crude, features.prior)]
        found = average(design, solved, {0: populations[0]})[0]
        if len(populations) == 1:
            return found
        # Only the first population's curve is drawn.
        others = average(design, solved, dict(enumerate(populations[1:], 1)), only_at=self.compared)[0]
        return list(map(list.__add__, found, others))

    def unanswerable(self, population: int, pair: Sequence[int]) -> str | None:
        if self.estimand.populations[population].group is None:
            return None
        rows = self._group_rows[population]
        if (rows if self.doses else rows[list(pair)]).min() >= FEWEST_SUBGROUP_ROWS:
            return None
        return f"The subgroup has fewer than {FEWEST_SUBGROUP_ROWS} rows{'' if self.doses else ' in one of the arms'}."

    @cached_property
    def _group_rows(self) -> Array:
        return self.design.rows.reduce(partial(_group_rows, self.estimand.populations, self.design.inputs.arms))


def _group_rows(populations: Sequence[Population], arms: int, block: Block) -> Array:
    """For each population, its whole subgroup's rows in each arm, or in all for a dose."""
    groups = np.array([replace(population, arm=None).members(block) for population in populations]) * block.count
    return groups @ (block.values("treatment")[:, None] == np.arange(arms)) if arms else groups.sum(axis=1)[:, None]


def _check_size(rows: Rows) -> None:
    layout = rows.layout
    for role, limit in MAX_COLUMNS.items():
        if layout.width(role) > limit:
            raise DataError(f"{role} make {layout.width(role):,} columns, and a kernel bridge takes {limit}.")
    if rows.n < FEWEST_ROWS:
        raise DataError(
            f"{rows.n:.0f} complete rows are too few for a kernel bridge, which needs {FEWEST_ROWS}. Use method='2sls'."
        )
    treatment = layout.variable("treatment")
    if treatment.levels and min(treatment.counts) < FEWEST_ARM_ROWS:
        level = treatment.levels[int(np.argmin(treatment.counts))]
        raise DataError(
            f"Only {min(treatment.counts):.0f} rows have {treatment.name}={level_text(level)}, and a kernel bridge "
            f"needs {FEWEST_ARM_ROWS} in each arm. Merge levels, or use method='2sls'."
        )
