"""Which functions of the covariates a kernel bridge carries.

Every covariate enters linearly and without a penalty. Bends, products and interactions enter when
a score test on a sample finds them in the outcome, the treatment or an outcome proxy. What is left
out is then weak in all of these, so its bias is of second order (Belloni, Chernozhukov and Hansen 2014).
Many covariates may also act through one sum, whose bends no test of a single column or pair would
find. Such indices are tested as further columns.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ....data import Block
from ....features.screening import ScoreScreen, effective_rows, residuals
from ....features.splines import AdditiveBlock
from ....numerics.arrays import Array, weighted_gram

# A needless term costs one degree of freedom, so each column's own terms are let in at this mild
# level. Products of two columns, and columns inside the kernel, share it among all candidates.
LEVEL = 0.01
# Beyond this many, further covariates inside the kernel blur it more than they add.
MOST_MODIFIERS = 4
# Each kind of chosen term is limited to its strongest: this many, and one for this many rows.
MOST_TERMS, ROWS_A_TERM = 40, 40
# A chosen spline has n^¼ knots, within this range, at evenly spaced quantiles. Each tail, where it is
# a line, holds the rows of two terms, but a share within the last range.
KNOT_EXPONENT, KNOT_RANGE, TAIL_RANGE = 0.25, (4, 8), (0.005, 0.04)
# An index is left out if it explains less than the first share of a variance beyond chance, or if
# one earlier column holds more than the second share of its own.
SMALLEST_INDEX, SAME_COLUMN = 0.05, 0.8
NO_PAIRS = np.zeros((0, 2), dtype=int)


@dataclass(frozen=True)
class Indices:
    """Further columns: combinations of the earlier terms, with mean 0 and variance 1."""

    labels: tuple[str, ...]
    coefficients: Array

    def __call__(self, columns: Array, terms: Array) -> tuple[Array, Array]:
        return np.vstack([columns.T, self.coefficients.T @ terms.T]).T, terms


@dataclass(frozen=True)
class Bends:
    """Further terms: the bends of the `curved` columns, and the products of some `pairs` with their bends.

    Attributes:
        kept: Which of the features of `splines` are terms.
    """

    curved: Array
    pairs: Array
    splines: AdditiveBlock
    kept: Array

    @classmethod
    def fit(cls, sample: Block, columns: Array, curved: Array, pairs: Array) -> "Bends":
        """The more rows there are, the more closely the splines follow their columns."""
        bent, rows = _bent(columns, curved, pairs), sample.count.sum()
        knots = int(np.clip(min(rows**KNOT_EXPONENT, 2 + rows / ROWS_A_TERM / bent.shape[1]), *KNOT_RANGE))
        tail = np.clip(2 * ROWS_A_TERM / rows, *TAIL_RANGE)
        splines = AdditiveBlock.fit(bent, sample.weight, tuple(np.linspace(tail, 1 - tail, knots)))
        # Bends within one level of a category may rest on a handful of rows, or in one arm on none.
        indicators = np.all((columns == columns.min(axis=0)) | (columns == columns.max(axis=0)), axis=0)
        may_bend = np.append(np.ones(len(curved), dtype=bool), ~indicators[pairs].any(axis=1))
        is_product = np.arange(splines.width) >= len(curved)
        return cls(curved, pairs, splines, np.append(is_product, may_bend[splines.owners[splines.width :]]))

    def __call__(self, columns: Array, terms: Array) -> tuple[Array, Array]:
        return columns, np.vstack([terms.T, self.splines(_bent(columns, self.curved, self.pairs)).T[self.kept]]).T


def _bent(columns: Array, curved: Array, pairs: Array) -> Array:
    return np.vstack([columns.T[curved], columns.T[pairs[:, 0]] * columns.T[pairs[:, 1]]]).T


@dataclass(frozen=True)
class CovariateTerms:
    """The columns X and the terms (1, X), with what each step adds.

    An index is no term itself. The others span it, or so nearly that its coefficient would explode.

    Attributes:
        trial_splines: Those that the screens test. Unscreened covariates have none, and their only term is 1.
    """

    trial_splines: AdditiveBlock | None = None
    steps: tuple[Indices | Bends, ...] = ()

    def __call__(self, block: Block) -> tuple[Array, Array]:
        found = block["covariates"], block.matrix("covariates") if self.trial_splines else block.matrix()
        for step in self.steps:
            found = step(*found)
        return found

    @property
    def index_labels(self) -> list[str]:
        return [label for step in self.steps if isinstance(step, Indices) for label in step.labels]

    @property
    def curved(self) -> list[int]:
        return [j for step in self.steps if isinstance(step, Bends) for j in step.curved.tolist()]

    @property
    def pairs(self) -> list[list[int]]:
        return [pair for step in self.steps if isinstance(step, Bends) for pair in step.pairs.tolist()]


class CovariateScreen:
    """Some terms on a sample, and the tests that extend them. Targets and residuals have one column each."""

    def __init__(self, sample: Block, terms: CovariateTerms) -> None:
        self.sample, self.terms = sample, terms
        self._columns, self.values = terms(sample)
        self.centred = self._columns - sample.sum(self._columns) / sample.weight.sum()
        self._tests = ScoreScreen(sample, min(MOST_TERMS, int(sample.count.sum()) // ROWS_A_TERM))

    def with_indices(self, slopes: Mapping[str, Array]) -> "CovariateScreen":
        """With the leading direction of each regression of standardised targets on the terms, by label."""
        values, columns, share = self.values, self.centred, self.sample.weight / self.sample.weight.sum()
        centring = np.eye(values.shape[1])
        centring[0] -= share @ values
        found = {}
        for label, own in slopes.items():
            variances, directions = np.linalg.eigh(weighted_gram(values @ (centring @ own), share))
            if variances[-1] < SMALLEST_INDEX + values.shape[1] / effective_rows(self.sample):
                continue
            coefficients = centring @ own @ directions[:, -1] / np.sqrt(variances[-1])
            index = values @ coefficients
            if np.all((share * index @ columns) ** 2 <= SAME_COLUMN * (share @ columns**2)):
                found[label], columns = coefficients, np.column_stack([columns, index])
        return self._adding(Indices(tuple(found), np.column_stack(list(found.values())))) if found else self

    def with_bends(self, curved: Array, pairs: Array = NO_PAIRS) -> "CovariateScreen":
        curved = np.setdiff1d(curved, self.terms.curved).astype(int)
        pairs = pairs[[pair not in self.terms.pairs for pair in pairs.tolist()]]
        if not len(curved) + len(pairs):
            return self
        return self._adding(Bends.fit(self.sample, self._columns, curved, pairs))

    def with_affordable_bends(self, rows: float) -> "CovariateScreen":
        """With bends of every column, untested, if they are few beside the `rows` of one fit.

        A curve that is too faint for the tests in both the treatment and the outcome still biases the effect.
        """
        width = self.centred.shape[1]
        affordable = width * (KNOT_RANGE[1] - 2) <= min(MOST_TERMS, rows / ROWS_A_TERM)
        return self.with_bends(np.arange(width)) if affordable else self

    def extended(self, unexplained: Array) -> "CovariateScreen":
        """With the bends and products that predict some column of `unexplained`."""
        columns, tests, level = self.centred, self._tests, LEVEL / unexplained.shape[1]
        width, (bends, owners) = columns.shape[1], self._trial_bends()
        bends = residuals(self.sample, self.values, bends)
        sums = [np.bincount(owners, each, width) for each in tests.squares(unexplained, bends)]
        pairs = np.column_stack(np.triu_indices(width, 1))
        squares = np.max([tests.squares(columns * each[:, None], columns) for each in unexplained.T], axis=0)
        products = tests.strongest(squares[*pairs.T], 1, level / max(len(pairs), 1))
        return self.with_bends(tests.strongest(np.max(sums, axis=0), 2, level), pairs[products])

    def predictors(self, targets: Array) -> Array:
        """The columns that are correlated with some of `targets`, whose means are zero; the strongest first."""
        squares = self._tests.squares(targets, self.centred).max(axis=0)
        return self._tests.strongest(squares, 1, LEVEL / targets.shape[1])

    def modifiers(self, unexplained: Array, shapes: Array) -> Array:
        """The columns whose products with the orthogonal columns of `shapes` predict `unexplained`."""
        squares = self._tests.squares(shapes * unexplained, self.centred).sum(axis=0)
        return self._tests.strongest(squares, shapes.shape[1], LEVEL / len(squares))[:MOST_MODIFIERS]

    def _trial_bends(self) -> tuple[Array, Array]:
        """Two for each column that has any, and the column of each."""
        stated, indices = np.split(self._columns, [self.sample.layout.width("covariates")], axis=1)
        first, second = self.terms.trial_splines, AdditiveBlock.fit(indices, self.sample.weight)
        assert first is not None
        owners = np.append(first.owners[first.width :], first.width + second.owners[second.width :])
        return np.hstack([first.bends(stated), second.bends(indices)]), owners

    def _adding(self, step: Indices | Bends) -> "CovariateScreen":
        return CovariateScreen(self.sample, replace(self.terms, steps=(*self.terms.steps, step)))
