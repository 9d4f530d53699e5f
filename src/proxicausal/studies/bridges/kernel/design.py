"""What all the fits of one call share: the inputs, the candidates for landmarks, and the linear terms."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ....data import Block, Rows, level_text
from ....errors import DataError
from ....features.nystrom import TOLERANCE, Gaussian, KernelFunction, Nystrom, Product, thinned
from ....numerics.arrays import Array
from ..question import Question
from .features import CONTEXT_KERNEL, BridgeFeatures, Instruments, LinearTerms
from .inputs import Inputs, Points, dose_resolution, stretch
from .links import Links

# Scales, knots and covariates' terms are fixed on this many rows.
SAMPLE_ROWS = 20_000
# Landmarks are drawn from at least the first number of rows, and from the second for each landmark.
FEWEST_CANDIDATES, CANDIDATES_A_LANDMARK = 1000, 6
# Unless it is set, the limit on landmarks is √n times the first number, kept between the other two.
LANDMARK_GROWTH, FEWEST_LANDMARKS, MOST_LANDMARKS = 0.8, 100, 180
# That is enough for a bridge of this many coordinates; for more it grows in proportion, up to twofold.
USUAL_COORDINATES = 3
# The search for links multiplies the two kinds of proxy, and the screen pairs all covariates.
MAX_COLUMNS = {"treatment_proxies": 50, "outcome_proxies": 50, "covariates": 500}
# No flexible fit says anything on fewer rows, in all or in one arm.
FEWEST_ROWS, FEWEST_ARM_ROWS = 50, 20


@dataclass(frozen=True)
class Lengths:
    """Length scales in standard deviations: the bridge's, and those of its test functions."""

    dose: float
    proxy: float
    test_dose: float
    test_proxy: float


class Settings(Protocol):
    """What a design needs of a method's settings."""

    @property
    def landmarks(self) -> int | None: ...
    @property
    def length_scale(self) -> float: ...
    @property
    def linear_dose(self) -> bool: ...


