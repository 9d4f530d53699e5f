"""A kernel bridge's diagnostics, in plain sentences, and what they do to its intervals."""

import math
from dataclasses import dataclass

from ....inference.rank import ChiSquare
from ....results import Diagnostic, Diagnostics
from ....results.wording import number, p_equals, plural
from .curves import Doubts
from .links import Links

# Above this F the allowance for weak proxies is under about a tenth of the interval.
STRONG_F = 20
# Intervals are widened for a misfit only at this level, so that sound bridges almost never pay.
MISFIT_LEVEL = 0.001
# The reader is told when the covariates leave less of the treatment's variance than this, or the
# weights less of an arm.
THIN_SHARE = 0.1
# Where either leaves less than this, the treatment is as good as fixed, and nothing is bounded.
EMPTY_SHARE = 0.01
# Nor is it if an arm resembles less than this share of the other rows. Arms of 100 rows whose
# covariates lie two standard deviations apart still resemble most of each other.
SMALLEST_REACH = 0.2


@dataclass(frozen=True)
class Checks:
    """The proxies' links and the test of the bridge's residual.

    Attributes:
        reach: For arms, the smallest share of the other rows that an arm resembles in its covariates.
        effective_share: With a treatment bridge, `ArmMeans.effective_share`.
    """

    links: Links
    residual: ChiSquare
    reach: float = 1.0
    effective_share: float | None = None

    @property
    def free_share(self) -> float:
        """What the covariates leave of the treatment's variance, or the weights of an arm if that is less."""
        return min(1 - self.links.dose_explained, 1 if self.effective_share is None else self.effective_share)

    @property
    def fixed_treatment(self) -> bool:
        return self.free_share < EMPTY_SHARE or self.reach < SMALLEST_REACH

    @property
    def unbounded_reason(self) -> str | None:
        if not self.links.reached:
            return "The proxies are too weakly related to each other."
        return "The data lack overlap." if self.fixed_treatment or not self.links.overlap else None

    @property
    def doubts(self) -> Doubts:
        """A misfit that the probes see is taken to be as large in the direction that matters, which they cannot see."""
        test = self.residual
        inflation = test.statistic - test.df if test.p_value < MISFIT_LEVEL else 1.0
        return Doubts(self.links.strength, self.unbounded_reason is None, inflation)

    def diagnostics(self, alpha: float) -> Diagnostics:
        return Diagnostics([_proxy_strength(self.links), _overlap(self), _bridge_residual(self.residual, alpha)])


def _proxy_strength(links: Links) -> Diagnostic:
    figures = f"F = {number(round(links.strength, 1))}; test of no link {p_equals(links.test.p_value)}"
    if not links.reached:
        verdict = (
            f"At a fixed treatment the proxies are too weakly related to each other to bound any effect ({figures})."
        )
    elif links.strength < STRONG_F:
        verdict = f"The proxies are weakly related to each other ({figures}); intervals are widened to allow for it."
    else:
        verdict = (
            f"The proxies are strongly related to each other, in {plural(links.reached, 'direction')} ({figures})."
        )
    return Diagnostic("proxy_strength", links.test.statistic, links.test.p_value, verdict, links.strength < STRONG_F)


def _overlap(checks: Checks) -> Diagnostic:
    links, test = checks.links, checks.links.unreached
    if not links.reached:
        verdict = "Not testable: the proxies do not show the confounder."
    elif test is None:
        verdict = "The treatment proxies move the outcome proxies in every direction, at a fixed treatment."
    elif links.overlap:
        verdict = f"No part of the confounder is seen to be fixed by the treatment ({p_equals(test.p_value)})."
    else:
        verdict = (
            "The treatment moves the outcome proxies in a direction in which the treatment proxies do not "
            f"({p_equals(test.p_value)}). Either a part of the confounder hardly varies at a fixed treatment, or no "
            "treatment proxy reflects it, or the treatment affects an outcome proxy. No effect can be bounded."
        )
    if links.dose_explained:
        verdict += f" The covariates explain {links.dose_explained:.0%} of the treatment's variance."
    if checks.reach < SMALLEST_REACH:
        verdict += f" They separate the arms: one resembles only {checks.reach:.0%} of the other rows."
    if checks.effective_share is not None:
        verdict += f" Weighting leaves the thinnest arm {checks.effective_share:.0%} of its rows' worth."
    if checks.fixed_treatment:
        verdict += " With so little overlap, no effect can be bounded."
    concern = checks.free_share < THIN_SHARE or checks.fixed_treatment or not links.overlap
    statistic, p_value = (math.nan, math.nan) if test is None else (test.statistic, test.p_value)
    return Diagnostic("overlap", statistic, p_value, verdict, concern)


def _bridge_residual(test: ChiSquare, alpha: float) -> Diagnostic:
    figures = f"{number(test.statistic)} on {test.df} df, {p_equals(test.p_value)}"
    if test.p_value < MISFIT_LEVEL:
        verdict = (
            f"The treatment proxies predict what the bridge leaves of the outcome ({figures}), so one of them is "
            "invalid or no such bridge exists. Intervals are widened by the size of the misfit."
        )
    elif test.p_value < alpha:
        verdict = f"The treatment proxies may predict what the bridge leaves of the outcome ({figures})."
    else:
        verdict = f"The treatment proxies do not predict what the bridge leaves of the outcome ({figures})."
    return Diagnostic("bridge_residual", test.statistic, test.p_value, verdict, test.p_value < alpha)
