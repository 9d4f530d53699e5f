"""The terms that screening can give the covariates, and their values on any block."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ..data import Block
from ..numerics.arrays import Array
from .network import Network
from .nystrom import Gaussian, Nystrom, thinned
from .pieces import Product, product_values
from .splines import AdditiveBlock

# A term needs this many rows.
ROWS_A_TERM = 40
# A chosen spline has n^¼ knots, within this range, at evenly spaced quantiles. Each tail, where it is
# a line, holds the rows of two terms, but a share within the last range.
KNOT_EXPONENT, KNOT_RANGE, TAIL_RANGE = 0.25, (4, 8), (0.005, 0.04)
# A surface's landmarks are drawn from this many candidates each.
CANDIDATES_A_LANDMARK = 5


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
class Pieces:
    """Further terms: products of lines, hinges and steps."""

    products: Sequence[Product]

    def __call__(self, columns: Array, terms: Array) -> tuple[Array, Array]:
        return columns, np.vstack([terms.T, product_values(self.products, columns)]).T


@dataclass(frozen=True)
class Surface:
    """Further terms: Gaussian kernel features of a few columns, for joint effects that no product follows."""

    smoothed: list[int]
    features: Nystrom

    @classmethod
    def fit(cls, sample: Block, columns: Array, smoothed: list[int], most: int) -> "Surface":
        points = columns[:, smoothed]
        rows, counts = thinned(points, sample.weight, CANDIDATES_A_LANDMARK * most)
        return cls(smoothed, Nystrom.fit(Gaussian(np.sqrt(len(smoothed))), points[rows], most, 0, counts))

    def __call__(self, columns: Array, terms: Array) -> tuple[Array, Array]:
        return columns, np.vstack([terms.T, self.features(columns[:, self.smoothed]).T]).T


@dataclass(frozen=True)
class Smooth:
    """A further term: a network of the columns that are `read`, plus the earlier terms that it was fitted beside."""

    read: list[int]
    network: Network
    slopes: Array

    def __call__(self, columns: Array, terms: Array) -> tuple[Array, Array]:
        return columns, np.vstack([terms.T, self.network(columns.T[self.read]) + terms @ self.slopes]).T


Step: TypeAlias = Indices | Bends | Pieces | Surface | Smooth


@dataclass(frozen=True)
class CovariateTerms:
    """The columns X and the terms (1, X), with what each step adds.

    An index is no term itself. The others span it, or so nearly that its coefficient would explode.

    Attributes:
        trial_splines: Those that the screens test. Unscreened covariates have none, and their only term is 1.
        screened: The positions of the covariates that are columns, if not all.
        discounts: For each of those, what dependence between rows does to the variance of its scores.
        reach: The columns, though not their lines, are pulled in to this many standard deviations.
    """

    trial_splines: AdditiveBlock | None = None
    steps: tuple[Step, ...] = ()
    screened: Array | None = None
    discounts: Array | float = 1.0
    reach: float | None = None

    @classmethod
    def lines(
        cls, sample: Block, discounts: Array | float = 1.0, screened: Array | None = None, reach: float | None = None
    ) -> "CovariateTerms":
        columns = cls(screened=screened, reach=reach)(sample)[0]
        return cls(AdditiveBlock.fit(columns, sample.weight), (), screened, discounts, reach)

    def __call__(self, block: Block) -> tuple[Array, Array]:
        return self.of(block.matrix("covariates"))

    def of(self, matrix: Array) -> tuple[Array, Array]:
        """From a column of ones and the covariates."""
        columns = matrix[:, 1:] if self.screened is None else matrix[:, 1 + self.screened]
        columns = columns.clip(-self.reach, self.reach) if self.reach else columns
        found = columns, matrix if self.trial_splines else matrix[:, :1]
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

    @property
    def pieces(self) -> list[list[int]]:
        """The columns of each product of lines, hinges and steps."""
        products = (each for step in self.steps if isinstance(step, Pieces) for each in step.products)
        return [[piece.column for piece in each] for each in products]

    @property
    def interacts(self) -> bool:
        return bool(self.pairs) or any(len(each) > 1 for each in self.pieces)

    @property
    def nonlinear(self) -> list[int]:
        """The columns that some term beyond the lines reads, the most read first."""
        smooth = [step.read for step in self.steps if isinstance(step, Smooth)]
        reads = Counter([*(j for each in self.pieces + self.pairs + smooth for j in each), *self.curved])
        return [j for j, _ in reads.most_common()]
