"""Studies that start from a causal graph: which effects it allows to be found, by which steps and proxies."""

from .api import identify
from .plan import Plan
from .proxies import ProxyCheck, Violation
from .result import PlanResult

__all__ = ["Plan", "PlanResult", "ProxyCheck", "Violation", "identify"]
