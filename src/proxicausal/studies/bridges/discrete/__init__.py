"""The nonparametric bridge for categorical proxies, and the tables that its relatives share."""

from .method import Discrete
