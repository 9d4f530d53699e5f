"""Dense textbook PMMR and KPV (Mastouri et al. 2021): the baseline for timings, and the oracle for tests.

They are cubic in the rows, take their penalties as given, and have no intervals.
"""

import numpy as np
from scipy.spatial.distance import cdist


def gaussian(left, right, length):
    return np.exp(-cdist(left / length, right / length, "sqeuclidean") / 2)


def matern(left, right, length):
    t = np.sqrt(3) * cdist(left / length, right / length)
    return (1 + t) * np.exp(-t)


def pmmr(dose_kernel, proxy_kernel, instrument_kernel, y, penalty, at, whitened=False):
    """The curve, from the n × n kernel matrices of A, (W, X) and (A, Z, X). `at` holds k(dose, Aᵢ), one row a dose."""
    n = len(y)
    weight = np.linalg.solve(instrument_kernel + np.eye(n), instrument_kernel) if whitened else instrument_kernel / n
    alpha = np.linalg.solve(weight @ (dose_kernel * proxy_kernel) + n * penalty * np.eye(n), weight @ y)
    return at @ (alpha * proxy_kernel.mean(axis=1))


def kpv(dose_kernel, proxy_kernel, instrument_kernel, y, penalties, at, covariate_kernel=1.0):
    """The curve, with both stages on all the rows. `proxy_kernel` is that of W alone."""
    n = len(y)
    smoother = np.linalg.solve(instrument_kernel + n * penalties[0] * np.eye(n), instrument_kernel)
    embedded = smoother @ proxy_kernel
    alpha = np.linalg.solve(dose_kernel * covariate_kernel * (embedded @ smoother) + n * penalties[1] * np.eye(n), y)
    return at @ (alpha * (embedded * covariate_kernel).mean(axis=1))
