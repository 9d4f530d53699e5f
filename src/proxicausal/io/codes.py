"""The values and labels that surveys and registries put where there is no answer."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import DataError
from .names import NAMES_SHOWN

# Runs of one digit, the values just below a run of nines, and the ends of 16-bit integers.
_USUAL_CODE = re.compile(
    r"-[1-9]|-10{2,}|-9\d|-999\.25|-3276[78]|32767|65535|-?(9+[5-8]?|99+\d|8+|7+|66+|555+)(\.9+|\.8+)?"
)
# A code that was stored in 32 bits is off by at most this share.
SINGLE_PRECISION = 2**-24
NO_ANSWER = re.compile(
    r"missing|unknown|unsure|refus(ed|al)|declined|inapplicable|undisclosed|non.?response|prefer not|"
    r"\b(dk|n/?a|nk|niu|iap|skip(ped)?)\b|no (answer|response|reply|data|information)|^refuse$|(not|n.?t) "
    r"(know|sure|say|appl|ask|answer|ascertain|stated|specified|disclose|report|record|available|in universe)",
    re.IGNORECASE,
)


def is_usual_code(value: float) -> bool:
    """As 9, 98, 777, 999.9, −1 and −99 are."""
    typed = _as_typed(value)
    return _USUAL_CODE.fullmatch(str(typed)) is not None and math.isclose(typed, value, rel_tol=SINGLE_PRECISION)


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
