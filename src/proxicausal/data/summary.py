"""What a result says of its rows and columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class SampleSummary:
    """Which rows were used, and what was done to the columns."""

    n_rows: int
    n_dropped: int = 0
    missing: Mapping[str, int] = field(default_factory=dict)
    n_clusters: int | None = None
    notes: tuple[str, ...] = ()

    def noting(self, *notes: str) -> "SampleSummary":
        return replace(self, notes=self.notes + notes)
