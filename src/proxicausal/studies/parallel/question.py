"""What a parallel-outcome study is asked, and what its methods have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ...data import Layout, Rows, Variable, level_text
from ...data.prepare import MIN_ROWS
from ...errors import DataError
from ...results import Result
from ...results.estimand import Contrast, dose_pair
from ...results.wording import in_words, plural
from ...safeguards import SafeguardNames
from ..calls import Method
from .outcomes import OutcomeNames

CRUDE_LABEL = "Crude"
# A number with no more values than this is a set of codes: no linear model with additive errors makes one.
MOST_CODES = 3


@dataclass(frozen=True)
class ParallelQuestion:
    """The keywords of `parallel_outcomes` that say what is wanted. Pairs are positions among the outcomes."""

    outcomes: OutcomeNames
    dependent_pairs: Sequence[tuple[int, int]]
    contrast: Contrast | None
    scale: str
    n_confounders: int | None
    hidden_levels: int | None
    alpha: float
    seed: int
    safeguards: SafeguardNames

    def dose_step(self) -> tuple[float, str]:
        """The change in a continuous treatment that the effects are for, and its name."""
        if self.contrast is None:
            return 1.0, "per unit"
        reference, compared = dose_pair(self.contrast)
        return compared - reference, f"{level_text(compared)} vs {level_text(reference)}"


@dataclass(frozen=True)
class ParallelMethod(Method):
    """A method of `parallel_outcomes`.

    Attributes:
        pairwise_checks: Whether the outcomes are few enough for the usual search for copies.
        takes_holes: Whether a missing outcome leaves the rest of its row in use.
    """

    namespace = "pc.parallel"
    pairwise_checks: ClassVar[bool] = True
    takes_holes: ClassVar[bool] = False
    least_rows: ClassVar[int] = MIN_ROWS

    def check_count(self, outcomes: int) -> None:
        """Refuse too few or too many outcomes, before any are read."""
        raise NotImplementedError

    def fit(self, rows: Rows, question: ParallelQuestion) -> Result:
        raise NotImplementedError


def outcome_variables(layout: Layout) -> list[Variable]:
    return [layout.variables[name] for name in layout.names("outcomes")]


def is_categorical(variable: Variable) -> bool:
    return bool(variable.levels) or 1 < len(variable.values) <= MOST_CODES or variable.two_valued


def needs_continuous(variable: Variable, method: str) -> DataError:
    count = len(variable.levels or variable.values) or 2
    return DataError(
        f"Outcome {variable.name!r} is categorical, with {plural(count, 'value')}, and method={method!r} "
        "needs continuous outcomes. Use method='discrete' for three or more categorical outcomes, or leave it out."
    )


def shared_assumptions(layout: Layout, exception: str = "") -> tuple[str, ...]:
    """What every method assumes, in the user's own names."""
    treatment, outcomes = layout.variable("treatment").name, in_words(layout.names("outcomes"), most=4)
    return (
        f"The covariates and the hidden confounder account for all confounding of {treatment} and the outcomes.",
        f"The outcomes ({outcomes}) do not affect each other, and are linked only through {treatment}, the "
        f"covariates and the confounder{exception}.",
    )
