"""From fitted bridges to a result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ....data import Block
from ....errors import DataError
from ....inference.estimates import Estimates
from ....numerics.arrays import Array
from ....results import Effect, FittedBridge, Result
from ....results.dose_response import Doses
from ....results.estimand import Estimand, arm_pairs, dose_pair
from ....results.populations import Population, subgroups
from ....results.subgroup_curves import SubgroupCurves
from ..question import proxy_assumptions
from .arms import FOLDS, ArmMeans, CrossFit
from .averaging import Membership, average
from .covariates import least_squares
from .curves import KernelBridge
from .design import Design
from .doses import AtDose, dose_distribution
from .fits import Columns, Fit, fit_crude
from .verdicts import Checks

BRIDGE_ROLES = ("treatment", "outcome_proxies", "covariates")
# A subgroup with fewer rows than this, in all or in an arm, has no variance to speak of.
FEWEST_SUBGROUP_ROWS = 10
# Rows of one category have one chance of treatment; closer scores than this differ only by rounding.
TIED_SCORES = 1e-8


@dataclass(frozen=True)
class Analysis:
    """The treatment values that are compared, and in which populations.

    Attributes:
        doses: `None` for treatment arms.
        at: The compared doses, or the arms' positions.
        group_rows: For each population, its whole subgroup's rows in each arm, or in all for a dose.
    """

    design: Design
    doses: Doses | None
    at: Array
    pairs: Sequence[tuple[int, int]]
    populations: list[Population]
    group_rows: Array

    @classmethod
    def of(cls, design: Design) -> "Analysis":
        rows, question = design.rows, design.question
        treatment, populations = rows.layout.variable("treatment"), subgroups(rows.layout, question.by)
        if treatment.levels:
            doses, at, pairs = None, np.arange(len(treatment.levels)), arm_pairs(treatment, question.contrast)
            if question.estimand == "att":
                populations = [replace(group, arm=arm) for group in populations for _, arm in pairs]
        else:
            doses, pairs = dose_distribution(design), [(0, 1)]
            at = np.array(doses.quartiles if question.contrast is None else dose_pair(question.contrast))
            if question.estimand == "att" and not doses.supported(at[1:]).all():
                raise DataError(
                    f"estimand='att' averages over rows with {treatment.name} near {at[1]:g}; there are too few."
                )
        arms = len(treatment.levels)
        sizes = rows.reduce(partial(_group_rows, populations, arms)) if question.by else np.zeros((len(populations), 0))
        return cls(design, doses, at, pairs, populations, sizes)

    def plug_in(self, title: str, method: str, fits: Mapping[str, Fit]) -> Result:
        """The mean of the fitted bridges, averaged over each population."""
        design = self.design
        (own, crude), residual = average(
            design, [list(fits.values()), [fit_crude(design)]], self._members(), self.doses
        )
        checks = Checks(design.links, residual, self._reach())
        own = [replace(curve, doubts=checks.doubts) for curve in own]
        effects = self._effects(checks, *([curve.estimates(self.at) for curve in curves] for curves in (own, crude)))
        details = {
            name: {
                "landmarks": len(fit.features.doses),
                "penalty": fit.solution.penalty,
                "degrees_of_freedom": fit.solution.degrees_of_freedom,
            }
            for name, fit in fits.items()
        }
        common = self._common(title, method, effects, checks, list(fits.values()), details)
        if self.doses is None:
            return Result(**common)
        named = zip(self.populations[1:], own[1:], self.group_rows[1:], strict=True)
        groups = {str(each.group): curve for each, curve, rows in named if rows.sum() >= FEWEST_SUBGROUP_ROWS}
        return SubgroupCurves(**common, doses=self.doses, dose_response=own[0], crude_curve=crude[0], subgroups=groups)

    def doubly_robust(self, title: str, method: str) -> Result:
        design = self.design
        fit = CrossFit.of(design, list(dict.fromkeys(population.arm for population in self.populations)))
        means = ArmMeans.of(design, fit, self.populations)
        checks = Checks(design.links, means.residual, self._reach(), means.effective_share)
        parts = zip(means.values, means.covariances, means.df, strict=True)
        own = [checks.doubts.estimates(design.rows.layout, *part) for part in parts]
        (crude,), _ = average(design, [[fit_crude(design)]], self._members(), None)
        effects = self._effects(checks, own, [curve.estimates(self.at) for curve in crude])
        details = {"folds": FOLDS, "landmarks": fit.w.nystrom.size}
        return Result(**self._common(title, method, effects, checks, [fit.bridge], details))

    def _reach(self) -> float:
        """The smallest share of the rows outside an arm that are as likely to be in it as its least likely member.

        That is judged by the covariates' terms, for each arm whose outcome is carried over to other rows.
        """
        sample = self.design.sample
        if self.doses is not None or not sample.layout.width("covariates"):
            return 1.0
        carried = [pair[0] for pair in self.pairs] if self.design.question.estimand == "att" else self.pairs
        inside = sample.values("treatment")[:, None] == np.unique(carried)
        inside, terms = inside[:, inside.any(axis=0)], self.design.inputs.terms(sample)
        scores = terms @ least_squares(sample, terms, inside.astype(float))
        resembles = scores >= np.where(inside, scores, np.inf).min(axis=0) - TIED_SCORES
        outside = sample.sum(~inside)
        return float(np.min(1 - sample.sum(~resembles) / np.where(outside > 0, outside, 1), initial=1))

    def _members(self) -> Sequence[Membership]:
        if self.doses is not None and self.design.question.estimand == "att":
            return AtDose.of(self.design, self.populations, float(self.at[1]))
        return [population.members for population in self.populations]

    def _effects(self, checks: Checks, own: Sequence[Estimates], crude: Sequence[Estimates]) -> tuple[Effect, ...]:
        """Each population's contrasts, and then the mean outcome under each treatment value."""
        layout, question = self.design.rows.layout, self.design.question
        treatment = layout.variable("treatment")
        names, scale = (layout.variable("outcome").name, treatment.name), question.scale or "difference"
        comparison = Estimand(*names, treatment.levels or self.at.tolist(), question.alpha, scale, question.estimand)
        effects, levels = [], []
        for population, means, without, rows in zip(self.populations, own, crude, self.group_rows, strict=True):
            for pair in (pair for pair in self.pairs if population.arm in (None, pair[1])):
                if population.group and (rows[list(pair)] if treatment.levels else rows).min() < FEWEST_SUBGROUP_ROWS:
                    where = " in one of the arms" if treatment.levels else ""
                    reason = f"The subgroup has fewer than {FEWEST_SUBGROUP_ROWS} rows{where}."
                    effects.append(comparison.unanswered(pair, reason, population.group))
                else:
                    effect = comparison.effect(means, without, pair, population.group)
                    effects.append(replace(effect, reason=effect.reason or checks.unbounded_reason or self._caveat()))
            if population.group is None and (population.arm is None or len(self.pairs) == 1):
                levels += comparison.means(means, without)
        return (*effects, *levels)

    def _caveat(self) -> str | None:
        if self.doses is not None and not self.doses.supported(self.at).all():
            return "Few rows or none lie near one of these doses."
        return None

    def _common(
        self,
        title: str,
        method: str,
        effects: tuple[Effect, ...],
        checks: Checks,
        bridges: Sequence[Columns],
        details: Mapping[str, Any],
    ) -> dict[str, Any]:
        """The fields of a `Result`."""
        design = self.design
        layout, links, inputs = design.rows.layout, design.links, design.inputs
        smooth = "A smooth bridge exists, and each treatment value is possible whatever the confounder and covariates."
        return {
            "title": title,
            "method": method,
            "effects": effects,
            "diagnostics": checks.diagnostics(design.question.alpha),
            "assumptions": (*proxy_assumptions(layout), smooth),
            "sample": design.rows.summary,
            "alpha": design.question.alpha,
            "seed": design.question.seed,
            "details": {
                **details,
                "strength": links.strength,
                "dose_resolution": design.resolution,
                "covariates": inputs.describe(),
            },
            "outcome_bridge": FittedBridge(layout, BRIDGE_ROLES, KernelBridge(inputs, bridges)),
        }


def _group_rows(populations: Sequence[Population], arms: int, block: Block) -> Array:
    groups = np.array([replace(population, arm=None).members(block) for population in populations]) * block.count
    return groups @ (block.values("treatment")[:, None] == np.arange(arms)) if arms else groups.sum(axis=1)[:, None]
