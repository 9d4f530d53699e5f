"""Which functions of the covariates a kernel bridge carries.

Every covariate enters linearly and without a penalty. Bends, products and interactions enter when
a score test on a sample finds them in the outcome, the treatment or an outcome proxy. What is left
out is then weak in all of these, so its bias is of second order (Belloni, Chernozhukov and Hansen 2014).
Many covariates may also act through one sum, whose bends no test of a single column or pair would
find. Such indices are tested as further columns.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from ....data import Block
from ....features.splines import AdditiveBlock
from ....numerics.arrays import Array, weighted_gram

# A needless term costs one degree of freedom, so single terms are let in at a mild level.
TERM_LEVEL = 0.005
# Products of two covariates, and covariates inside the kernel, are tested at this level in all.
FAMILY_LEVEL = 0.01
# Beyond this many, further covariates inside the kernel blur it more than they add.
MOST_MODIFIERS = 4
# Each kind of chosen term is limited to its strongest: this many, and one for this many rows.
MOST_TERMS, ROWS_A_TERM = 40, 40
# A chosen spline has n^¼ knots, within this range, at evenly spaced quantiles between these two.
KNOT_EXPONENT, KNOT_RANGE, OUTER_KNOTS = 0.25, (4, 8), (0.04, 0.96)
# An index is left out if it explains less than the first share of a variance beyond chance, or if
# one earlier column holds more than the second share of its own.
SMALLEST_INDEX, SAME_COLUMN = 0.05, 0.8
NO_PAIRS = np.zeros((0, 2), dtype=int)


@dataclass(frozen=True)
class Indices:
    """Combinations of some earlier terms, with mean 0 and variance 1. `coefficients` has one column each."""

    labels: tuple[str, ...]
    terms: "CovariateTerms"
    coefficients: Array


@dataclass(frozen=True)
class CovariateTerms:
    """The terms (1, X, chosen products, chosen bends), made from the columns: X, and then any indices.

    An index is no term itself. The others span it, or so nearly that its coefficient would explode.

    Attributes:
        curved: The columns that have bends.
        pairs: The two columns of each product, one row each.
        splines: Those of the curved columns and of the products.
        kept: Which of the splines' features are terms.
    """

    curved: Array = field(default_factory=lambda: np.zeros(0, dtype=int))
    pairs: Array = field(default_factory=NO_PAIRS.copy)
    splines: AdditiveBlock | None = None
    kept: Array = field(default_factory=lambda: np.zeros(0, dtype=bool))
    indices: Indices | None = None

    @property
    def index_labels(self) -> tuple[str, ...]:
        return () if self.indices is None else self.indices.labels

    def choosing(self, sample: Block, curved: Array, pairs: Array = NO_PAIRS) -> "CovariateTerms":
        """With these terms too. The more rows there are, the more closely the splines follow their columns."""
        terms = replace(
            self, curved=np.union1d(self.curved, curved), pairs=np.unique(np.vstack([self.pairs, pairs]), axis=0)
        )
        columns = self.columns(sample)
        bent, rows = terms._bent(columns), sample.count.sum()
        if not bent.size:
            return terms
        knots = int(np.clip(min(rows**KNOT_EXPONENT, 2 + rows / ROWS_A_TERM / bent.shape[1]), *KNOT_RANGE))
        splines = AdditiveBlock.fit(bent, sample.weight, tuple(np.linspace(*OUTER_KNOTS, knots)))
        # Bends within one level of a category may rest on a handful of rows, or in one arm on none.
        indicators = np.all((columns == columns.min(axis=0)) | (columns == columns.max(axis=0)), axis=0)
        may_bend = np.append(np.ones(len(terms.curved), dtype=bool), ~indicators[terms.pairs].any(axis=1))
        is_product = np.arange(splines.width) >= len(terms.curved)
        return replace(terms, splines=splines, kept=np.append(is_product, may_bend[splines.owners[splines.width :]]))

    def with_indices(self, sample: Block, slopes: Mapping[str, Array]) -> "CovariateTerms":
        """With the leading direction of each regression of standardised targets on these terms, by label."""
        values, share = self(sample), sample.weight / sample.weight.sum()
        columns = residuals(sample, values[:, :1], sample["covariates"])
        centring = np.eye(values.shape[1])
        centring[0] -= share @ values
        found = {}
        for label, own in slopes.items():
            variances, directions = np.linalg.eigh(weighted_gram(values @ (centring @ own), share))
            if variances[-1] < SMALLEST_INDEX + values.shape[1] / effective_rows(sample):
                continue
            coefficients = centring @ own @ directions[:, -1] / np.sqrt(variances[-1])
            index = values @ coefficients
            if np.all((share * index @ columns) ** 2 <= SAME_COLUMN * (share @ columns**2)):
                found[label], columns = coefficients, np.column_stack([columns, index])
        if not found:
            return self
        return replace(self, indices=Indices(tuple(found), self, np.column_stack(list(found.values()))))

    def columns(self, block: Block) -> Array:
        own, indices = block["covariates"], self.indices
        return own if indices is None else np.vstack([own.T, indices.coefficients.T @ indices.terms(block).T]).T

    def __call__(self, block: Block, columns: Array | None = None) -> Array:
        """Pass `columns` if they are at hand."""
        plain = block.matrix("covariates")
        if self.splines is None:
            return plain
        bent = self._bent(self.columns(block) if columns is None else columns)
        return np.vstack([plain.T, self.splines(bent).T[self.kept]]).T

    def _bent(self, columns: Array) -> Array:
        columns = columns.T
        return np.vstack([columns[self.curved], columns[self.pairs[:, 0]] * columns[self.pairs[:, 1]]]).T


def effective_rows(sample: Block) -> float:
    """Kish's."""
    return float(sample.weight.sum() ** 2 / np.sum(sample.weight**2 / sample.count))


