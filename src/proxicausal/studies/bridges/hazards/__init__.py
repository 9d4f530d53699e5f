"""Times to an event: proximal additive hazards, with adjusted curves and competing risks."""

from .method import AdditiveHazards
from .result import SurvivalResult
