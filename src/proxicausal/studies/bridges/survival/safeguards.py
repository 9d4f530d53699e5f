"""Censoring and delayed entry that depend on more than the arm."""

import math
from dataclasses import dataclass, replace

from ....results import Diagnostic
from ....safeguards import Answer, Finding, Refit, Refuse, Safeguard
from .fit import SurvivalFit
from .horizon import SINCE_ENTRY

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
    """Let each arm's times of entry depend on the covariates and the proxies, and weight that dependence away.

    If a column all but fixes the time of entry, no weights can, and the fit is refused.
    """

    name = "delayed-entry"
    source = "Lynden-Bell (1971); Robins, Hernán and Brumback (2000)"

    def choose(self, fit: SurvivalFit) -> Refit[SurvivalFit] | None:
        weighted, cohort = fit.weighted, fit.weighted.cohort
        if not cohort.delayed:
            return None
        arms = [replace(each, entry=cohort.entry_model(i)) for i, each in enumerate(weighted.arms)]
        modelled = fit.of(fit.method, replace(weighted, arms=arms), fit.question)
        return Refit(modelled, "entry may depend on the covariates and the proxies")

    def check(self, answer: Answer[SurvivalFit]) -> Finding | None:
        if not (models := [each.entry for each in answer.fit.weighted.arms if each.entry]):
            return None
        share = max(each.lost for each in models)
        verdict = f"Given the covariates and the proxies, {share:.0%} of an arm's times of entry have next to no chance"
        if share > MOST_LOST:
            reason = (
                f"{verdict}, as when time is age and a covariate is the age at entry or the year of birth. "
                f"{SINCE_ENTRY}; or, if that column says nothing of the risk, use safeguards=['no-{self.name}']."
            )
            return Finding(action=Refuse(reason))
        verdict += ", which widens the interval." if share > FEW_LOST else "."
        return Finding(Diagnostic("entry", share, math.nan, verdict, share > FEW_LOST))