@dataclass(frozen=True)
class Design:
    """The rows, with all that is fixed before a bridge is fitted.

    Attributes:
        candidates, multiplicity: Rows that may become landmarks, and their weights.
        resolution: The factor that the data put on the dose's length scales.
    """

    rows: Rows
    question: Question
    settings: Settings
    sample: Block
    links: Links
    candidates: Points
    multiplicity: Array
    most_landmarks: int
    resolution: float

    @classmethod
    def of(cls, rows: Rows, question: Question, settings: Settings) -> "Design":
        _check_size(rows)
        sample = rows.sample(SAMPLE_ROWS)
        links = Links.of(rows, Inputs.fit(sample, question.by), sample)
        points = links.inputs(sample)
        most = settings.landmarks or _landmarks_needed(rows.n, points)
        every = np.hstack([points.dose, points.w, points.z, points.context])
        chosen, multiplicity = thinned(every, sample.weight, max(FEWEST_CANDIDATES, CANDIDATES_A_LANDMARK * most))
        resolution = 1.0 if links.inputs.has_arms else dose_resolution(points, sample)
        return cls(rows, question, settings, sample, links, points.take(chosen), multiplicity, most, resolution)

    @property
    def inputs(self) -> Inputs:
        return self.links.inputs

    def dose_length(self, usual: float) -> float:
        return usual * self.settings.length_scale * self.resolution

    def proxy_length(self, usual: float, columns: int) -> float:
        return usual * self.settings.length_scale * stretch(columns)

    def nystrom(self, kernel: KernelFunction, coordinates: Array, share: float = 1.0) -> Nystrom:
        """Up to `share` of the limit on landmarks. Asking for one a row gives the exact kernel."""
        most, tolerance = math.ceil(share * self.most_landmarks), TOLERANCE
        if (self.settings.landmarks or 0) >= self.rows.stored_rows:
            most, tolerance = self.most_landmarks, 0.0
        return Nystrom.fit(kernel, coordinates, most, self.question.seed, self.multiplicity, tolerance)

    def instruments(self, lengths: Lengths) -> Instruments:
        points = self.candidates
        widths = [part.shape[1] for part in (points.dose, points.z, points.context)]
        scales = [self.dose_length(lengths.test_dose), self.proxy_length(lengths.test_proxy, widths[1]), 1.0]
        nystrom = self.nystrom(Gaussian(np.repeat(scales, widths)), Instruments.coordinates(points))
        prior = self._prior(widths[1])
        prior[:, 0] = prior[self._arm_rows, -widths[1] :] = np.inf
        return Instruments(nystrom, LinearTerms.of(prior))

    def bridge_terms(self, proxies: int) -> LinearTerms:
        """With linear terms in `proxies` columns of W.

        The directions that Z moves are not penalised, since shrinking them would leave confounding in.
        """
        prior = self._prior(proxies)
        first = prior.shape[1] - proxies
        prior[0, first:] = 1
        prior[self._arm_rows, first : first + self.links.reached] = np.inf
        return LinearTerms.of(prior)

    def bridge_features(
        self, dose_kernel: KernelFunction, proxy_kernel: KernelFunction, proxies: int, linear: LinearTerms
    ) -> BridgeFeatures:
        """Features at landmarks in the dose, the context and the first `proxies` columns of W."""
        landmarks = self.product_landmarks(dose_kernel, proxy_kernel, self.candidates.w[:, :proxies])
        return BridgeFeatures(dose_kernel, proxy_kernel, *landmarks, linear)

    def product_landmarks(
        self, dose_kernel: KernelFunction, proxy_kernel: KernelFunction, proxies: Array
    ) -> tuple[Array, Array, Array, Array]:
        """For a product of kernels in the dose, the context and `proxies`: its landmarks in each, and whitener."""
        dose, context = self.candidates.dose, self.candidates.context
        kernel = Product(dose_kernel, Product(CONTEXT_KERNEL, proxy_kernel, context.shape[1]), dose.shape[1])
        nystrom = self.nystrom(kernel, np.hstack([dose, context, proxies]))
        doses, contexts, rest = np.split(nystrom.landmarks, np.cumsum([dose.shape[1], context.shape[1]]), axis=1)
        return doses, contexts, rest, nystrom.whitener

    @property
    def _arm_rows(self) -> slice:
        """The treatment columns that multiply a linear proxy term: each arm has a slope, and a dose just one."""
        return slice(None if self.inputs.has_arms else 1)

    def _prior(self, proxies: int) -> Array:
        """The table for `LinearTerms.of`, filled in for the covariates."""
        points = self.candidates
        terms, varying = points.terms.shape[1], points.varying.shape[1]
        prior = np.zeros((points.treatment.shape[1], terms + varying + proxies))
        prior[0, :terms] = prior[1:, terms : terms + varying] = np.inf
        if self.inputs.has_arms or self.settings.linear_dose:
            prior[1:, 0] = np.inf
        return prior


def _landmarks_needed(n: float, points: Points) -> int:
    coordinates = sum(part.shape[1] for part in (points.dose, points.w, points.context))
    usual = np.clip(LANDMARK_GROWTH * math.sqrt(n), FEWEST_LANDMARKS, MOST_LANDMARKS)
    return int(usual * np.clip(coordinates / USUAL_COORDINATES, 1, 2))


def _check_size(rows: Rows) -> None:
    layout = rows.layout
    for role, limit in MAX_COLUMNS.items():
        if layout.width(role) > limit:
            raise DataError(f"{role} make {layout.width(role):,} columns, and a kernel bridge takes {limit}.")
    if rows.n < FEWEST_ROWS:
        raise DataError(
            f"{rows.n:.0f} complete rows are too few for a kernel bridge, which needs {FEWEST_ROWS}. Use method='2sls'."
        )
    treatment = layout.variable("treatment")
    if treatment.levels and min(treatment.counts) < FEWEST_ARM_ROWS:
        level = treatment.levels[int(np.argmin(treatment.counts))]
        raise DataError(
            f"Only {min(treatment.counts):.0f} rows have {treatment.name}={level_text(level)}, and a kernel bridge "
            f"needs {FEWEST_ARM_ROWS} in each arm. Merge levels, or use method='2sls'."
        )
