"""Finding proxies among many treatments.

The settings classes of `select_proxies`'s methods are found here, as in `pc.selection.GIN(level=0.05)`.
"""

from .api import METHODS, select_proxies
from .conditions import gin_test, rank_test
from .methods import GIN, Auto, FindNC, Naive, Rank, StructureFirst
from .result import Selection

__all__ = [
    "GIN",
    "METHODS",
    "Auto",
    "FindNC",
    "Naive",
    "Rank",
    "Selection",
    "StructureFirst",
    "gin_test",
    "rank_test",
    "select_proxies",
]
