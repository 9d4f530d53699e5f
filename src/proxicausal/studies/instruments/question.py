"""What an instrumental study is asked, and what its methods have in common."""

from dataclasses import dataclass

from ...data import Layout, Rows
from ...results import Result
from ...results.estimand import Contrast, Estimand
from ...results.wording import in_words
from ...safeguards import SafeguardNames
from ..calls import Method

# In the order in which `prepare` checks them, so that their Gram matrix is already there.
ROLES = ("covariates", "treatment", "second_reading", "instruments", "outcome")


@dataclass(frozen=True)
class InstrumentQuestion:
    """The keywords of `instrumental` that say what is wanted.

    Attributes:
        by_reading: No instrument was named, and the second reading stands in the role of one.
    """

    contrast: Contrast | None
    scale: str
    alpha: float
    safeguards: SafeguardNames
    by_reading: bool = False

    def estimand_in(self, layout: Layout, usual_contrast: Contrast | None = None) -> Estimand:
        contrast = usual_contrast if self.contrast is None else self.contrast
        return Estimand.of(layout, "ate", (), contrast, self.scale, self.alpha)


@dataclass(frozen=True)
class InstrumentMethod(Method):
    """A method of `instrumental`."""

    namespace = "pc.instruments"

    def fit(self, rows: Rows, question: InstrumentQuestion) -> Result:
        raise NotImplementedError


def instrument_assumptions(layout: Layout) -> tuple[str, ...]:
    """What both methods assume, in the user's own names."""
    outcome, treatment, second, instruments = (
        in_words(layout.names(role)) for role in ("outcome", "treatment", "second_reading", "instruments")
    )
    given = ", given the covariates" if layout.width("covariates") else ""
    readings = (
        f"{treatment} is right on average, whatever the true treatment and the instruments. The error of "
        f"{second} may have a constant offset, but is independent of the true treatment and of the outcome.",
        f"The errors of {treatment} and {second} are unrelated. Correlated reading errors cannot be detected: "
        "they look like variation in the true treatment.",
    )
    return (
        f"Instruments ({instruments}): no effect on {outcome} except through the treatment, and no link to "
        f"the hidden confounder{given}.",
        *(readings if second else ()),
    )


def reading_assumptions(layout: Layout) -> tuple[str, ...]:
    """What is assumed where the second reading is the only instrument."""
    outcome, first, second = (in_words(layout.names(role)) for role in ("outcome", "treatment", "instruments"))
    return (
        f"No confounder is hidden: whatever affects both the true treatment and {outcome} is in the model. Two "
        "readings correct the error of measurement, and no confounding.",
        f"{first} is right on average, whatever the true treatment. The error of {second} is unrelated to that of "
        f"{first} and to {outcome}. Correlated errors cannot be detected, and usually shrink the estimate.",
    )
