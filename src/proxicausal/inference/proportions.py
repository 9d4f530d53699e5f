"""Confidence sets for probabilities that may rest on few events."""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from ..numerics.arrays import Array
from .estimates import Estimates


def allowing_few_events(probabilities: Estimates, steps: Array, alpha: float, shared_by: int = 1) -> Estimates:
    """Widen each set to hold Agresti and Coull's (1998), since few events understate their own variance.

    Theirs adds z² / 2 rows with the event and as many without, each of which moves its probability
    by one of `steps`. Arms that are compared share those rows (Agresti and Caffo 2000).
    """
    added = special.ndtri(alpha / 2) ** 2 / 2 / shared_by * steps
    lopsided = 1 - 2 * probabilities.values.clip(0, 1)
    padded = replace(
        probabilities,
        values=probabilities.values + lopsided * added / (1 + 2 * added),
        covariance=probabilities.covariance + np.diag(lopsided**2 * added * steps),
        df=math.inf,
        rivals=(),
    )
    return replace(probabilities, rivals=(*probabilities.rivals, padded))
