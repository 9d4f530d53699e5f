"""What the discrete bridge assumes and finds, in plain sentences."""

import math

import numpy as np

from ....inference.estimates import Estimates
from ....inference.intervals import fieller_p_value
from ....numerics.arrays import Array
from ....results import Diagnostic
from ....results.wording import number
from ...checks import STRONG_F
from .bridge import TableBridge


def levels_assumption(count: int) -> str:
    return f"The confounder has {count} levels. Proxies with fewer levels than it has can hide the rest."


def weakest_table(bridge: TableBridge, needed: Array) -> str:
    correlations = np.where(needed, bridge.scores.correlations[..., bridge.rank - 1], np.inf)
    stratum, arm = np.unravel_index(correlations.argmin(), correlations.shape)
    place = bridge.strata.name(int(stratum), int(arm))
    return f"Their weakest canonical correlation is {correlations.min():.2f}, in {place}."


def proxy_strength(main: Estimates, alpha: float, weakest: str) -> Diagnostic:
    """The test of the pooled denominator behind some estimates: it rejects when their sets are bounded."""
    assert main.first_stage is not None
    strength, df = main.strength, float(np.min(main.df))
    p_value = fieller_p_value(math.sqrt(strength), 1 / strength, main.first_stage.excess, df)
    figure = f"F = {number(round(strength, 1))}"
    if p_value >= alpha:
        verdict = f"The proxies are too weakly related to each other to bound the effect ({figure})."
    elif strength < STRONG_F:
        verdict = f"The proxies are weakly related to each other ({figure}); the interval is widened to allow for it."
    else:
        verdict = f"The proxies are strongly related to each other ({figure})."
    return Diagnostic(
        "proxy_strength", strength, p_value, f"{verdict} {weakest}".strip(), p_value >= alpha or strength < STRONG_F
    )
