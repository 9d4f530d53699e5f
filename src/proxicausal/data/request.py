"""Which columns a call reads, and how."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import DataError
from ..io.chunks import Reading
from ..io.names import Header, loosely
from .keywords import Codes
from .patterns import matching
from .roles import Role, is_outcome
from .terms import TermInputs

_SHARED_READINGS = {
    "cluster": Reading("identifier"),
    "strata": Reading("identifier"),
    "absorb": Reading("identifier"),
    "time": Reading("number", periods=True),
    "subset": Reading("number"),
}


@dataclass
class Request:
    """The columns to read, by the names that the user typed."""

    header: Header
    shifted: Mapping[str, int] = field(default_factory=dict)  # for a lead or a lag, the position of its column
    positions: dict[str, int] = field(default_factory=dict)
    readings: dict[str, Reading] = field(default_factory=dict)
    roles: dict[str, Role] = field(default_factory=dict)
    owners: dict[int, tuple[str, str]] = field(default_factory=dict)
    terms: dict[str, tuple[str, Role, TermInputs]] = field(default_factory=dict)

    def keyword(self, name: str) -> str:
        """The part that a column plays."""
        keyword = self.owners[self.positions[name]][0]
        return self.roles[name].keywords.get(name, keyword) if name in self.roles else keyword

    def add(self, name: str, keyword: str, role: Role) -> None:
        if role.covariate and self.header.find(name) is None:
            self.terms[name] = keyword, role, TermInputs.of(name, self.header, keyword)
            return
        kind: Any = role.reading if role.reading in ("number", "category") else "auto"
        # An outcome that may be a category is still a number wherever its text spells one.
        self._claim(name, keyword, Reading(kind, typed=not is_outcome(keyword)))
        self.roles[name] = role

    def add_design(self, name: str, keyword: str) -> str:
        """Read a design column. One that may also play another part, as a cluster may, gets a name of its own."""
        if keyword not in _SHARED_READINGS:
            self._claim(name, keyword, Reading("number"))
            return name
        alias = f"{name} "
        while alias in self.positions:
            alias += " "
        self.positions[alias], self.readings[alias] = self.header.position(name, keyword), _SHARED_READINGS[keyword]
        return alias

    def add_term_inputs(self) -> None:
        """A column that terms only compute with is a number, even if it is stored as text."""
        plain = {
            *self.roles,
            *(name for *_, inputs in self.terms.values() for name in {*inputs.names} - inputs.computed),
        }
        for text, (keyword, role, inputs) in self.terms.items():
            for name in inputs.names:
                owner = self.owners.get(self.header.position(name, f"The term {text!r}"))
                if owner is None or owner[1] != name or name not in self.roles or not self.roles[name].covariate:
                    self.add(name, keyword, role)
                if name in inputs.wrapped:
                    self.readings[name] = Reading("category")
                elif name not in plain and self.readings[name].kind == "auto":
                    self.readings[name] = Reading("number")

    def force_category(self, pattern: str) -> None:
        for name in self._columns(pattern, "categorical"):
            if name not in self.roles:
                continue
            if self.roles[name].reading == "number":
                raise DataError(
                    f"categorical names {name!r}, but this method needs {self.keyword(name)} to be a number."
                )
            self.readings[name] = Reading("category")

    def categories_but(self, names: Sequence[str]) -> list[str]:
        """The columns of the roles that are to be read as categories, other than these."""
        return [name for name in self.roles if name not in names and self.readings[name].kind == "category"]

    def declare(self, codes: Codes) -> None:
        """One set of `codes` may serve many analyses of a table, so its columns need no role in this one."""
        if not isinstance(codes, Mapping):
            raise DataError(f"codes is {codes!r}; give it by column, as in {{'age': {{-99: 'missing'}}}}.")
        for pattern, meanings in codes.items():
            if meanings != "real" and not (
                isinstance(meanings, Mapping) and all(each in ("missing", "real") for each in meanings.values())
            ):
                raise DataError(
                    f"codes has {meanings!r} for {pattern!r}; give 'real', or each value's meaning, as in "
                    "{-99: 'missing', 999: 'real'}."
                )
            values = {} if isinstance(meanings, str) else {loosely(value): each for value, each in meanings.items()}
            missing = {value for value, meaning in values.items() if meaning == "missing"}
            real = values.keys() - missing
            for name in self._columns(str(pattern), "codes"):
                old = self.readings[name]
                self.readings[name] = replace(
                    old,
                    missing=(old.missing - real) | missing,
                    real=(old.real - missing) | real,
                    all_real=old.all_real or meanings == "real",
                )

    def _columns(self, pattern: str, keyword: str) -> list[str]:
        """The names under which the columns that a name or a pattern stands for are read."""
        names = [name.strip() for name in self.header.names]
        found = {*matching(pattern, names)} if self.header.find(pattern) is None else set()
        chosen = {i for i, name in enumerate(names) if name in found} or {self.header.position(pattern, keyword)}
        chosen |= {i for i, name in enumerate(names) if self.shifted.get(name) in chosen}
        read = [name for name, position in self.positions.items() if position in chosen]
        if keyword == "categorical" and not self.roles.keys() & read:
            raise DataError(f"categorical names {pattern!r}, which has no role in this analysis.")
        return read

    def _claim(self, name: str, keyword: str, reading: Reading) -> None:
        position = self.header.position(name, keyword)
        if position in self.owners:
            earlier = self.owners[position][0]
            where = f"twice in {keyword}" if earlier == keyword else f"in both {earlier} and {keyword}"
            raise DataError(f"Column {name!r} is named {where}. A column can play one role, once.")
        self.owners[position] = keyword, name
        self.positions[name], self.readings[name] = position, reading
