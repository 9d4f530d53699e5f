"""The time at which risks are compared: its default, and the follow-up that it needs."""

import math
import numbers
from collections.abc import Sequence

import numpy as np

from ....errors import DataError, NotIdentifiedError
from ....numerics.arrays import Array
from .events import FEWEST_AT_RISK
from .spells import Spells

# Curves are read while this share of the rows is at risk (Pocock, Clayton and Altman 2002).
LEAST_AT_RISK = 0.1
# The median follow-up is where this share would still be uncensored (Schemper and Smith 1996).
MEDIAN = 0.5
# With delayed entry, an arm may lack rows for this share of the horizon, as at the very start.
LONGEST_GAP = 0.05

SINCE_ENTRY = "Measure time from each row's entry, with the time of entry as a covariate"


def round_down(time: float) -> float:
    """To two digits."""
    unit = 10.0 ** (math.floor(math.log10(time)) - 1)
    return float(f"{math.floor(time / unit * (1 + 1e-12)) * unit:.2g}")


def require_time(horizon: object, name: str, latest: float) -> None:
    if isinstance(horizon, bool) or not isinstance(horizon, numbers.Real) or not float(horizon) > 0:
        raise DataError(f"horizon is {horizon!r}; it must be a positive number, in the units of {name!r}.")
    if float(horizon) > latest:
        raise DataError(
            f"horizon is {horizon:g}, beyond all follow-up: the largest {name!r} is {latest:g}. Use its units."
        )


def default_horizon(arms: Sequence[Spells]) -> float:
    """The median follow-up of the arm that has least, or the last time with a tenth of an arm at risk if sooner."""

    def latest(spells: Spells) -> float:
        at_risk = spells.at_risk(spells.count)
        enough = (at_risk >= LEAST_AT_RISK * at_risk.max()) & (spells.uncensored >= MEDIAN)
        return float(spells.times[enough].max())

    time = min(map(latest, arms))
    if time == 0:
        raise DataError("Most of an arm has no follow-up time, so there is no default horizon. Give one as horizon.")
    return time if time == arms[0].times[-1] else round_down(time)


def require_follow_up(spells: Spells, survival: Array, who: str, name: str) -> None:
    """Refuse an arm that censoring has emptied by the horizon, or that delayed entry leaves empty before it."""
    at_risk, horizon = spells.at_risk(spells.count), spells.times[-1]
    few, early = at_risk < FEWEST_AT_RISK, slice(spells.entered[spells.observed].max(initial=0) + 1)
    if few[-1] and spells.uncensored[-1] < MEDIAN:
        latest = spells.times[~few | (spells.uncensored >= MEDIAN)].max()
        raise DataError(
            f"horizon is {horizon:g}, beyond the follow-up of {who}: {at_risk[-1]:.0f} are still at risk. Give a "
            f"horizon of at most {latest:g}, in the units of {name!r}."
        )
    if not at_risk.any() or survival[early].min() <= 0:
        raise NotIdentifiedError(
            f"Before the last of {who} entered, there is a time with nobody left at risk, so later risks are unknown. "
            "Measure time from a later start, and keep the rows that are event-free then."
        )


def require_early_entries(entry: Array, count: Array, horizon: float, who: str) -> None:
    if count[entry <= LONGEST_GAP * horizon].sum() < FEWEST_AT_RISK:
        order = np.argsort(entry)
        start = entry[order].take(np.searchsorted(np.cumsum(count[order]), FEWEST_AT_RISK), mode="clip")
        raise NotIdentifiedError(
            f"Fewer than {FEWEST_AT_RISK} of {who} had entered before time {start:g}, so the risk until then is "
            f"unknown. {SINCE_ENTRY}; or measure time and entry from {start:g}, with earlier entries at 0, for those "
            "event-free then."
        )
