"""Times to an event, without a model of the hazard: risks, survival curves and restricted means."""

from .method import Survival
