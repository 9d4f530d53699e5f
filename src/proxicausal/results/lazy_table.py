"""A result's table that is built only when it is read."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True, eq=False)
class LazyTable(Mapping[str, pd.DataFrame]):
    """One table by its title, for those that take a fifth as long as the whole fit. `build` must pickle."""

    title: str
    build: Callable[[], pd.DataFrame]

    def __iter__(self) -> Iterator[str]:
        yield self.title

    def __len__(self) -> int:
        return 1

    def __getitem__(self, title: str) -> pd.DataFrame:
        if title != self.title:
            raise KeyError(title)
        return self.build()
