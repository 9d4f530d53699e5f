"""What a result says of its rows and columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

import pandas as pd

if TYPE_CHECKING:
    from .arms import Arms


@dataclass(frozen=True)
class ReadAs:
    """How a column was read, and for a category its count of levels."""

    kind: Literal["number", "date", "category"]
    levels: int | None = None


@dataclass(frozen=True)
class ProxySummaries:
    """The summaries that stand for many proxies.

    Attributes:
        change: How many columns became how many summaries, in words.
        shared: The directions in which the two kinds of proxy clearly vary together, in held-out rows.
        correlation, p_value: Those of the first.
        crowded: They share more strong directions than were kept.
        weights: Each column's part in each summary, the largest first.
    """

    change: str
    shared: int
    correlation: float
    p_value: float
    crowded: bool
    weights: pd.DataFrame = field(compare=False, repr=False)


@dataclass(frozen=True)
class RowOrderEvidence:
    """The correlation of scores between neighbouring stretches of `length` rows, and its z statistic."""

    length: int
    correlation: float
    statistic: float


@dataclass(frozen=True)
class SampleSummary:
    """Which rows were used, and what was done to the columns.

    Attributes:
        n_no_person_time: The rows, among those dropped, that had no person-time and no events.
        holes: The missing cells, among the rows used, of each column that may have them.
        imputations: How many imputed tables are pooled, if any.
        imputed: How many cells were imputed in each column, where that is known.
        labels: What the file calls each column in words, where it does.
        arms: What describes each treatment arm, if there is a treatment.
    """

    n_rows: int
    n_dropped: int = 0
    missing: Mapping[str, int] = field(default_factory=dict)
    n_clusters: int | None = None
    notes: tuple[str, ...] = ()
    read_as: Mapping[str, ReadAs] = field(default_factory=dict)
    n_no_person_time: int = 0
    holes: Mapping[str, int] = field(default_factory=dict)
    imputations: int | None = None
    imputed: Mapping[str, int | None] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    arms: "Arms | None" = field(default=None, repr=False, compare=False)
    summaries: tuple[ProxySummaries, ...] = ()
    row_order: RowOrderEvidence | None = None

    def noting(self, *notes: str) -> "SampleSummary":
        return replace(self, notes=self.notes + notes)
