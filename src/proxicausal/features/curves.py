"""Which covariates act on a curve, and the rows with those curves added."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from ..data import Block, Derived, Layout, Role, Rows, Variable, without_copies
from ..numerics.arrays import Array
from .splines import AdditiveBlock, fit_splines

# A covariate gets a curve when it needs one at this level, allowing for how many were tried.
CURVE_LEVEL = 0.01
# A curve too faint to be seen in the outcome biases the effect by up to three times its correlation with
# the treatment, in standard errors. Under this correlation that costs at most a point of coverage.
BALANCED = 0.1
# Further knots change a smooth curve by less than its noise at a million rows.
MOST_KNOTS = 7
# Harrell's (2015) rule for a stable regression; the curves with the most evidence are taken first.
ROWS_A_COEFFICIENT = 15


@dataclass(frozen=True)
class Curvature:
    """Score tests of each numeric covariate's two bends, |x| and x clipped at ±1, net of (1, x).

    As in double selection (Belloni, Chernozhukov and Hansen 2014), a curve is wanted if it predicts
    an outcome, or if the treatment is out of balance in it.

    Attributes:
        statistic, p_value: The largest χ² of any covariate for any outcome, and its Bonferroni p-value.
        curved: The covariates that want a curve, the clearest first.
    """

    statistic: float
    p_value: float
    curved: tuple[Variable, ...]

    @classmethod
    def of(
        cls,
        rows: Rows,
        features: Callable[[Block], Array],
        candidates: Mapping[int, Variable],
        outcomes: Array,
        treatment: Array | None = None,
    ) -> "Curvature | None":
        """One pass, or `None` without candidates.

        `candidates` are numbers by their positions among the `features`, whose first is 1.
        `outcomes` and `treatment` are the forms of residuals given the covariates.
        """
        if not candidates:
            return None
        treatment = outcomes[:, :0] if treatment is None else treatment
        explained = _explained(*rows.reduce(partial(_sums, features, list(candidates), outcomes, treatment)))
        statistics, tried, balances = (
            explained * rows.effective_n,
            explained.size,
            explained.shape[1] - treatment.shape[1],
        )
        seen = statistics > special.chdtri(2, CURVE_LEVEL / tried)
        seen[:, balances:] &= explained[:, balances:] > BALANCED**2
        largest, variables = float(statistics[:, :balances].max()), list(candidates.values())
        curved = tuple(variables[j] for j in np.argsort(-statistics.max(axis=1)) if seen[j].any())
        return cls(largest, min(1.0, tried * float(special.chdtrc(2, largest))), curved)


def numeric_covariates(layout: Layout) -> dict[int, Variable]:
    """Those with more than two values, by their positions in `block.matrix("covariates", ...)`."""
    encoded = enumerate((part for part, kept in layout.parts["covariates"] for _ in kept), 1)
    return {j: part for j, part in encoded if isinstance(part, Variable) and not part.levels and not part.two_valued}


def with_curves(rows: Rows, curved: Sequence[Variable], rows_a_fit: float) -> Rows:
    """The rows with natural splines of some covariates, as far as `rows_a_fit`, such as an arm's, can bear them."""
    splines = fit_splines(rows, partial(_standardised, curved), MOST_KNOTS)
    room = max(int(rows_a_fit / ROWS_A_COEFFICIENT), splines.knots.shape[1] - 2)
    owners = splines.owners[splines.width :][:room]
    if not len(owners):
        return rows
    labels = [f"bend {i + 1} of {curved[owner].name}" for i, owner in enumerate(owners)]
    inputs = [each.name for each in curved]
    part = Derived("curves", labels, inputs, rows.layout, partial(bends_of, curved, splines))
    extended = without_copies(rows.adding(covariates=part), {"covariates": Role.covariates(None)})
    return replace(extended, summary=rows.summary)


def _standardised(variables: Sequence[Variable], block: Block) -> Array:
    return np.array([(block.column(each.name) - each.centre) / each.scale for each in variables]).T


def bends_of(variables: Sequence[Variable], splines: AdditiveBlock, block: Block) -> Array:
    return splines.bends(_standardised(variables, block))


def _sums(
    features: Callable[[Block], Array], positions: list[int], outcomes: Array, treatment: Array, block: Block
) -> tuple[Array, Array, Array]:
    """Of each covariate's bends with (1, the residuals), and with (x, each other); and the residuals' Gram matrix."""
    matrix = features(block).T
    own, imbalance = outcomes.T @ matrix, treatment.T @ matrix
    # The product finds a curve that has opposite signs in two arms.
    residuals = np.vstack([matrix[:1], own, *(own[0] * imbalance[:1]), imbalance])
    # Single precision halves the time, and a block's sums need few digits.
    x, single = np.array([matrix[j] for j in positions], dtype=np.float32), residuals.T.astype(np.float32)
    terms = np.abs(x), x.clip(-1, 1), x
    weighted = [term * block.weight.astype(np.float32) for term in terms] if block.weighted else terms
    crosses = np.array([term @ single for term in weighted], dtype=float)
    squares = np.array([[np.vecdot(weighted[i], terms[j]) for j in range(3)] for i in range(2)], dtype=float)
    return crosses, squares, block.gram(residuals.T)


def _explained(crosses: Array, squares: Array, gram: Array) -> Array:
    """The R² of each residual on each covariate's bends, net of (1, x), where x has mean 0 and variance 1."""
    crosses, squares, gram = (each / gram[0, 0] for each in (crosses, squares, gram))
    means, slopes = crosses[:2, :, 0], squares[:, 2]
    covariance = squares[:, :2] - means[:, None] * means - slopes[:, None] * slopes
    net = crosses[:2, :, 1:] - means[..., None] * gram[0, 1:] - slopes[..., None] * crosses[2, :, 1:]
    inverse = np.linalg.pinv(covariance.transpose(2, 0, 1), rtol=1e-4, hermitian=True)
    variances = np.maximum(np.diag(gram)[1:] - gram[0, 1:] ** 2, np.finfo(float).eps)
    return np.asarray(np.einsum("ajr,jab,bjr->jr", net, inverse, net).clip(0) / variances)
