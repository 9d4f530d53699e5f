"""What is fixed before a bridge is fitted: the inputs, the candidates for landmarks, and the linear terms."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from ....data import Block, Rows
from ....features.nystrom import TOLERANCE, Gaussian, KernelFunction, Nystrom, Product, random_pivots, thinned
from ....numerics.arrays import Array
from .features import BridgeFeatures, InstrumentFeatures, LinearTerms
from .inputs import KernelInputs, Points, stretch
from .safeguards import LinearProxies

# Scales, knots and covariates' terms are fixed on this many rows.
SAMPLE_ROWS = 20_000
# Landmarks are drawn from at least the first number of rows, and from the second for each landmark.
FEWEST_CANDIDATES, CANDIDATES_A_LANDMARK = 1000, 6
# Unless it is set, the limit on landmarks is √n times the first number, kept between the other two.
LANDMARK_GROWTH, FEWEST_LANDMARKS, MOST_LANDMARKS = 0.8, 100, 180
# That is enough for a bridge of this many coordinates; for more it grows in proportion, up to twofold.
USUAL_COORDINATES = 3
# A kernel without the dose has fewer dimensions to fill, and takes this share of the limit.
WITHOUT_DOSE = 0.45


@dataclass(frozen=True)
class Lengths:
    """Length scales in standard deviations."""

    dose: float
    proxy: float


class KernelSettings(Protocol):
    @property
    def landmarks(self) -> int | None: ...
    @property
    def length_scale(self) -> float: ...
    @property
    def linear_dose(self) -> bool: ...


@dataclass(frozen=True)
class KernelDesign:
    """The rows and a sample of them, in some coordinates.

    Attributes:
        safeguards: The names of those that are on.
        resolution: The factor that the data put on the dose's length scales.
        weakest: The least share of a direction of W that Z explains at a fixed treatment.
    """

    rows: Rows
    settings: KernelSettings
    safeguards: Collection[str]
    sample: Block
    inputs: KernelInputs
    resolution: float = 1.0
    weakest: float = 1.0
    _instruments: dict[Lengths, InstrumentFeatures] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def sample_points(self) -> Points:
        return self.inputs(self.sample)

    @property
    def candidates(self) -> Points:
        """Rows that may become landmarks."""
        return self._thinned[0]

    @property
    def tolerance(self) -> float:
        """The share of a kernel's variance that its features may leave: none, if a landmark is asked for each row."""
        return 0.0 if (self.settings.landmarks or 0) >= min(self.rows.n, self.rows.stored_rows) else TOLERANCE

    def scaled(self, usual: Lengths, proxies: Array) -> Lengths:
        factor = self.settings.length_scale
        return Lengths(usual.dose * factor * self.resolution, usual.proxy * factor * stretch(proxies.shape[1]))

    def nystrom(self, kernel: KernelFunction, coordinates: Array, share: float = 1.0) -> Nystrom:
        """Up to `share` of the limit on landmarks."""
        (_, weight, most), tolerance = self._thinned, self.tolerance
        most = math.ceil(share * most) if tolerance else most
        # The candidates keep their order: ranked by a fitted coordinate, rounding error could change the choice.
        return Nystrom(
            kernel, coordinates[random_pivots(kernel, coordinates, most, self.rows.layout.seed, weight, tolerance)]
        )

    def instruments(self, usual: Lengths) -> InstrumentFeatures:
        """A Gaussian kernel in (A, Z, X), and the lines that match the bridge's. The estimators share them."""
        if usual not in self._instruments:
            points, lengths = self.candidates, self.scaled(usual, self.candidates.z)
            widths = [part.shape[1] for part in (points.dose, points.z, points.context)]
            kernel = Gaussian(np.repeat([lengths.dose, lengths.proxy, 1.0], widths))
            nystrom = self.nystrom(kernel, InstrumentFeatures.coordinates(points))
            self._instruments[usual] = InstrumentFeatures(nystrom, self.linear_terms(widths[1], every_treatment=True))
        return self._instruments[usual]

    def linear_terms(self, proxies: int, every_treatment: bool = False) -> LinearTerms:
        """The covariates' terms, and lines in the treatment and in the first `proxies` columns of a proxy."""
        points, has_lines = self.candidates, LinearProxies.name in self.safeguards
        terms, varying = points.terms.shape[1], points.varying.shape[1]
        wanted = np.zeros(
            (points.treatment.shape[1], terms + varying + points.multipliers.shape[1] + proxies), dtype=bool
        )
        wanted[0, :terms] = has_lines or terms > 1
        wanted[1:, terms : terms + varying] = True
        wanted[1:, 0] = self.settings.linear_dose or (has_lines and (self.inputs.arms or every_treatment))
        # Each arm has slopes of its own, and a dose just one set.
        wanted[: None if self.inputs.arms else 1, terms + varying :] = has_lines
        return LinearTerms(*np.nonzero(wanted))

    def bridge_features(
        self, dose_kernel: KernelFunction, linear: LinearTerms, proxy_length: float | None = None
    ) -> BridgeFeatures:
        """For a kernel in the dose, times a Gaussian one in the context and, given its length, in W."""
        points = self.candidates
        lengths = [1.0] * points.context.shape[1] + ([proxy_length] * points.w.shape[1] if proxy_length else [])
        others, split = np.hstack([points.context, points.w])[:, : len(lengths)], points.dose.shape[1]
        other_kernel = Gaussian(np.array(lengths))
        nystrom = self.nystrom(Product(dose_kernel, other_kernel, split), np.hstack([points.dose, others]))
        doses, others = np.split(nystrom.landmarks, [split], axis=1)
        return BridgeFeatures(dose_kernel, other_kernel, doses, others, nystrom.whitener, linear)

    @cached_property
    def _thinned(self) -> tuple[Points, Array, int]:
        """The candidates, their weights, and the limit on landmarks."""
        points = self.sample_points
        coordinates = sum(part.shape[1] for part in (points.dose, points.w, points.context))
        usual = np.clip(LANDMARK_GROWTH * math.sqrt(self.rows.n), FEWEST_LANDMARKS, MOST_LANDMARKS)
        most = self.settings.landmarks or int(usual * np.clip(coordinates / USUAL_COORDINATES, 1, 2))
        every = np.hstack([points.dose, points.w, points.z, points.context])
        chosen, weight = thinned(every, self.sample.weight, max(FEWEST_CANDIDATES, CANDIDATES_A_LANDMARK * most))
        return points.take(chosen), weight, most
