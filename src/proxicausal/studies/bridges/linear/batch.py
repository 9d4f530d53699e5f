"""Linear models on nested designs, whose variances come from one pass."""

from contextlib import suppress
from dataclasses import dataclass

from ....data import Rows
from ....equations.iv import IVInference, LinearIV
from ....errors import DataError
from ....results.estimand import Means
from ..factors import SIDES
from .averages import Averages
from .design import Design


@dataclass(frozen=True, eq=False)
class Entry:
    """A solved model, and its small-sample factor."""

    model: LinearIV
    design: Design
    inflation: float


class Batch:
    """Solving a model costs no pass. The first call for inference serves every model that is waiting."""

    def __init__(self, rows: Rows, averages: Averages) -> None:
        self._first = self._largest = rows, averages
        self._waiting: list[Entry] = []
        self._done: dict[Entry, IVInference] = {}
        design = averages.design
        self._crude = Entry(design.regression(), design, design.inflation(rows, 0, spare=0))
        self.unaided = self._crude
        self._adjusted = None
        with suppress(DataError):  # too few rows for every proxy
            inflation = design.inflation(rows, design.layout.width(*SIDES), spare=0)
            self._adjusted = self.add(design.regression(*SIDES), design, inflation)

    def grow(self, rows: Rows, averages: Averages) -> None:
        """Make passes with a design that adds columns to the ends of the roles."""
        self._largest = rows, averages

    def compare_with(self, design: Design) -> None:
        """Judge what the proxies change against least squares on this design's covariates."""
        self._waiting.append(self.unaided)
        self.unaided = Entry(design.regression(), design, self._crude.inflation)

    def add(self, model: LinearIV, design: Design, inflation: float) -> Entry:
        self._waiting.append(Entry(model, design, inflation))
        return self._waiting[-1]

    def inference(self, entry: Entry) -> IVInference:
        """The model's averages, and their change from the `unaided` ones."""
        if entry not in self._done:
            (rows, averages), entries = self._largest, [*self._waiting, self.unaided]
            models = [each.model.among(*averages.design.places_of(each.design)) for each in entries]
            found = averages.iv_inference(rows, models, [each.inflation for each in entries])
            self._done.update(zip(entries, found, strict=True))
            self._waiting.clear()
        return self._done[entry]

    def comparators(self, guarded: bool) -> tuple[Means | None, ...]:
        """Without the proxies, and with them as ordinary covariates. If `guarded`, their sets allow for few units."""
        rows, averages = self._first
        leverage = averages.leverage(rows, self._crude.model) if guarded else None

        def means(entry: Entry) -> Means:
            found = self.inference(entry).estimates
            return averages.means(leverage.widen(found) if leverage else found if guarded else found.plain())

        return tuple(None if entry is None else means(entry) for entry in (self._crude, self._adjusted))
