"""How each column becomes numbers. A layout holds no rows, so results may keep it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ..errors import DataError
from ..io.chunks import Coded, Column, Reading
from ..io.names import listing, loosely
from ..io.vectors import vectors_by_element
from ..numerics.arrays import Array
from .profile import MISSING_LEVEL, SamplingColumns

if TYPE_CHECKING:
    from .terms import Term

Level: TypeAlias = str | float | bool
# Anything that turns a table's columns into encoded ones.
Part: TypeAlias = "Variable | Derived | Term"


def level_text(level: Level) -> str:
    """A value as people write it: 1.0 is "1"."""
    return f"{level:.12g}" if isinstance(level, float) else str(level)


@dataclass(frozen=True, slots=True)
class Variable:
    """One column: a number, encoded as (value − centre) / scale, or a category, as indicators.

    Attributes:
        levels: A category's values. The first is the reference, and has no indicator.
        counts: How many rows hold each level, or each of a number's `values`.
        values: The distinct values of a numeric column that has few and is not a covariate.
        low, high: A number's range.
    """

    name: str
    centre: float = 0.0
    scale: float = 1.0
    low: float = 0.0
    high: float = 1.0
    levels: tuple[Level, ...] = ()
    values: tuple[float, ...] = ()
    counts: tuple[float, ...] = ()

    @property
    def labels(self) -> list[str]:
        """The name of each encoded column."""
        return [f"{self.name}={level_text(level)}" for level in self.levels[1:]] if self.levels else [self.name]

    @property
    def two_valued(self) -> bool:
        if self.levels:
            return len(self.levels) == 2
        # Only a column that sits on its two ends has the largest variance that its range allows.
        largest = (self.centre - self.low) * (self.high - self.centre)
        return abs(self.scale**2 - largest) < 1e-6 * largest

    @property
    def reach(self) -> float:
        """A number's largest standard score, whose square bounds its kurtosis."""
        return max(self.high - self.centre, self.centre - self.low) / self.scale

    def index(self, value: Level) -> int:
        """The position of the level that `value` names, however it is typed: 1, 1.0, "1" or True."""
        for same in (lambda level: level, loosely):
            found = [i for i, level in enumerate(self.levels) if same(level) == same(value)]
            if len(found) == 1:
                return found[0]
        raise DataError(f"Column {self.name!r} has no value {value!r}; it has {listing(self.levels)}.")

    def resolve(self, column: Column) -> Array:
        """A number's values, or a category's position among the levels (−1 if it is none of them)."""
        if not isinstance(column, Coded):
            if not self.levels:
                return column
            codes: Array = np.full(len(column), -1, dtype=np.int16)
            for position, level in enumerate(self.levels):
                codes += (column == level) * np.int16(position + 1)
            return codes
        positions = {level: i for i, level in enumerate(self.levels)}
        if len(column.labels) > len(column.codes):  # a view of a long column: look up only what is here
            used, codes = np.unique(column.codes, return_inverse=True)
            labels = [MISSING_LEVEL if code < 0 else column.labels[code] for code in used.tolist()]
        else:
            codes, labels = column.codes, [*column.labels.tolist(), MISSING_LEVEL]
        return np.array([positions.get(label, -1) for label in labels], dtype=np.int16).take(codes)

    def encode(self, columns: Mapping[str, Array], out: Array, kept: Sequence[int]) -> None:
        """Write the `kept` encoded columns into the rows of `out`."""
        values = columns[self.name]
        if self.levels:
            np.equal(values, np.array(kept, dtype=np.int16)[:, None] + 1, out=out, casting="unsafe")
        else:
            row = np.subtract(values, self.centre, out=out[0], dtype=float)
            row *= 1 / self.scale

    @property
    def inputs(self) -> Sequence[str]:
        return (self.name,)


@dataclass(frozen=True, eq=False)
class Derived:
    """Columns that a safeguard adds, such as splines. They follow the user's own in their role.

    Attributes:
        values: From a block that `source` encodes, at least a column for each label. It must pickle.
    """

    name: str
    labels: Sequence[str]
    inputs: Sequence[str]
    source: "Layout"
    values: Callable[[Any], Array]

    @property
    def centre(self) -> Array:
        return np.zeros(len(self.labels))

    @property
    def scale(self) -> Array:
        return np.ones(len(self.labels))


