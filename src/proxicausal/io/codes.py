"""The values and labels that surveys and registries put where there is no answer."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import DataError
from .names import NAMES_SHOWN

_USUAL_CODE = re.compile(r"-[1-9]|-10{2,}|-999\.25|-?(9+[5-8]?|8+|7+|66+)(\.9+|\.8+)?")
NO_ANSWER = re.compile(
    r"missing|unknown|refus|declined|inapplicable|\b(dk|n/?a|nk|niu|iap)\b|no (answer|response|data|information)|"
    r"(not|n.?t) (know|sure|appl|ask|answer|ascertain|stated|report|record|available|in universe)|prefer not",
    re.IGNORECASE,
)


def is_usual_code(value: float) -> bool:
    """As 9, 98, 777, 999.9, −1 and −99 are."""
    return _USUAL_CODE.fullmatch(str(_as_typed(value))) is not None


def _as_typed(value: Any) -> Any:
    """A number without the noise of single precision."""
    return value if isinstance(value, str) else int(value) if value % 1 == 0 else float(f"{value:.6g}")


def code_error(finding: str, name: str, counts: Mapping[Any, float], codes: Sequence[Any] = ()) -> DataError:
    """Show the rows of each value in `counts`, and how to declare the `codes`, which are those values by default."""
    table = ", ".join(
        f"{_as_typed(value)}: {count:,.0f} row{'s' * (round(count) != 1)}"
        for value, count in list(counts.items())[:NAMES_SHOWN]
    )
    declared = dict.fromkeys(map(_as_typed, codes or counts), "missing")
    option = ",".join(f"{name}:{code}=missing" for code in declared)
    return DataError(
        f"{finding} ({table}). If that means missing, set codes={ {name: declared} }, or --codes {option!r}. "
        "If it is a value like the others, put 'real' for 'missing'."
    )
