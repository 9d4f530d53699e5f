"""Results: their tables, summaries and plots. Nothing here knows how they were fitted."""

from .adjustments import Adjustment, Record
from .call import Call
from .curves import Curve, FittedBridge, LinearCurve
from .effects import Diagnostic, Diagnostics, Effect
from .hypotheses import TestResult
from .result import Axes, Figures, Result
