"""Censoring and delayed entry that depend on more than the arm."""

import math
from dataclasses import dataclass

import numpy as np

from ....data import Block
from ....features.curves import BALANCED
from ....inference.intervals import chi2_tail
from ....numerics.arrays import Array
from ....numerics.tables import reciprocal
from ....results import Diagnostic
from ....results.wording import p_equals
from ....safeguards import Answer, Finding, Refit, Refuse, Safeguard
from ....safeguards.overidentification import MISFIT_LEVEL
from .cohort import positions
from .fit import SurvivalFit

# Beyond the first share of an arm, the rows that no weight reaches widen an interval visibly. Beyond the
# second, the risk is more assumed than seen.
FEW_LOST, MOST_LOST = 0.02, 0.2


@dataclass(frozen=True)
class CensoringModel(Safeguard[SurvivalFit]):
    """Let each arm's censoring depend on the covariates and the proxies, through proportional hazards.

    That costs no precision where it does not. If many rows could not have been followed to the horizon, refuse.
    """

    name = "censoring-model"
    source = "Robins and Finkelstein (2000)"

    def choose(self, fit: SurvivalFit) -> Refit[SurvivalFit] | None:
        cohort = fit.weighted.cohort
        if not any(each.censored.any() for each in cohort.arms):
            return None
        modelled = fit.of(fit.method, cohort.modelled(), fit.question)
        return Refit(modelled, "censoring may depend on the covariates and the proxies")

    def check(self, answer: Answer[SurvivalFit]) -> Finding:
        weighted = answer.fit.weighted
        cohort, share = weighted.cohort, max(each.lost for each in weighted.arms)
        censored = sum(each.count @ each.censored for each in cohort.arms) / cohort.count.sum()
        verdict = f"{censored:.1%} of the rows were censored before the horizon."
        reach = f"{share:.0%} of an arm had next to no chance of being followed to the horizon, {cohort.horizon:g}"
        if share > MOST_LOST:
            reason = (
                f"Given the covariates and the proxies, {reach}, as when one of them is the date of enrolment. Give a "
                "shorter horizon; or, if that column says nothing of later risks, safeguards=['no-censoring-model']."
            )
            return Finding(action=Refuse(reason))
        if share > FEW_LOST:
            verdict += f" {reach}, which widens the interval. A shorter horizon assumes less."
        return Finding(Diagnostic("censoring", censored, math.nan, verdict, share > FEW_LOST))


@dataclass(frozen=True)
class DelayedEntry(Safeguard[SurvivalFit]):
    """Refuse where those who enter late differ from those at risk at that time, in a covariate or a proxy.

    The rows at risk would then stand for another population at each time.
    """

    name = "delayed-entry"
    source = "Tsai (1990)"

    def check(self, answer: Answer[SurvivalFit]) -> Finding | None:
        weighted = answer.fit.weighted
        cohort, rows = weighted.cohort, weighted.sampled
        if not cohort.delayed:
            return None
        found = [arm.entrants_excess(cohort.columns(i).T) for i, arm in enumerate(weighted.arms)]
        excess, width = np.concatenate([each[0] for each in found]), len(found[0][0])

        def scores(block: Block) -> Array:
            arm, every = cohort.arm_of(block), np.zeros((len(found), width, len(block)))
            every[arm] = found[arm][1][:, positions(block, rows.runs[arm].start)] * rows.n
            return every.reshape(-1, len(block)).T

        statistics = excess**2 * reciprocal(np.diag(rows.score_covariance(scores, len(excess))))
        worst = int(
            np.lexsort([statistics, np.abs(excess) > BALANCED])[-1]
        )  # the clearest that is large enough to matter
        p_value = min(1.0, len(excess) * chi2_tail(statistics[worst], 1))
        column = rows.layout.labels(*cohort.roles)[worst % width]
        evidence = (
            f"Among {cohort.who(worst // width)}, late entrants differ from those at risk by {excess[worst]:.2f} "
            f"standard units of {column} ({p_equals(p_value)})"
        )
        if p_value >= MISFIT_LEVEL or abs(excess[worst]) <= BALANCED:
            return Finding(Diagnostic("entry", statistics[worst], p_value, f"{evidence}, the clearest difference."))
        reason = (
            f"{evidence}, and entry may depend only on the arm. Measure time from a start at which nearly all have "
            f"entered; or, if {column} says nothing of the risk, use safeguards=['no-{self.name}']."
        )
        return Finding(Diagnostic("entry", statistics[worst], p_value, f"{evidence}.", True), Refuse(reason))
