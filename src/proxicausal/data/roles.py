"""What a study asks of the columns that it is given."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from ..errors import DataError

Columns: TypeAlias = str | Sequence[str]


def is_proxy(keyword: str) -> bool:
    """Whether the role's columns are taken for signs of the confounder."""
    return "prox" in keyword or keyword in ("outcomes", "treatments", "candidates")


def is_outcome(keyword: str) -> bool:
    return keyword in ("outcome", "outcomes")


def is_treatment(keyword: str) -> bool:
    return "treatment" in keyword and "prox" not in keyword


@dataclass(frozen=True)
class Role:
    """Columns that play one part in a study.

    Attributes:
        columns: A name, a list of names, or `None`.
        reading: `"mixed"` takes numbers as numbers and text as categories. `"number"` refuses
            text, unless it has two values, which become 0 and 1. `"category"` takes every value
            as a level. `"treatment"` is `"mixed"`, but two numbers are two levels.
        single: Exactly one column is allowed.
        required: At least one column is needed.
        covariate: Formulaic terms are allowed, a missing category is a level of its own, and a
            redundant column is dropped, not refused.
        checked: Constant columns and copies of other columns are looked for. Turn it off for
            bookkeeping columns, and for roles with more columns than the table has rows.
        may_be_idle: A constant column or a copy is let through, for the study to list.
        may_be_missing: A missing number stays NaN and costs no row. The role cannot then be `checked`.
        wide_past: With more columns than this, the study summarises them. They may then be idle, and far more.
        codes_are_real: The user has said that a stray 9 among 0s and 1s is a value.
        keywords: The part that each column plays, such as "treatment", where one role holds several.
    """

    columns: Columns | None
    reading: Literal["mixed", "number", "category", "treatment"] = "mixed"
    single: bool = False
    required: bool = True
    covariate: bool = False
    checked: bool = True
    codes_are_real: bool = False
    may_be_idle: bool = False
    wide_past: int | None = None
    may_be_missing: bool = False
    keywords: Mapping[str, str] = field(default_factory=dict, hash=False)

    @classmethod
    def covariates(cls, columns: Columns | None) -> "Role":
        return cls(columns, required=False, covariate=True)

    @classmethod
    def covariates_with(cls, columns: Columns | None, groups: Iterable[str]) -> "Role":
        """The columns that define subgroups act as covariates, named among them or not."""
        named = as_names(columns, "covariates")
        return cls.covariates(named + [name for name in groups if name not in named])

    @classmethod
    def treatment(cls, column: Columns, treatment_type: str | None = None) -> "Role":
        if treatment_type is None:
            return cls(column, "treatment", single=True)
        if treatment_type not in ("binary", "categorical", "continuous"):
            raise DataError(f"treatment_type is {treatment_type!r}; use 'binary', 'categorical' or 'continuous'.")
        return cls(column, "number" if treatment_type == "continuous" else "category", single=True, codes_are_real=True)

    def names(self, keyword: str) -> list[str]:
        names = as_names(self.columns, keyword)
        if self.required and not names:
            raise DataError(f"{keyword} names no column; this method needs at least one.")
        if self.single and len(names) > 1:
            raise DataError(f"{keyword} takes one column, but got {len(names)}: {names}.")
        return names


def as_names(columns: Columns | None, keyword: str) -> list[str]:
    """The names that a keyword was given, as a list. A table's integer labels count as text."""
    if columns is None:
        return []
    several = isinstance(columns, Iterable) and not isinstance(columns, str)
    names = list(columns) if several else [columns]
    for name in names:
        if not isinstance(name, str | int) or isinstance(name, bool):
            raise DataError(f"{keyword} takes column names, but got {name!r}. Put the values in the table.")
    return [str(name) for name in names]
