"""Formulaic terms among the covariates, such as `bs(age, df=4)` or `age:sex`."""

import ast
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..errors import DataError
from ..io.names import Header, loosely
from ..numerics.arrays import Array
from ..warning_filters import filtered
from .block import Block
from .layout import Variable, level_text

# Knots and scales come from this many rows, which places a quantile to within half a percent.
TERM_SAMPLE_ROWS = 20_000
# Two evaluations of a term that differ by less than this share differ by rounding.
ROUNDING = 1e-9

# A lead or a lag is a column of its own, also within a term. Its column's name may hold one pair of brackets.
SHIFT = re.compile(r"(?<![\w.`])(lead|lag)\(\s*((?:[^()`]|\([^()]*\))+?)\s*(?:,\s*([-+]?[\d.]+)\s*)?\)")

_MODULES = {"np": np, "pd": pd}
_SYNTAX = re.compile(r"[(:*`{+]| - ?1$")
_AS_CATEGORY = re.compile(r"\bC\(\s*(?:`([^`]+)`|(\w+))\s*[,)]")


@dataclass(frozen=True)
class TermInputs:
    """The columns that a term reads.

    Attributes:
        wrapped: Those that it makes categories of, with `C`.
        computed: Those that it only computes with, and compares with no text.
    """

    names: Sequence[str]
    wrapped: frozenset[str]
    computed: frozenset[str]

    @classmethod
    def of(cls, text: str, header: Header, keyword: str) -> "TermInputs":
        """Text that is no term is reported as an unknown column."""
        names = names_in_term(text)
        if not names:
            header.position(text, keyword)
        wrapped = frozenset(quoted or plain for quoted, plain in _AS_CATEGORY.findall(text))
        as_given = [
            each for each in _factors(text) if each.eval_method.value == "lookup" or re.search("['\"]", each.expr)
        ]
        return cls(names, wrapped, frozenset(names).difference(wrapped, *map(_factor_inputs, as_given)))


def names_in_term(text: str) -> list[str]:
    try:
        return list(dict.fromkeys(name for factor in _factors(text) for name in _factor_inputs(factor)))
    except Exception:  # formulaic and Python each have their own syntax errors
        return []


def _factors(text: str) -> list[Any]:
    if not _SYNTAX.search(text):
        return []
    return [factor for term in _formula(text) for factor in term.factors]


def _formula(text: str) -> Any:
    from formulaic import Formula

    return Formula(SHIFT.sub(r"`\g<0>`", text))


def _factor_inputs(factor: Any) -> Iterator[str]:
    if factor.eval_method.value == "lookup":
        yield factor.expr
    elif factor.eval_method.value == "python":
        yield from re.findall(r"`([^`]+)`", factor.expr)
        nodes = list(ast.walk(ast.parse(re.sub(r"`[^`]+`", "0", factor.expr))))
        functions = {node.func for node in nodes if isinstance(node, ast.Call)}
        owners = {node.value for node in nodes if isinstance(node, ast.Attribute)}
        modules = {node for node in owners if getattr(node, "id", None) in (*_MODULES, "contr")}
        casts = [node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "astype"]
        others = functions | modules | {kind for cast in casts for kind in cast.args}
        for node in nodes:
            if isinstance(node, ast.Name) and node not in others:
                yield node.id


@dataclass(frozen=True)
class Term:
    """A term whose knots and scales are fixed, so that every block is encoded alike."""

    name: str
    variables: tuple[Variable, ...]
    computed: Collection[str]
    specification: Any
    labels: Sequence[str]
    centre: Array
    scale: Array

    @classmethod
    def fit(cls, text: str, variables: Sequence[Variable], computed: Collection[str], sample: Block) -> "Term":
        # Repeating counted rows puts the knots where the table written out in full would have them.
        repeats = np.ceil(sample.count * min(1, TERM_SAMPLE_ROWS / sample.count.sum())).astype(int)
        columns = {variable.name: np.repeat(sample.column(variable.name), repeats) for variable in variables}
        if any(not v.levels and (columns[v.name].min() > v.low or columns[v.name].max() < v.high) for v in variables):
            # A spline must reach the ends of the whole column.
            columns = {v.name: np.append(columns[v.name], [0, 0] if v.levels else [v.low, v.high]) for v in variables}
        frame = _frame(variables, computed, columns)
        with _evaluating(text):
            matrix = _formula(text).get_model_matrix(frame, context=_MODULES, output="numpy", na_action="ignore")
        specification = matrix.model_spec
        values = _values(text, specification, frame)
        _refuse_dependence_on_other_rows(text, specification, frame, values)
        spread = values.std(axis=0)
        labels = [specification.column_names[i] for i in _without_intercept(specification)]
        scale = np.where(spread > 0, spread, 1)
        return cls(text, tuple(variables), computed, specification, labels, values.mean(axis=0), scale)

    @property
    def inputs(self) -> Sequence[str]:
        return [variable.name for variable in self.variables]

    def encode(self, columns: Mapping[str, Array], out: Array, kept: Sequence[int]) -> None:
        values = _values(self.name, self.specification, _frame(self.variables, self.computed, columns))
        out[:] = ((values - self.centre) / self.scale).T[list(kept)]


def _refuse_dependence_on_other_rows(text: str, specification: Any, frame: pd.DataFrame, values: Array) -> None:
    """A term is computed a block at a time, so each row's value must be the same whichever rows are beside it.

    A mean, a quantile or a rank differs most where the rows are sorted or alone, so those are the splits tried.
    """
    keys = [pd.factorize(frame[name], sort=True)[0] for name in frame]
    orders = [np.argsort(key, kind="stable") for key in (*keys, values.sum(axis=1))]
    for rows in (piece for order in orders for piece in (order[:1], order[-1:], *np.array_split(order, 2))):
        try:
            found = _values(text, specification, frame.iloc[rows].reset_index(drop=True))
            same = np.allclose(found, values[rows], rtol=ROUNDING, atol=ROUNDING * values.std(axis=0))
        except DataError:  # as the standard deviation of one row gives
            same = False
        if not same:
            raise DataError(
                f"The term {text!r} gives a row a value that depends on the other rows, which are read a block at a "
                "time. Write the number itself, as in 'I(age > 55)'; use 'center(x)' or 'scale(x)'; or add the "
                "column to the table."
            )


def _frame(variables: Sequence[Variable], computed: Collection[str], columns: Mapping[str, Array]) -> pd.DataFrame:
    def series(variable: Variable) -> Any:
        values = columns[variable.name]
        if not variable.levels:
            return values.astype(float)
        if variable.name in computed and all(isinstance(loosely(level), float) for level in variable.levels):
            return np.array(list(map(loosely, variable.levels)))[values]
        mixed = len({isinstance(level, str) for level in variable.levels}) > 1
        return pd.Categorical.from_codes(values, list(map(level_text, variable.levels)) if mixed else variable.levels)

    return pd.DataFrame({variable.name: series(variable) for variable in variables})


def _without_intercept(specification: Any) -> list[int]:
    return [i for term, positions in specification.term_indices.items() if term.degree for i in positions]


def _values(text: str, specification: Any, frame: pd.DataFrame) -> Array:
    with _evaluating(text):
        matrix = specification.get_model_matrix(frame, context=_MODULES)
        values = np.asarray(matrix, dtype=float)[:, _without_intercept(specification)]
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
