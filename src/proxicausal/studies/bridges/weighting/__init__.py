"""Methods with a treatment bridge: proximal inverse weighting, and its doubly robust form."""

from .methods import DoublyRobust, InverseWeighting
from .result import WeightingResult
