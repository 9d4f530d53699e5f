"""Histograms of standardised values. They merge by addition, whatever the order of the rows."""

import numpy as np

from .arrays import Array

# Fine enough for the body of a lognormal column, whose standard deviation is nearly all tail.
BINS_A_UNIT = 256
# Values further than this many standard deviations from the mean share the last bin.
REACH = 8
CENTRES = np.arange(-REACH * BINS_A_UNIT, REACH * BINS_A_UNIT + 1) / BINS_A_UNIT


def bins(values: Array) -> Array:
    """The position among `CENTRES` that is nearest to each value."""
    return (values * BINS_A_UNIT + (REACH * BINS_A_UNIT + 0.5)).clip(0, len(CENTRES) - 1).astype(np.intp)


def histograms(values: Array, weight: Array | None) -> Array:
    """The weight in each bin, for each row of `values`."""
    return np.array([np.bincount(row, weight, len(CENTRES)) for row in bins(values)], dtype=float)


def quantile_sample(counts: Array, size: int) -> Array:
    """`size` evenly spaced quantiles of each histogram, one column a histogram."""
    # The irrational offset keeps a level from falling exactly on a step, where rounding would decide.
    levels = (np.arange(size) + 1 / np.sqrt(np.pi)) / size
    return np.column_stack([CENTRES[np.searchsorted(row, levels * row[-1])] for row in counts.cumsum(axis=1)])
