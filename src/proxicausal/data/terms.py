"""Formulaic terms among the covariates, such as `bs(age, df=4)` or `age:sex`."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..errors import DataError
from ..io.names import Header
from ..numerics.arrays import Array
from ..warning_filters import filtered
from .block import Block
from .layout import Variable, level_text

# Knots and scales come from this many rows, which places a quantile to within half a percent.
TERM_SAMPLE_ROWS = 20_000

_SYNTAX = re.compile(r"[(:*`{]")
_AS_CATEGORY = re.compile(r"\bC\(\s*(?:`([^`]+)`|(\w+))")


def term_inputs(text: str, header: Header, keyword: str) -> list[str]:
    """The columns that a term reads. Text that is no term is reported as an unknown column."""
    if not _SYNTAX.search(text):
        header.position(text, keyword)
    from formulaic import Formula

    try:
        factors = [factor for term in Formula(text) for factor in term.factors]  # type: ignore[attr-defined]
        names = [name for factor in factors for name in _factor_inputs(factor)]
    except Exception:  # formulaic and Python each have their own syntax errors
        names = []
    if not names:
        header.position(text, keyword)
    return list(dict.fromkeys(names))


def _factor_inputs(factor: Any) -> Iterator[str]:
    if factor.eval_method.value == "lookup":
        yield factor.expr
    elif factor.eval_method.value == "python":
        yield from re.findall(r"`([^`]+)`", factor.expr)
        nodes = list(ast.walk(ast.parse(re.sub(r"`[^`]+`", "0", factor.expr))))
        functions = {node.func for node in nodes if isinstance(node, ast.Call)}
        modules = {node.value for node in nodes if isinstance(node, ast.Attribute)}
        for node in nodes:
            if (
                isinstance(node, ast.Name)
                and node not in functions
                and not (node in modules and node.id in ("np", "contr"))
            ):
                yield node.id


def wrapped_as_category(text: str) -> list[str]:
    return [quoted or plain for quoted, plain in _AS_CATEGORY.findall(text)]


@dataclass(frozen=True)
class Term:
    """A term whose knots and scales are fixed, so that every block is encoded alike."""

    name: str
    variables: tuple[Variable, ...]
    specification: Any
    labels: Sequence[str]
    centre: Array
    scale: Array

    @classmethod
    def fit(cls, text: str, variables: Sequence[Variable], sample: Block) -> "Term":
        from formulaic import Formula

        # Repeating counted rows puts the knots where the table written out in full would have them.
        repeats = np.ceil(sample.count * min(1, TERM_SAMPLE_ROWS / sample.count.sum())).astype(int)
        columns = {variable.name: np.repeat(sample.column(variable.name), repeats) for variable in variables}
        if any(not v.levels and (columns[v.name].min() > v.low or columns[v.name].max() < v.high) for v in variables):
            # A spline must reach the ends of the whole column.
            columns = {v.name: np.append(columns[v.name], [0, 0] if v.levels else [v.low, v.high]) for v in variables}
        with _evaluating(text):
            matrix = Formula(text).get_model_matrix(
                _frame(variables, columns), context={"np": np}, output="numpy", na_action="ignore"
            )
            specification = matrix.model_spec
            values = _checked(text, matrix)
        spread = values.std(axis=0)
        labels = list(specification.column_names[1:])
        return cls(text, tuple(variables), specification, labels, values.mean(axis=0), np.where(spread > 0, spread, 1))

    @property
    def inputs(self) -> Sequence[str]:
        return [variable.name for variable in self.variables]

    def encode(self, columns: Mapping[str, Array], out: Array, kept: Sequence[int]) -> None:
        with _evaluating(self.name):
            matrix = self.specification.get_model_matrix(_frame(self.variables, columns), context={"np": np})
        out[:] = ((_checked(self.name, matrix) - self.centre) / self.scale).T[list(kept)]


def _frame(variables: Sequence[Variable], columns: Mapping[str, Array]) -> pd.DataFrame:
    def series(variable: Variable) -> Any:
        values = columns[variable.name]
        if not variable.levels:
            return values.astype(float)
        mixed = len({isinstance(level, str) for level in variable.levels}) > 1
        return pd.Categorical.from_codes(values, list(map(level_text, variable.levels)) if mixed else variable.levels)

    return pd.DataFrame({variable.name: series(variable) for variable in variables})


def _checked(text: str, matrix: Any) -> Array:
    values = np.asarray(matrix, dtype=float)[:, 1:]  # without formulaic's intercept
    if not np.isfinite(values).all():
        raise DataError(
            f"The term {text!r} is {values[~np.isfinite(values)][0]} in some rows, as the log of zero would be. "
            "Change the term, or empty those cells."
        )
    return values


@contextmanager
def _evaluating(text: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"), filtered("error", ".*categories outside of the nominated levels"):
            yield
    except DataError:
        raise
    except Exception as error:  # a term is the user's own Python
        raise DataError(f"Cannot evaluate the term {text!r}: {error}") from error
