"""Parallel outcomes: several outcomes share a hidden confounder, and so reveal it without any proxy.

The settings classes of the methods are found here, as in `pc.parallel.Factor(fdr=0.05)`.
"""

from ...lazy import exports
from ..calls import Methods

METHODS = Methods(
    __name__,
    {"linear": ".linear.method:Linear", "discrete": ".discrete.method:Discrete", "factor": ".factor.method:Factor"},
)

__getattr__ = exports(__name__, {"parallel_outcomes": ".api:parallel_outcomes"} | METHODS.exported)