@dataclass(frozen=True)
class Layout:
    """Every role's columns, with the levels and scales that the first pass fixed.

    Attributes:
        roles: Each role's variables and, among covariates, formulaic terms.
        variables: Every column that a role or a term reads, by name.
        redundant: The encoded columns that were dropped as collinear, by variable and position.
        mean_weight: The mean of the sampling weights, which blocks divide out.
        edit: The layout that reads the table, and a function from one of its blocks to new or changed columns.
        vectors: The length of each column of vectors, whose elements are variables.
        computed: Each makes the variables that its labels name from the columns of a table, for new rows.
        codes: The reading of each column that has values declared missing or real, for new rows.
    """

    roles: Mapping[str, tuple[Part, ...]]
    variables: Mapping[str, Variable]
    sampling: SamplingColumns = field(default_factory=SamplingColumns)
    redundant: frozenset[tuple[str, int]] = frozenset()
    mean_weight: float = 1.0
    seed: int = 0
    codes: Mapping[str, Reading] = field(default_factory=dict)
    ignores_weights: bool = False
    vectors: Mapping[str, int] = field(default_factory=dict)
    computed: tuple[Derived, ...] = ()
    edit: tuple["Layout", Callable[[Any], Mapping[str, Array]]] | None = None

    @cached_property
    def parts(self) -> dict[str, list[tuple[Part, list[int]]]]:
        """For each role, its variables and terms with the encoded columns that each keeps."""

        def kept(part: Part) -> list[int]:
            return [i for i in range(len(part.labels)) if (part.name, i) not in self.redundant]

        pairs = {role: [(part, kept(part)) for part in parts] for role, parts in self.roles.items()}
        return {role: [pair for pair in found if pair[1]] for role, found in pairs.items()}

    @cached_property
    def _widths(self) -> dict[str, int]:
        return {role: sum(len(kept) for _, kept in parts) for role, parts in self.parts.items()}

    def width(self, *roles: str) -> int:
        """How many encoded columns the roles have."""
        return sum(self._widths[role] for role in roles)

    def encoded(self, *roles: str) -> list[tuple[Part, int]]:
        """For each encoded column, its variable or term, and its position among that one's `labels`."""
        return [(part, i) for role in roles for part, kept in self.parts[role] for i in kept]

    def owners(self, *roles: str) -> list[Part]:
        """The variable or term behind each encoded column."""
        return [part for part, _ in self.encoded(*roles)]

    def stated_width(self, role: str) -> int:
        """How many of a role's encoded columns the user named."""
        return sum(not isinstance(part, Derived) for part in self.owners(role))

    def labels(self, *roles: str) -> list[str]:
        """The name of each encoded column."""
        named = [(part.labels, kept) for role in roles for part, kept in self.parts[role]]
        return [labels[i] for labels, kept in named for i in kept]

    def names(self, *roles: str) -> list[str]:
        """The columns and terms, as the user named them."""
        return [part.name for role in roles for part in self.roles[role]]

    def given_names(self, *roles: str) -> list[str]:
        """`names` as they were in the call: not a vector's elements, nor the summaries of some columns."""
        sources, whole = {part.name: part.source for part in self.computed}, vectors_by_element(self.vectors)
        names = (name for role in roles for name in sources.get(role, self).names(role))
        return list(dict.fromkeys(whole.get(name, name) for name in names))

    def inputs(self, *roles: str) -> list[str]:
        """The table's columns that the roles read."""
        return list(dict.fromkeys(name for role in roles for part in self.roles[role] for name in part.inputs))

    def variable(self, role: str) -> Variable:
        """The variable of a role that has one."""
        return self.variables[self.roles[role][0].name]

    def positions(self, *roles: str) -> dict[str, Array]:
        """Where each role's columns lie in `block.matrix(*roles)`."""
        ends = np.cumsum([1, *(self._widths[role] for role in roles)]).tolist()
        return {role: np.arange(start, end) for role, start, end in zip(roles, ends, ends[1:], strict=False)}

    def indicators(self, role: str) -> dict[int, tuple[float, float]]:
        """The role's encoded columns that take just two values, with those values."""
        return {
            j: ((part.low - part.centre) / part.scale, (part.high - part.centre) / part.scale)
            for j, part in enumerate(self.owners(role))
            if isinstance(part, Variable) and (part.levels or part.two_valued)
        }
