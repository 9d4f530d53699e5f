"""Effect restoration: adjustment for a confounder that is seen through one proxy with known errors."""

from .api import restore_effect
