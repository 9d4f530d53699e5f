"""The call that gave a result, kept so that a report can show how to repeat it."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Call:
    """A function and its keywords.

    Attributes:
        source: The file, if the data were one.
        then: What was done with the fit afterwards: a function's name, or a call such as "fit.policy()".
        inputs: The files and folders that were read, which no output may replace.
    """

    function: str
    arguments: Mapping[str, Any]
    source: str | None = None
    then: str | None = None
    inputs: tuple[Path, ...] = ()

    def code(self) -> str:
        """Python that repeats the call, with a table in memory standing as `data`."""
        data = "data" if self.source is None else repr(self.source)
        keywords = "".join(f"    {keyword}={_literal(value)},\n" for keyword, value in self.arguments.items())
        fit = f"fit = pc.{self.function}(\n    {data},\n{keywords})"
        if self.then is None:
            return fit
        return f"{fit}\npc.{self.then}(fit, {data})" if self.then.isidentifier() else f"{fit}\n{self.then}"


def files_among(*arguments: Any) -> tuple[Path, ...]:
    """Those that name a file or a folder, in full, so that a change of working folder does not lose them."""
    paths = [os.path.expanduser(each) for each in arguments if isinstance(each, str | os.PathLike)]
    return tuple(Path(path).resolve() for path in paths if os.path.exists(path))


def _literal(value: Any) -> str:
    if dataclasses.is_dataclass(value):
        settings = ", ".join(
            f"{field.name}={_literal(getattr(value, field.name))}" for field in dataclasses.fields(value)
        )
        return f"{getattr(value, 'namespace', 'pc')}.{type(value).__name__}({settings})"
    if isinstance(value, np.ndarray | np.generic | pd.Index | pd.Series):
        return repr(value.tolist())
    if isinstance(value, pd.DataFrame):
        return f"pd.DataFrame({value.to_dict()!r})"
    if isinstance(value, Iterable) and not isinstance(value, str | Mapping | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return repr(value)
