"""Variances from a few rows, drawn towards those of the other outcomes (Smyth 2004)."""

import numpy as np
from scipy import optimize, special

from ....numerics.arrays import Array

# The prior's degrees of freedom lie between these: from no help at all to one variance for every outcome.
PRIOR_DF = (0.01, 1000.0)


def moderated(variances: Array, df: Array) -> tuple[Array, float]:
    """The posterior variances, and the degrees of freedom of a scaled inverse χ² prior fitted to their logs."""
    logs = np.log(variances) - special.digamma(df / 2) + np.log(df / 2)
    ends = special.polygamma(1, np.array(PRIOR_DF) / 2)
    beyond_chance = np.clip(logs.var(ddof=1) - special.polygamma(1, df / 2).mean(), *ends[::-1])
    prior_df = optimize.brentq(lambda each: special.polygamma(1, each / 2) - beyond_chance, *PRIOR_DF)
    prior = np.exp(logs.mean() + special.digamma(prior_df / 2)) / (prior_df / 2)
    return (prior_df * prior + df * variances) / (prior_df + df), float(prior_df)
