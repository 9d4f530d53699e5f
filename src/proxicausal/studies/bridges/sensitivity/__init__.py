"""How far a bridge's conclusion depends on its proxies being valid, and on their seeing all confounding."""

from .api import sensitivity
