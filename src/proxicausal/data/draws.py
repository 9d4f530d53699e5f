"""Random values for missing cells, from a weighted regression on the rows where the column is known."""

import numpy as np

from ..errors import DataError
from ..numerics.arrays import Array
from ..warning_filters import filtered

# A tenth of a row's worth of ridge lets collinear predictors through, and shrinks nothing visibly.
RIDGE = 0.1
# A prior standard deviation of 2.5 on each log odds ratio keeps separated levels finite (Gelman et al. 2008).
LOGIT_PRIOR_VARIANCE = 2.5**2
# A value is borrowed from this many rows on either side, as is usual in predictive mean matching.
DONORS = 5
# A residual is borrowed from this share of the rows on either side: enough to follow a changing variance.
RESIDUAL_SHARE = 0.1
# Whole numbers that spread further than this are a rounded measurement, not a count or a scale.
COARSE_SPREAD = 5
# A value at either end that this share of the rows has is a floor or a ceiling.
HEAP_SHARE = 0.05


def draw_numbers(
    known: Array, values: Array, weight: Array, wanted: Array, rng: np.random.Generator, times: int = 1
) -> Array:
    """The prediction plus the residual of a row with a like prediction (Schenker and Taylor 1996).

    Counts, scales and columns with a floor take such a row's own value, and a column keeps its sign.
    The draws are made several `times`, one set after another.
    """
    centre, mean = weight @ known / weight.sum(), weight @ values / weight.sum()
    known, wanted = known - centre, wanted - centre
    solver = np.linalg.inv(known.T * weight @ known + RIDGE * np.eye(known.shape[1])) @ (known.T * weight)
    slopes = solver @ (values - mean)
    fitted, predicted = mean + known @ slopes, np.tile(mean + wanted @ slopes, times)
    matched = values[_donors(fitted, weight, predicted, DONORS / len(values), rng)]
    whole = np.array_equal(values, np.rint(values))
    heaped = max(np.sum(values == values.min()), np.sum(values == values.max())) > max(HEAP_SHARE * len(values), 1)
    if heaped or (whole and values.std() < COARSE_SPREAD):
        return matched
    # A row's own pull on the fit hides part of its noise.
    residuals = (values - fitted) / np.sqrt(1 - np.vecdot(known, solver.T))
    drawn = predicted + residuals[_donors(fitted, weight, predicted, RESIDUAL_SHARE, rng)]
    drawn = np.rint(drawn) if whole else drawn
    return np.where(drawn > 0, drawn, matched) if values.min() >= 0 else drawn


def _donors(fitted: Array, weight: Array, predicted: Array, reach: float, rng: np.random.Generator) -> Array:
    """For each prediction, a row whose fitted value is within the share `reach` of it in rank, drawn by weight."""
    # Rows that the model cannot tell apart are all equally near, and suffice if they are several.
    scale = 1e9 / (np.ptp(fitted) or 1)
    fitted, predicted = (np.rint((each - fitted.min()) * scale) for each in (fitted, predicted))
    order = np.argsort(fitted, kind="stable")
    shares = np.append(0, np.cumsum(weight[order])) / weight.sum()
    start, end = (np.searchsorted(fitted[order], predicted, side) for side in ("left", "right"))  # type: ignore[call-overload]
    low, high, reach = shares[start], shares[end], reach * (end - start < DONORS)
    places = rng.uniform(np.maximum(low - reach, 0), np.minimum(high + reach, 1))
    return np.asarray(order[np.searchsorted(shares[1:-1], places, "right")])


def draw_levels(known: Array, levels: Array, weight: Array, wanted: Array, rng: np.random.Generator) -> Array:
    """A level drawn from the probabilities of a multinomial logistic regression."""
    if np.ptp(levels) == 0 or not known.shape[1]:
        return rng.choice(levels, len(wanted), p=weight / weight.sum())
    try:
        from sklearn.linear_model import LogisticRegression
    except ImportError as error:
        raise DataError("Imputing a category needs proxicausal installed with its [learn] extra.") from error
    model = LogisticRegression(C=LOGIT_PRIOR_VARIANCE, solver="newton-cholesky", tol=1e-6)
    with filtered("ignore", ".*(converge|unique classes|Hessian|Line search)"):  # it falls back on L-BFGS by itself
        chances = model.fit(known, levels, sample_weight=weight).predict_proba(wanted)
    return np.asarray(model.classes_[(chances.cumsum(axis=1)[:, :-1] < rng.random((len(wanted), 1))).sum(axis=1)])
