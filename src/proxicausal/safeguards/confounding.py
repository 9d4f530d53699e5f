"""Whether the proxies or instruments change the answer. It is reported, and changes nothing."""

from ..inference.intervals import Inference
from ..results import Diagnostic, Effect
from ..results.wording import number, p_equals


def confounding(change: Inference, main: Effect, alpha: float, tools: str = "proxies") -> Diagnostic:
    """`change` is the main effect less the crude one, with a test that is valid with weak `tools` too."""
    assert main.crude is not None
    move = f"from {number(main.crude.estimate)} to {number(main.inference.estimate)}"
    size = "more than chance would" if change.p_value < alpha else "which chance alone could do"
    verdict = f"The {tools} move the estimate {move}, {size} ({p_equals(change.p_value)})."
    return Diagnostic("confounding", change.statistic, change.p_value, verdict)
