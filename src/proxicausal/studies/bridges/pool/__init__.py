"""One treatment, and a pool of candidate proxies of which some may be invalid."""

from .api import proximal_pool
