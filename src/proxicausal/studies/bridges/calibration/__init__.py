"""Empirical calibration: controls with known effects show how far an analysis errs."""

from .api import calibrate
