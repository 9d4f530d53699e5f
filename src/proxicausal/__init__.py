"""Causal effects when the confounder, or the treatment itself, was never measured."""

from typing import TYPE_CHECKING

from .errors import DataError, NotIdentifiedError
from .lazy import exports

if TYPE_CHECKING:
    from . import datasets as datasets
    from .periods import Period as Period
    from .results import Result as Result
    from .results.comparison import compare as compare
    from .studies import bridges as bridges
    from .studies import graphs as graphs
    from .studies import instruments as instruments
    from .studies import parallel as parallel
    from .studies import selection as selection
    from .studies.bridges.api import proximal as proximal
    from .studies.bridges.calibration import calibrate as calibrate
    from .studies.bridges.distribution import proximal_distribution as proximal_distribution
    from .studies.bridges.longitudinal.api import proximal_longitudinal as proximal_longitudinal
    from .studies.bridges.mediation import proximal_mediation as proximal_mediation
    from .studies.bridges.negative_control import negative_control_test as negative_control_test
    from .studies.bridges.no_effect import no_effect_test as no_effect_test
    from .studies.bridges.pool import proximal_pool as proximal_pool
    from .studies.bridges.restoration import restore_effect as restore_effect
    from .studies.bridges.sensitivity import sensitivity as sensitivity
    from .studies.graphs import identify as identify
    from .studies.instruments.api import instrumental as instrumental
    from .studies.parallel.api import parallel_outcomes as parallel_outcomes
    from .studies.selection import gin_test as gin_test
    from .studies.selection import rank_test as rank_test
    from .studies.selection import select_proxies as select_proxies

__version__ = "0.2.0"

# Each name is imported on first use, so that a call pays only for the method that it runs.
_ADDRESSES = {
    "proximal": ".studies.bridges.api:proximal",
    "proximal_distribution": ".studies.bridges.distribution:proximal_distribution",
    "proximal_longitudinal": ".studies.bridges.longitudinal.api:proximal_longitudinal",
    "proximal_mediation": ".studies.bridges.mediation:proximal_mediation",
    "proximal_pool": ".studies.bridges.pool:proximal_pool",
    "Period": ".periods:Period",
    "restore_effect": ".studies.bridges.restoration:restore_effect",
    "no_effect_test": ".studies.bridges.no_effect:no_effect_test",
    "negative_control_test": ".studies.bridges.negative_control:negative_control_test",
    "calibrate": ".studies.bridges.calibration:calibrate",
    "sensitivity": ".studies.bridges.sensitivity:sensitivity",
    "identify": ".studies.graphs:identify",
    "select_proxies": ".studies.selection:select_proxies",
    "rank_test": ".studies.selection:rank_test",
    "gin_test": ".studies.selection:gin_test",
    "parallel_outcomes": ".studies.parallel:parallel_outcomes",
    "instrumental": ".studies.instruments:instrumental",
    "compare": ".results.comparison:compare",
    "graphs": ".studies.graphs",
    "selection": ".studies.selection",
    "parallel": ".studies.parallel",
    "instruments": ".studies.instruments",
    "Result": ".results:Result",
    "bridges": ".studies.bridges",
    "datasets": ".datasets",
}

__all__ = ["DataError", "NotIdentifiedError"]
__all__ += list(_ADDRESSES)
__getattr__ = exports(__name__, _ADDRESSES)


def __dir__() -> list[str]:
    return __all__
