"""Results as strict JSON."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..results import Result

SCHEMA_VERSION = 1
# Of the columns behind each summary of many proxies; `proxy_summaries` has them all.
WEIGHTS_LISTED = 20


def contents(result: Result) -> dict[str, Any]:
    found = {
        "title": result.title,
        "method": result.method,
        "headline": result.headline(),
        "alpha": result.alpha,
        "effects": [effect.record() for effect in result.effects],
        "diagnostics": result.diagnostics,
        "safeguards": result.record.safeguards,
        "adjustments": result.adjustments,
        "assumptions": result.assumptions,
        **{name: value for name, value in vars(result.sample).items() if name != "arms"},
        "table_one": None if result.sample.arms is None else result.table_one(),
        "summaries": [
            dataclasses.replace(each, weights=each.weights.groupby(["role", "summary"]).head(WEIGHTS_LISTED))
            for each in result.sample.summaries
        ],
        "details": result.details,
        "tables": result.tables,
    }
    return found if result.dose_response is None else found | {"curve": result.curve()}


def dumps(found: Mapping[str, Any]) -> str:
    return json.dumps(plain({"schema_version": SCHEMA_VERSION, **found}), allow_nan=False, indent=2)


def plain(value: Any) -> Any:
    """`value` in JSON's own types."""
    if isinstance(value, float):
        return None if math.isnan(value) else float(value) if math.isfinite(value) else str(float(value))
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, pd.DataFrame):
        return plain(value.to_dict("records"))
    if dataclasses.is_dataclass(value):
        return plain({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    return None if value is pd.NA else str(value)
