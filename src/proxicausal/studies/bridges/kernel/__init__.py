"""Kernel bridges: dose-response curves by PMMR and KPV, and the cross-fitted effect of treatment arms."""

from .methods import KPV, PMMR, Kernel
