"""The bias of a penalised fit, which its sandwich leaves out."""

from dataclasses import dataclass
from typing import Protocol, Self

from .answer import Fit
from .rules import Refit, Safeguard


class HasPenalty(Fit, Protocol):
    @property
    def tuned(self) -> bool:
        """Whether it has a fitted prior, from which the bias follows."""

    def with_smoothing_bias(self) -> Self: ...


@dataclass(frozen=True)
class SmoothingBias(Safeguard[HasPenalty]):
    """Add the posterior variance of the penalty's bias, since the data cannot show every bend."""

    name = "smoothing-bias"
    source = "Wahba (1983); Nychka (1988)"

    def choose(self, fit: HasPenalty) -> Refit[HasPenalty] | None:
        return Refit(fit.with_smoothing_bias(), "the curve is penalised") if fit.tuned else None
