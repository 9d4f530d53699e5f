"""VanderWeele and Ding's (2017) E-value, for confounding that the proxies do not see."""

import math
from collections.abc import Callable

from ....data import Layout
from ....results import Effect
from .violations import spread

# Their approximation: a difference of d standard deviations is a risk ratio of about exp(0.91 d).
LOG_RATIO_A_DEVIATION = 0.91
# Under this risk an odds ratio is taken as a risk ratio, and above it its square root is.
RARE = 0.15


def e_values(main: Effect, layout: Layout, as_ratio: Callable[[], Effect | None]) -> tuple[float, float]:
    """For the estimate, and for the end of its set that is nearest to no effect.

    Each is the least risk ratio that a further confounder would need, with both the treatment and the
    outcome, to explain that value away. A binary outcome's difference is refitted `as_ratio`.
    """
    outcome = layout.variable("outcome")
    if outcome.two_valued and not main.no_effect:
        main = as_ratio() or main
    numbers = main.inference.estimate_and_bounds
    if main.no_effect:
        risk = outcome.counts[1] / sum(outcome.counts) if outcome.levels else outcome.centre
        power = 0.5 if main.scale == "odds-ratio" and risk >= RARE else 1.0
        estimate, low, high = (power * math.log(each) if each else -math.inf for each in numbers)
    else:
        estimate, low, high = (LOG_RATIO_A_DEVIATION * each / spread(outcome) for each in numbers)
    return _e_value(estimate), _e_value(max(low, -high, 0.0))


def _e_value(log_ratio: float) -> float:
    ratio = math.exp(min(abs(log_ratio), math.log(1e100)))
    return ratio + math.sqrt(ratio * (ratio - 1))
