"""What a safeguard is, and what it may do."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, TypeAlias

import numpy as np

from ..errors import DataError, NotIdentifiedError
from ..results import Diagnostic
from .answer import Answer, Correction, F

# What a model raises when these data cannot support it.
UNFITTABLE = (DataError, NotIdentifiedError, np.linalg.LinAlgError)


@dataclass(frozen=True)
class Refit(Generic[F]):
    """Answer with another model. A rule that is built into the fit hands back the same fit, to be recorded."""

    fit: F
    trigger: str


@dataclass(frozen=True)
class Correct:
    """Change how every fit's estimates become sets."""

    correction: Correction

    def __call__(self, answer: Answer[F]) -> Answer[F]:
        return replace(answer, corrections=(*answer.corrections, self.correction))


@dataclass(frozen=True)
class Union:
    """Widen every set to hold those of other fits, or to the whole line if one cannot be fitted."""

    fits: Callable[[], Iterable[Any]]

    def __call__(self, answer: Answer[F]) -> Answer[F]:
        try:
            rivals = tuple(self.fits())
            for rival in rivals:
                rival.main(answer.of_other(rival))
        except UNFITTABLE:
            return Unbounded()(answer)
        return replace(answer, rivals=answer.rivals + rivals)


@dataclass(frozen=True)
class Unbounded:
    """Make every set the whole line, or only those of some subgroups."""

    groups: tuple[str, ...] = ()

    def __call__(self, answer: Answer[F]) -> Answer[F]:
        if self.groups:
            return replace(answer, record=replace(answer.record, unbounded_groups=self.groups))
        return replace(answer, bounded=False)


@dataclass(frozen=True)
class Refuse:
    """Give no answer."""

    reason: str

    def __call__(self, answer: Answer[F]) -> Answer[F]:
        raise NotIdentifiedError(self.reason)


Action: TypeAlias = Correct | Union | Unbounded | Refuse


@dataclass(frozen=True)
class Finding:
    """What a safeguard saw, and what it would do about it.

    Attributes:
        diagnostic: Reported whether the safeguard is on or off, so its verdict claims no action.
        trigger: The evidence for the action in a few words, for the record.
        remedy: A sentence that is added to the verdict if the action is taken.
    """

    diagnostic: Diagnostic | None = None
    action: Action | None = None
    trigger: str = ""
    remedy: str = ""


@dataclass(frozen=True)
class Safeguard(Generic[F]):
    """A rule that can change an answer. Its docstring says what it does, and why.

    Attributes:
        name: As `safeguards=` takes it.
        source: A citation, or the simulation that calibrated it.
        companions: Those that follow it in every method that offers it.
    """

    name: ClassVar[str]
    source: ClassVar[str]
    companions: ClassVar[tuple["Safeguard[Any]", ...]] = ()

    def is_unavoidable(self, fit: F) -> bool:
        """Whether it must act although it is off, since the stated estimator cannot take these data."""
        return False

    def choose(self, fit: F) -> Refit[F] | None:
        """A better model, if the data show one. Every safeguard chooses before any checks."""
        return None

    def check(self, answer: Answer[F]) -> Finding | None:
        """Judge the model that was chosen."""
        return None