def least_squares(sample: Block, regressors: Array, targets: Array) -> Array:
    """Weighted coefficients; redundant regressors share theirs."""
    return np.linalg.lstsq(sample.gram(regressors), sample.cross(regressors, targets), rcond=1e-10)[0]


def residuals(sample: Block, regressors: Array, targets: Array) -> Array:
    return targets - regressors @ least_squares(sample, regressors, targets)


class Screen:
    """Score tests of candidate terms against residuals, on one sample."""

    def __init__(self, sample: Block, terms: CovariateTerms) -> None:
        self.sample, self.terms = sample, terms
        self.columns = residuals(sample, np.ones((len(sample), 1)), terms.columns(sample))
        self.most = min(MOST_TERMS, int(sample.count.sum()) // ROWS_A_TERM)

    def extend(self, unexplained: Array) -> CovariateTerms:
        """The terms, with the bends and products that predict some column of `unexplained`."""
        width, targets = self.columns.shape[1], unexplained.shape[1]
        splines = AdditiveBlock.fit(self.columns, self.sample.weight)
        bends = residuals(self.sample, self.terms(self.sample), splines.bends(self.columns))
        sums = np.array(
            [np.bincount(splines.owners[width:], each, width) for each in self._squares(unexplained, bends)]
        )
        curved = self._strongest(sums.max(axis=0), special.chdtri(2, TERM_LEVEL / targets))

        pairs = np.column_stack(np.triu_indices(width, 1))
        squares = np.max([self._squares(self.columns * each[:, None], self.columns) for each in unexplained.T], axis=0)
        found = self._strongest(squares[*pairs.T], special.chdtri(1, FAMILY_LEVEL / max(len(pairs), 1) / targets))
        return self.terms.choosing(self.sample, curved, pairs[found])

    def predictors(self, targets: Array) -> Array:
        """The covariates that are correlated with some column of `targets`, whose means are zero; strongest first."""
        squares = self._squares(targets, self.columns).max(axis=0)
        return self._strongest(squares, special.chdtri(1, TERM_LEVEL / targets.shape[1]))

    def modifiers(self, unexplained: Array, shapes: Array) -> Array:
        """The covariates whose products with the orthogonal columns of `shapes` predict `unexplained`."""
        squares = self._squares(shapes * unexplained, self.columns).sum(axis=0)
        critical = special.chdtri(shapes.shape[1], FAMILY_LEVEL / self.columns.shape[1])
        return self._strongest(squares, critical)[:MOST_MODIFIERS]

    def _squares(self, left: Array, right: Array) -> Array:
        """The squared robust t statistic of the mean of each product of a left and a right column."""
        sample = self.sample
        variance = (left.T**2 * (sample.weight**2 / sample.count)) @ right**2
        return sample.cross(right, left).T ** 2 / np.maximum(variance, np.finfo(float).tiny)

    def _strongest(self, statistics: Array, critical: float) -> Array:
        order = np.argsort(-statistics)[: self.most]
        return order[statistics[order] > critical]
