"""Proximal studies: a treatment proxy and an outcome proxy stand in for the hidden confounder.

The settings classes of `proximal`'s methods are found here, as in `pc.bridges.PMMR(landmarks=300)`.
"""

from ...lazy import exports
from ..calls import Methods

METHODS = Methods(
    __name__,
    {
        "g-formula": ".linear:GFormula",
        "2sls": ".linear:TwoStageLeastSquares",
        "learned": ".learned:Learned",
        "discrete": ".discrete:Discrete",
        "kernel": ".kernel:Kernel",
        "pmmr": ".kernel:PMMR",
        "kpv": ".kernel:KPV",
        "ipw": ".weighting:InverseWeighting",
        "doubly-robust": ".weighting:DoublyRobust",
        "log-linear": ".regression:LogLinear",
        "logistic": ".regression:Logistic",
        "test-negative": ".vaccines:TestNegative",
        "survival": ".survival:Survival",
        "additive-hazards": ".hazards:AdditiveHazards",
    },
    implied={"event": "survival", "effect_modifiers": "learned"},
)

__getattr__ = exports(__name__, METHODS.exported)
