"""What every public function does around its work: check the question, pick the method, record the call."""

import dataclasses
import functools
import gc
import inspect
import numbers
import os
import re
from collections.abc import Callable, Collection, Iterator, KeysView, Mapping, Sequence
from typing import Any, ClassVar, ParamSpec, TypeVar

import numpy as np

from ..data import ROW_ORDER, TableKeywords, listing
from ..errors import DataError, NotIdentifiedError
from ..lazy import load
from ..results import Call, Result
from ..results.call import files_among
from ..safeguards import Safeguard, SafeguardNames, Safeguards
from ..safeguards.row_order import RowOrder
from ..threads import blas_threads

P = ParamSpec("P")
R = TypeVar("R")

# Keywords that mean the same in every function, and so are checked once.
CHOICES = {
    "estimand": ("ate", "att"),
    "scale": ("difference", "ratio", "odds-ratio"),
    "effect": ("total", "direct"),
    "dropout": ("observed", "hidden", "drop"),
}
SMALLEST_WHOLE = {"n_confounders": 1, "hidden_levels": 2, "seed": 0}
LISTED = list | Iterator | KeysView


@dataclasses.dataclass(frozen=True)
class Method:
    """A way to answer a study's question. Subclasses are frozen, and their fields are its settings."""

    name: ClassVar[str]
    namespace: ClassVar[str]  # where users find the class, such as "pc.bridges"
    honours: ClassVar[Collection[str]] = ()
    safeguards: ClassVar[Sequence[Safeguard[Any]]] = ()

    def guards(self, wanted: SafeguardNames) -> Safeguards:
        """This method's safeguards, with the `wanted` ones on."""
        return Safeguards.of(self.safeguards, wanted)


@dataclasses.dataclass(frozen=True)
class Methods:
    """A study's table of methods, from name to `".module:Class"`. The first is the default.

    Attributes:
        implied: The default where one of these keywords is given.
    """

    package: str
    addresses: Mapping[str, str]
    implied: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def default(self, **keywords: object) -> str:
        implied = [name for keyword, name in self.implied.items() if keywords.get(keyword) is not None]
        return [*implied, *self.addresses][0]

    def settings_class(self, name: str) -> Any:
        if name not in self.addresses:
            raise DataError(f"There is no method {name!r} here; choose from {', '.join(map(repr, self.addresses))}.")
        return load(self.addresses[name], self.package)

    @property
    def exported(self) -> dict[str, str]:
        """The addresses by the names of their classes, for the package to export."""
        return {address.partition(":")[2]: address for address in self.addresses.values()}

    def refuse_for(self, method: Method, **keywords: object) -> None:
        """Refuse any of `keywords` that is not `None` and that the method cannot honour, and name those that can."""
        given = {keyword: value for keyword, value in keywords.items() if value is not None}
        for keyword, value in given.items():
            if keyword not in method.honours:
                able = [name for name in self.addresses if given.keys() <= set(self.settings_class(name).honours)]
                raise DataError(
                    f"The method {method.name!r} cannot honour {keyword}={value!r}. Leave it out"
                    + (f", or change method to {' or '.join(map(repr, able))}." if able else ".")
                )

    def choose(self, method: "str | Method") -> Any:
        """The settings object that `method` is, or that its name is short for."""
        if isinstance(method, str):
            return self.settings_class(method)()
        if not isinstance(method, Method) or not isinstance(method, self.settings_class(method.name)):
            raise DataError(f"method must be one of {listing(list(self.addresses))} or its settings, not {method!r}.")
        return method


def with_table_keywords(function: Callable[P, R]) -> Callable[P, R]:
    """Spell out `**table` in a function's signature and docstring, for `help` and the command line."""
    signature = inspect.signature(function)
    # A keyword that the function spells out has its own meaning there.
    hints = {name: hint for name, hint in TableKeywords.__annotations__.items() if name not in signature.parameters}
    own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
    keyword_only = inspect.Parameter.KEYWORD_ONLY
    shared = [inspect.Parameter(name, keyword_only, default=None, annotation=hint) for name, hint in hints.items()]
    function.__signature__ = signature.replace(parameters=own + shared)  # type: ignore[attr-defined]
    function.__annotations__ |= hints
    described = (inspect.getdoc(TableKeywords) or "").partition("Args:\n")[2]
    described = "\n".join(line for line in described.splitlines() if line.partition(":")[0].strip() in hints)
    function.__doc__ = re.sub(r" *\*\*table: .*", lambda _: described, inspect.getdoc(function) or "")
    return function


def study(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a public function: its common keywords are checked, and its result remembers the call."""
    signature = inspect.signature(with_table_keywords(function))

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        # The result keeps these, so it needs lists of its own: not a generator, a view or the caller's list.
        kwargs.update(
            {
                key: list(value)
                for key, value in kwargs.items()
                if key not in ("data", "table") and isinstance(value, LISTED)
            }
        )
        arguments = signature.bind(*args, **kwargs).arguments
        for keyword, value in arguments.items():
            if value is not None or signature.parameters[keyword].default is not None:
                _check_keyword(keyword, value)
        try:
            with blas_threads():
                result = function(*args, **kwargs)
            gc.collect(1)  # a fit and its larger models refer to each other, and would keep the encoded rows alive
        except np.linalg.LinAlgError as error:
            raise NotIdentifiedError(
                f"The equations are singular on these data ({error}). Some columns are nearly copies of "
                "others, or some group has too few rows; simplify the model."
            ) from error
        if not isinstance(result, Result):
            return result
        data = arguments.pop("table" if "table" in arguments else "data", None)
        source = os.fspath(data) if isinstance(data, str | os.PathLike) else None
        call = Call(function.__name__, dict(arguments), source, inputs=files_among(data))
        guarded = RowOrder.name in result.record.safeguards or "safeguards" not in signature.parameters
        in_series: Any = kwargs | {"time": ROW_ORDER}
        as_series: Any = functools.partial(run, *args, **in_series) if guarded else None
        return RowOrder().review(dataclasses.replace(result, call=call), as_series)  # type: ignore[return-value]

    return run


def _check_keyword(keyword: str, value: Any) -> None:
    if keyword == "alpha" and not (isinstance(value, numbers.Real) and 1e-12 <= float(value) <= 0.5):
        raise DataError(f"alpha is {value!r}; it must be above 0 and at most 0.5, such as 0.05 for 95% intervals.")
    if keyword in CHOICES and value not in CHOICES[keyword]:
        raise DataError(f"{keyword} is {value!r}; choose from {listing(CHOICES[keyword])}.")
    if keyword in SMALLEST_WHOLE:
        require_whole(keyword, value, SMALLEST_WHOLE[keyword])


def require_whole(keyword: str, value: Any, smallest: int, largest: float = np.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not smallest <= int(value) <= largest:
        limits = f"at least {smallest}" if largest == np.inf else f"from {smallest} to {largest:,}"
        raise DataError(f"{keyword} is {value!r}; it must be a whole number, {limits}.")
