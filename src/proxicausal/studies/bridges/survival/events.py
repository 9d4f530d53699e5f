"""Reading how each row's follow-up ended."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from ....data import Block, Layout, Level, Variable, level_text, listing
from ....errors import DataError
from ....numerics.arrays import Array

# Each cause has a model and curves of its own; a column with more values is not a list of causes.
MAX_CAUSES = 10
# No interval for a hazard means anything on fewer events than this.
MIN_EVENTS = 5
# With fewer rows than this at risk, a single event moves a curve by a tenth.
FEWEST_AT_RISK = 10

_CENSORED = frozenset(["0", "false", "no", "none", "no event", "censor", "censored", "alive", "event-free"])


@dataclass(frozen=True)
class Events:
    """The kinds of event, the main one first, and the code that marks each in a block."""

    column: str
    causes: list[str]
    codes: list[float]

    @classmethod
    def read(cls, layout: Layout, censored: Level | None, cause: Level | None) -> "Events":
        variable = layout.variable("event")
        values = variable.levels or variable.values or ((variable.low,) if variable.low == variable.high else ())
        if not 0 < len(values) <= MAX_CAUSES + 1:
            raise DataError(
                f"The event column {variable.name!r} has more than {MAX_CAUSES + 1} values. It should hold 0 for "
                "censored rows, and a code for each cause."
            )
        kinds = Variable(variable.name, levels=tuple(values))
        ended = _censoring(kinds, censored)
        positions = [i for i in range(len(values)) if i not in ended]
        if not positions:
            raise DataError(f"There are no events: {variable.name!r} marks every row as censored.")
        if cause is not None:
            if kinds.index(cause) in ended:
                raise DataError(f"cause is {cause!r}, but in {variable.name!r} that marks the censored rows.")
            positions.sort(key=lambda i: i != kinds.index(cause))
        codes = positions if variable.levels else [float(values[i]) for i in positions]
        return cls(variable.name, [level_text(values[i]) for i in positions], list(codes))

    def flags(self, block: Block) -> list[Array]:
        """For each cause, 1 where it ended follow-up."""
        found = [1.0 * (block.values("event") == code) for code in self.codes]
        if (count := block.count @ found[0]) < MIN_EVENTS:
            raise DataError(
                f"There are too few events: {count:.0f} rows have {self.column}={self.causes[0]}, and at least "
                f"{MIN_EVENTS} are needed."
            )
        return found


def require_event(method: str, roles: Collection[str]) -> None:
    if "event" not in roles:
        raise DataError(
            f"The method {method!r} needs event, the column that says how follow-up ended: 0 if censored. If every "
            "row had the event, give a column of ones."
        )


def _censoring(kinds: Variable, censored: Level | None) -> list[int]:
    """The positions of the values that mark censored rows."""
    texts = [level_text(value).strip().casefold() for value in kinds.levels]
    if censored is not None and str(censored) != "0":
        return [kinds.index(censored)]
    found = [i for i, text in enumerate(texts) if text in _CENSORED]
    if not found and len(texts) > 1 and censored is None:
        raise DataError(
            f"The event column {kinds.name!r} holds {listing(kinds.levels)}, and none of them plainly means "
            "censored. Code censored rows as 0, or say which value marks them with the method's setting "
            "censored, as in pc.bridges.Survival(censored=1); give 0 if no row is censored."
        )
    return found


def check_times(time: Variable, values: Array) -> None:
    if time.levels:
        raise DataError(f"The follow-up time {time.name!r} must hold numbers, but holds {listing(time.levels)}.")
    if time.low < 0:
        raise DataError(
            f"The follow-up time {time.name!r} is negative in {np.count_nonzero(values < 0):,} rows, as low as "
            f"{time.low:g}. Measure it from the start of follow-up, or leave those cells empty."
        )
