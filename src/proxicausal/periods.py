"""The roles of one period of a longitudinal study, which studies and simulators both use."""

from collections.abc import Sequence
from dataclasses import dataclass

# Every treatment history has intercepts of its own, so few rows follow any regime that is longer.
MAX_PERIODS = 16


@dataclass(frozen=True, kw_only=True)
class Period:
    """The columns of one period. A later period may use earlier ones' columns, which need not be named again.

    Attributes:
        treatment: The period's treatment, with two values.
        treatment_proxies: Signs of the confounder so far that affect neither the outcome nor later proxies.
        outcome_proxies: Signs of the confounder so far that this and later treatments do not affect.
        covariates: Confounders measured before this treatment; earlier treatments may have changed them.
        death: 1 for death in this period, after its treatment and before the next.
    """

    treatment: str
    treatment_proxies: str | Sequence[str] = ()
    outcome_proxies: str | Sequence[str] = ()
    covariates: str | Sequence[str] = ()
    death: str | None = None
