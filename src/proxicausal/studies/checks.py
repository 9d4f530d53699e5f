"""The diagnostics that proxies and instruments share, in plain sentences."""

from ..inference.rank import ChiSquare
from ..results import Diagnostic
from ..results.wording import number, p_equals

# Above this F, Fieller's set is within about 15% of the ordinary interval.
STRONG_F = 20
# Over-identification is rejected at this level before an interval is widened for it, so that
# valid designs almost never pay.
DISAGREEMENT_LEVEL = 0.001

_EACH_LEFT_OUT = (
    "The interval is widened to cover the answers with each left out, which is enough only if just one is at fault."
)


def contradicts(test: ChiSquare | None) -> bool:
    return test is not None and test.p_value < DISAGREEMENT_LEVEL


def overidentification(
    test: ChiSquare | None, alpha: float, tools: str = "treatment proxies", remedy: str = _EACH_LEFT_OUT
) -> Diagnostic:
    """`remedy` says what was done if the `tools` contradict each other."""
    if test is None:
        return Diagnostic.untested("overidentification", f"Not testable: there are no {tools} to spare.")
    figures = f"J = {number(test.statistic)} on {test.df} df, {p_equals(test.p_value)}"
    if contradicts(test):
        verdict = f"The {tools} give different answers ({figures}), so one is invalid or the model is wrong. {remedy}"
    elif test.p_value < alpha:
        verdict = f"The {tools} give somewhat different answers ({figures}); one may be invalid."
    else:
        verdict = f"The {tools} give compatible answers ({figures})."
    return Diagnostic("overidentification", test.statistic, test.p_value, verdict, test.p_value < alpha)
