"""Instrumental variables, for a confounded treatment that may also be mismeasured.

The settings classes of `instrumental`'s methods are found here, as in `pc.instruments.Kernel(landmarks=200)`.
"""

from ...lazy import exports
from ..calls import Methods

METHODS = Methods(__name__, {"kernel": ".kernel:Kernel", "2sls": ".two_sls:TwoStageLeastSquares"}, {"absorb": "2sls"})

__getattr__ = exports(
    __name__,
    {"instrumental": ".api:instrumental", "InstrumentedCurve": ".result:InstrumentedCurve", **METHODS.exported},
)
