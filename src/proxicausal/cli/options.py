"""A function's signature and docstring as command-line options, so that they are written once."""

import argparse
import dataclasses
import inspect
import json
import re
import sys
import typing
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import NoneType, UnionType
from typing import Any

from ..data import Codes
from ..errors import DataError

# Commas separate items, except inside brackets, as in "bs(age, df=4)", or after a backslash.
_ITEM = re.compile(r"(?:\\,|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|[^,])+")


def add_options(parser: argparse.ArgumentParser, function: Callable[..., Any]) -> None:
    """Positional parameters become arguments, and keywords become options."""
    docstring = inspect.getdoc(function) or ""
    parser.description = docstring.split("\n\n")[0]
    descriptions = dict(re.findall(r"^    (\w+): (.*(?:\n        .*)*)", docstring, re.MULTILINE))
    hints = typing.get_type_hints(function)
    for name, parameter in inspect.signature(function).parameters.items():
        text = " ".join(descriptions.get(name, "").replace("`", "").split()).replace("%", "%%")
        if parameter.kind is not parameter.KEYWORD_ONLY:
            name = "data" if name == "table" else name
            parser.add_argument(
                name, metavar="FILE" if name == "data" else name.upper(), help=_FILES if name == "data" else text
            )
            continue
        required = parameter.default is parameter.empty
        settings = _reading(hints[name])
        if name == "method":
            settings, text = ({"choices": list(_methods(function).addresses), "metavar": "NAME"}, "One of %(choices)s.")
            parser.add_argument(
                "--set", action="append", metavar="NAME=VALUE", help="Change one of the method's settings."
            )
        if name == "codes":
            text = "Declares values missing or real, as in age:-99=missing,age:999=real,income=real."
        if not required and parameter.default is not None:
            text += f" Default: {parameter.default}."
        parser.add_argument(
            f"--{name.replace('_', '-')}", required=required, default=argparse.SUPPRESS, help=text, **settings
        )


_FILES = "A CSV, Parquet, Feather, JSON Lines, Excel, Stata, SPSS, SAS or R file, or a folder of Parquet files."


def arguments_for(function: Callable[..., Any], given: dict[str, Any]) -> dict[str, Any]:
    if "codes" in given:
        given["codes"] = _codes(given["codes"])
    changes = given.pop("set", None)
    if changes:
        name = given.get("method", inspect.signature(function).parameters["method"].default)
        methods = _methods(function)
        given["method"] = _build(methods.settings_class(name or methods.default(**given)), changes)
    return given


def _methods(function: Callable[..., Any]) -> Any:
    """A function that takes `method` keeps its table beside it, as `METHODS`."""
    return sys.modules[function.__module__].METHODS


def _reading(hint: Any) -> dict[str, Any]:
    """How argparse is to read a value of this type."""
    union = typing.get_origin(hint) in (typing.Union, UnionType)
    choices = [each for each in (typing.get_args(hint) if union else [hint]) if each is not NoneType]
    if choices == [bool]:
        return {"action": argparse.BooleanOptionalAction}
    for choice in choices:
        origin, inner = typing.get_origin(choice), typing.get_args(choice)
        if origin is tuple and Ellipsis not in inner:
            return {"type": items, "metavar": "A,B"}
        if origin in (Sequence, tuple) and inner[0] in (str, int, float):
            return {"type": _list_of(inner[0]), "action": "extend", "metavar": "A,B,..."}
        if origin is Sequence and dataclasses.is_dataclass(inner[0]):
            return {"type": partial(_record, inner[0]), "action": "append", "metavar": "'NAME=VALUE; ...'"}
        if origin is Sequence and typing.get_origin(inner[0]) is tuple:
            return {"type": items, "action": "append", "metavar": "A,B"}
        if choice == Codes:
            return {"type": items, "action": "extend", "metavar": "COLUMN:VALUE=MEANING,..."}
        if origin is Mapping:
            return {"type": _mapping, "metavar": "NAME=VALUE,..."}
    if choices[0] in (int, float):
        return {"type": choices[0], "metavar": "NUMBER"}
    return {"metavar": "NAME"} if str in choices else {"type": _value, "metavar": "JSON"}


def items(text: str) -> list[str]:
    return [item.strip().replace("\\,", ",") for item in _ITEM.findall(text) if item.strip()]


def _list_of(kind: type) -> Callable[[str], list[Any]]:
    def comma_separated(text: str) -> list[Any]:
        return [kind(item) for item in items(text)]

    return comma_separated


def _value(text: str) -> Any:
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text


def _assignments(texts: Sequence[str]) -> dict[str, str]:
    pairs = [text.partition("=") for text in texts if text.strip()]
    for name, equals, _ in pairs:
        if not equals:
            raise DataError(f"Expected NAME=VALUE, but got {name!r}.")
    return {name.strip(): value.strip() for name, _, value in pairs}


def _mapping(text: str) -> dict[str, Any]:
    return {name: _value(value) for name, value in _assignments(items(text)).items()}


def _codes(texts: Sequence[str]) -> Codes:
    codes: dict[str, Any] = {}
    for target, meaning in _assignments(texts).items():
        name, colon, value = target.partition(":")
        if name in codes and not (colon and isinstance(codes[name], dict)):
            raise DataError(
                f"--codes declares both the whole of {name!r} and some of its values. Give one or the other."
            )
        codes[name] = codes.get(name, {}) | {value: meaning} if colon else meaning
    return codes


def _record(kind: Any, text: str) -> Any:
    try:
        return _build(kind, text.split(";"))
    except DataError as error:
        raise argparse.ArgumentTypeError(str(error).rstrip(".")) from error


def _build(kind: Any, assignments: Sequence[str]) -> Any:
    """A dataclass from NAME=VALUE texts, each read by its field's type."""
    hints, known = typing.get_type_hints(kind), [field.name for field in dataclasses.fields(kind)]
    values = {}
    for typed, text in _assignments(assignments).items():
        name = typed.replace("-", "_")
        if name not in known:
            raise DataError(f"{kind.__name__} has no setting {typed!r}; it has {', '.join(known) or 'none'}.")
        reading = _reading(hints[name])
        try:
            values[name] = (
                reading.get("type", str)(text) if "metavar" in reading else {"true": True, "false": False}[text.lower()]
            )
        except (ValueError, KeyError) as error:
            raise DataError(f"{typed} cannot be {text!r}.") from error
    try:
        return kind(**values)
    except TypeError as error:
        raise DataError(str(error)) from error
