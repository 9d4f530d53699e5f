"""What an instrumental study is asked, and what its methods have in common."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...data import Layout, Level, Rows
from ...inference.estimates import Estimates
from ...results import Effect, Result
from ...results.estimand import Contrast, Estimand
from ...results.wording import in_words
from ..calls import Method

# In the order in which `prepare` checks them, so that their Gram matrix is already there.
ROLES = ("covariates", "treatment", "second_reading", "instruments", "outcome")


@dataclass(frozen=True)
class Question:
    """The keywords of `instrumental` that say what is wanted."""

    contrast: Contrast | None = None
    scale: str = "difference"
    alpha: float = 0.05
    seed: int = 0

    def effects(
        self,
        layout: Layout,
        values: Sequence[Level],
        means: Estimates,
        crude: Estimates,
        pairs: Sequence[tuple[int, int]] = ((0, 1),),
    ) -> tuple[Effect, ...]:
        """The contrasts between some treatment values, and then the mean outcome under each."""
        names = layout.variable("outcome").name, layout.variable("treatment").name
        comparison = Estimand(*names, values, self.alpha, self.scale)
        return (*(comparison.effect(means, crude, pair) for pair in pairs), *comparison.means(means, crude))


@dataclass(frozen=True)
class InstrumentMethod(Method):
    """A method of `instrumental`."""

    namespace = "pc.instruments"

    def fit(self, rows: Rows, question: Question) -> Result:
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
