"""From a table and its roles to checked, standardised `Rows`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Unpack

import numpy as np

from ..errors import DataError
from ..io.chunks import Reading, Source, Table
from ..io.names import Header, listing
from ..io.tables import Data, open_table
from .copies import without_copies
from .keywords import TableKeywords
from .layout import Layout, Variable, level_text
from .profile import MISSING_LEVEL, Profile, SamplingColumns, profile_chunk
from .roles import Columns, Role, as_names
from .rows import Rows, block_rows
from .summary import SampleSummary
from .terms import TERM_SAMPLE_ROWS, Term, term_inputs, wrapped_as_category
from .variables import categorical_variable, numeric_variable

# No standard error means anything on fewer rows than this.
MIN_ROWS = 8
# With fewer clusters the sandwich is too noisy for any correction to hold its level.
MIN_CLUSTERS = 10
# The Gram matrix of this many encoded columns takes 32 MB, and a second to factorise.
MAX_COLUMNS = 2000
# Roles with more columns than this are not searched for columns with few values.
MAX_TALLIED = 200


def prepare(
    data: Data,
    roles: Mapping[str, Role],
    *,
    categorical: Columns | None = None,
    seed: int = 0,
    **keywords: Unpack[TableKeywords],
) -> Rows:
    """Read, check and encode the columns that `roles` name. Each role is keyed by its keyword."""
    names = {keyword: role.names(keyword) for keyword, role in roles.items()}
    design = {"weights": keywords.get("weights"), "counts": keywords.get("counts"), "cluster": keywords.get("cluster")}
    design_names = {key: Role(name, single=True, required=False).names(key) for key, name in design.items()}
    table = open_table(data, [name for given in (names | design_names).values() for name in given])
    request = _Request(Header(table.header))
    for keyword, role in roles.items():
        for name in names[keyword]:
            request.add(name, keyword, role)
    sampling = SamplingColumns(
        **{key: request.add_design(found[0], key) for key, found in design_names.items() if found}
    )
    request.add_term_inputs()
    for name in as_names(categorical, "categorical"):
        request.force_category(name)

    source, profile = _first_pass(table, request, sampling)
    variables = _variables(request, profile)
    assert profile.moments is not None
    layout = Layout({}, variables, sampling, mean_weight=profile.moments.weight / profile.rows, seed=seed)
    effective_n = profile.moments.weight**2 / profile.squared_weight
    summary = _summary(request, profile, variables).noting(*source.notes)
    rows = Rows(source, layout, summary, profile.rows, effective_n, profile.stored_rows, profile.incomplete)

    sample = rows.sample(TERM_SAMPLE_ROWS) if request.terms else None
    terms = {
        text: Term.fit(text, [variables[name] for name in inputs], sample)
        for text, (_, _, inputs) in request.terms.items()
        if sample is not None
    }
    parts = {keyword: tuple(terms.get(name) or variables[name] for name in names[keyword]) for keyword in roles}
    rows = replace(rows, layout=replace(layout, roles=parts))
    width = rows.layout.width(*(keyword for keyword, role in roles.items() if role.checked))
    if width > MAX_COLUMNS:
        raise DataError(
            f"The roles make {width:,} columns once categories are spelled out, and the limit is "
            f"{MAX_COLUMNS:,}. Use fewer columns, or merge categories."
        )
    rows = without_copies(rows, roles)
    return rows.with_arm_clusters("treatment") if len(names.get("treatment", ())) == 1 else rows


@dataclass
class _Request:
    """The columns to read, by the names that the user typed."""

    header: Header
    positions: dict[str, int] = field(default_factory=dict)
    readings: dict[str, Reading] = field(default_factory=dict)
    roles: dict[str, Role] = field(default_factory=dict)
    owners: dict[int, tuple[str, str]] = field(default_factory=dict)
    terms: dict[str, tuple[str, Role, list[str]]] = field(default_factory=dict)

    def add(self, name: str, keyword: str, role: Role) -> None:
        if role.covariate and self.header.find(name) is None:
            self.terms[name] = keyword, role, term_inputs(name, self.header, keyword)
            return
        self._claim(name, keyword, role.reading if role.reading in ("number", "category") else "auto")  # type: ignore[arg-type]
        self.roles[name] = role

    def add_design(self, name: str, keyword: str) -> str:
        """Read a design column under a name of its own: a cluster may also be a covariate."""
        alias = f"{name} " if keyword == "cluster" else name
        if keyword == "cluster":
            self.positions[alias], self.readings[alias] = self.header.position(name, keyword), "identifier"
        else:
            self._claim(name, keyword, "number")
        return alias

    def add_term_inputs(self) -> None:
        for text, (keyword, role, inputs) in self.terms.items():
            for name in inputs:
                owner = self.owners.get(self.header.position(name, f"The term {text!r}"))
                if owner is None or owner[1] != name or name not in self.roles or not self.roles[name].covariate:
                    self.add(name, keyword, role)
            for name in wrapped_as_category(text):
                if name in inputs:
                    self.readings[name] = "category"

    def force_category(self, name: str) -> None:
        keyword, typed = self.owners.get(self.header.position(name, "categorical"), ("", ""))
        if typed not in self.roles:
            raise DataError(f"categorical names {name!r}, which has no role in this analysis.")
        if self.roles[typed].reading == "number":
            raise DataError(f"categorical names {name!r}, but this method needs {keyword} to be a number.")
        self.readings[typed] = "category"

    def _claim(self, name: str, keyword: str, reading: Reading) -> None:
        position = self.header.position(name, keyword)
        if position in self.owners:
            earlier = self.owners[position][0]
            where = f"twice in {keyword}" if earlier == keyword else f"in both {earlier} and {keyword}"
            raise DataError(f"Column {name!r} is named {where}. A column can play one role, once.")
        self.owners[position] = keyword, name
        self.positions[name], self.readings[name] = position, reading


def _first_pass(table: Table, request: _Request, sampling: SamplingColumns) -> tuple[Source, Profile]:
    covariates = frozenset(name for name, role in request.roles.items() if role.covariate)
    others = request.roles.keys() - covariates
    if len(others) > MAX_TALLIED:
        others = {name for name in others if request.roles[name].single}
    summarise = partial(profile_chunk, sampling=sampling, covariates=covariates, tallied=others)
    readings = request.readings
    while True:
        source = table.select(request.positions, readings)
        profile = source.reduce(summarise, block_rows(len(readings))) or Profile()
        # A column that is text in only some parts of a file is read again, as text throughout.
        mixed = profile.coded & profile.numeric
        if not mixed:
            break
        readings = {**readings, **dict.fromkeys(mixed, "category")}
    if profile.rows < MIN_ROWS:
        lost = _losses(profile)
        raise DataError(
            f"The table has {profile.rows:.0f} usable rows, and at least {MIN_ROWS} are needed."
            + (f" Missing cells: {', '.join(f'{name!r} {count:,}' for name, count in lost.items())}." if lost else "")
        )
    return source, profile


def _variables(request: _Request, profile: Profile) -> dict[str, Variable]:
    moments = profile.moments
    assert moments is not None
    with np.errstate(invalid="ignore"):
        described = np.column_stack([moments.mean, moments.spread, moments.low, moments.high]).tolist()
    variables = {}
    for name, numbers in zip(request.positions, described, strict=True):
        role, tally = request.roles.get(name), profile.tallies.get(name)
        if role is None:
            continue
        if tally is not None and name in profile.coded:
            variables[name] = categorical_variable(
                name, role, tally, request.readings[name] == "category", profile.rows
            )
        else:
            variables[name] = numeric_variable(name, role, numbers, tally, profile.stored_rows)
    return variables


def _losses(profile: Profile) -> dict[str, int]:
    return {name.rstrip(): round(count) for name, count in profile.missing.items()}


def _summary(request: _Request, profile: Profile, variables: Mapping[str, Variable]) -> SampleSummary:
    clusters = None if profile.clusters is None else len(profile.clusters.totals()[0])
    if clusters is not None and clusters < MIN_CLUSTERS:
        raise DataError(
            f"There are {clusters} clusters, and intervals need at least {MIN_CLUSTERS}. With so few, "
            "list the column among the covariates instead."
        )
    notes = []
    for name, variable in variables.items():
        if not variable.levels:
            continue
        tally = profile.tallies[name]
        if len(variable.levels) == 1 and request.roles[name].covariate:
            notes.append(f"Dropped as constant: {name!r}.")
        if tally.counts and MISSING_LEVEL in tally.counts:
            notes.append(f"{name!r} is missing in {tally.counts[MISSING_LEVEL]:,.0f} rows, kept as a level of its own.")
        if unused := [level for level in tally.declared if level not in variable.levels]:
            notes.append(f"Unused levels of {name!r} were dropped: {listing(unused)}.")
        if request.roles[name].reading == "number" and len(variable.levels) == 2:
            no, yes = map(level_text, variable.levels)
            notes.append(f"{name!r} is read as 1 for {yes!r} and 0 for {no!r}.")
    return SampleSummary(round(profile.rows), round(profile.dropped), _losses(profile), clusters, tuple(notes))
