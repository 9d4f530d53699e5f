"""From a table and its roles to checked, standardised `Rows`."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from ..errors import DataError
from ..io.chunks import Source, Table
from ..io.names import Header, listing
from ..io.tables import Data, open_table
from ..io.vectors import elements, finding_vectors, owners, unpacked
from ..numerics.arrays import Array
from .arms import described
from .copies import without_copies
from .designs import check_design, parallel_series, with_design
from .filters import Without, never_at_risk, numbered, outside
from .imputer import impute
from .keywords import TableKeywords
from .layout import Layout, Variable, level_text
from .missing_codes import refuse_no_answer_levels, refuse_shared_levels, refuse_spikes
from .panels import Levels, absorbed_aliases, crowded_covariates, net_of_effects
from .patterns import design_names, spelled_out
from .profile import MISSING_LEVEL, Profile, SamplingColumns, profile_chunk
from .request import Request
from .rereading import first_readings, settled
from .roles import Columns, Role, as_names, is_proxy, is_treatment
from .row_order import row_order_evidence
from .rows import BLOCK_ROWS, Rows, block_rows
from .shifts import shifted_columns, with_shifts
from .short_panels import refuse_short_panels
from .stacks import SHARE, Imputation, Stack, gathered, require_room
from .summary import ReadAs, SampleSummary
from .terms import TERM_SAMPLE_ROWS, Term
from .variables import categorical_variable, numeric_variable

# No standard error means anything on fewer rows than this, unless many outcomes share what they know of the noise.
MIN_ROWS = 8
# The Gram matrix of this many encoded columns takes 32 MB, and a second to factorise.
MAX_COLUMNS = 2000
# A role that is summarised costs time and memory in step with its columns: 80 MB a block at this many.
MAX_WIDE_COLUMNS = 10_000
# Roles with more columns than this are not searched for columns with few values.
MAX_TALLIED = 200

# The first pass makes many small calls for each column, so it takes this many blocks at a time.
FIRST_PASS_BLOCKS = 4


@finding_vectors
def prepare(
    data: Data,
    roles: Mapping[str, Role],
    *,
    categorical: Columns | None = None,
    absorb: Sequence[str] | None = None,
    modifiers: Collection[str] = (),
    seed: int = 0,
    least_rows: int = MIN_ROWS,
    imputation: Imputation | None = None,
    main_treatment: str | None = None,
    vectors: Mapping[str, int] | None = None,
    **keywords: Unpack[TableKeywords],
) -> Rows:
    """Read, check and encode the columns that `roles` name. Each role is keyed by its keyword.

    The summary describes the arms of the `main_treatment`, which is by default the first.
    `vectors` gives the length of the columns that have turned out to hold vectors.
    A method that can `absorb` fixed effects gives a list, if only an empty one. The covariates among
    `modifiers` are neither absorbed for their many levels, nor dropped where the effects explain them.
    """
    options: Any = {"seed": seed, "least_rows": least_rows, "imputation": imputation, "main_treatment": main_treatment}
    again: Any = partial(prepare, data, modifiers=modifiers, vectors=vectors, **options, **keywords)
    vectors = vectors or {}
    given = {keyword: role.names(keyword) for keyword, role in roles.items()}
    given |= design_names(keywords) | {"imputation": as_names(imputation.column if imputation else None, "imputation")}
    given["absorb"] = list(absorb or ())
    wanted = [name for each in given.values() for name in each]
    table = open_table(data, wanted, keywords.get("sheet"), keywords.get("encoding"))
    table = with_shifts(table, wanted, given["time"], given["cluster"])
    shifted = shifted_columns(table)
    names = spelled_out(given, Header(table.header))
    several = [key for key, role in roles.items() if not role.single]
    names |= {key: [each for name in names[key] for each in elements(name, vectors)] for key in several}
    with_lags, table = table, unpacked(table, vectors)
    request = Request(Header(table.header), shifted)
    wide = [key for key, role in roles.items() if role.wide_past and len(names[key]) > role.wide_past]
    _limit_wide({key: len(names[key]) for key in wide})
    roles = {key: replace(role, may_be_idle=True) if key in wide else role for key, role in roles.items()}
    for keyword, role in roles.items():
        for name in replace(role, columns=names[keyword]).names(keyword):
            request.add(name, keyword, role)
    sampling = _sampling_columns(request, names)
    check_design(sampling, keywords)
    numbering = Role(names["imputation"], single=True, required=False).names("imputation")
    numbering = [request.add_design(name, "imputation") for name in numbering]
    effects = absorbed_aliases(request, names["absorb"], sampling, imputation is not None)
    request.add_term_inputs()
    for name in as_names(categorical, "categorical"):
        request.force_category(name)
    request.declare(keywords.get("codes") or {})

    at_risk = [*names["person_time"], *names["outcome"]] if names.get("person_time") else []
    stack = imputation and _stack(table, request, sampling, replace(imputation, column=(*numbering, None)[0]), seed)
    sampling = replace(sampling, counts=sampling.counts or SHARE) if stack else sampling
    everyone, source, profile = _first_pass(stack or table, request, sampling, at_risk)
    if crowded := crowded_covariates(request, profile, modifiers) if absorb is not None and not (stack or wide) else []:
        roles = {**roles, "covariates": Role.covariates([name for name in names["covariates"] if name not in crowded])}
        rows: Rows = again(roles, categorical=request.categories_but(crowded), absorb=[*effects, *crowded])
        return replace(rows, summary=rows.summary.noting(f"Absorbed for having so many levels: {listing(crowded)}."))
    levels = Levels.of(source, profile, sampling, effects) if effects and profile.rows >= least_rows else None
    if levels and len(levels.lone):
        everyone, source, profile = _first_pass(table, request, sampling, at_risk, levels.lone)
    named = {request.positions[name] for name in (*request.roles, *effects.values())}
    if few := [name for name in parallel_series(sampling, profile) if request.header.find(name) not in named]:
        # What all of a series shares cannot be judged from so few of them, so it is fitted.
        if "covariates" not in roles:
            raise DataError(f"{few[0]!r} marks too few series to compare, and this method takes no covariates.")
        roles = {**roles, "covariates": replace(roles["covariates"], columns=[*names["covariates"], *few])}
        rows = again(roles, categorical=[*as_names(categorical, "categorical"), *few], absorb=absorb)
        return replace(rows, summary=rows.summary.noting(f"{listing(few)} has few series, so it is a covariate too."))
    if profile.rows < least_rows:
        lost = _losses(profile)
        raise DataError(
            f"The table has {profile.rows:.0f} usable rows, and at least {least_rows} are needed."
            + (f" Missing cells: {', '.join(f'{name!r} {count:,}' for name, count in lost.items())}." if lost else "")
        )
    variables = _variables(request, profile)
    assert profile.moments is not None
    codes = {name: reading for name, reading in request.readings.items() if reading.missing or reading.real}
    layout = Layout(
        {},
        variables,
        sampling,
        mean_weight=profile.moments.weight / profile.rows,
        seed=seed,
        codes=codes,
        vectors=vectors,
    )
    effective_n = profile.moments.weight**2 / profile.squared_weight
    summary = _summary(request, profile, variables).noting(*source.notes)
    summary = replace(summary, labels=_labels(table, request))
    whole = owners(vectors)
    summary = replace(summary, missing={whole.get(name, name): count for name, count in summary.missing.items()})
    if sampling.subset:
        left_out = Without(everyone, partial(outside, sampling.subset)).dropped(sampling.counts, BLOCK_ROWS[1])
        summary = summary.noting(f"Rows outside the subset {sampling.subset.rstrip()!r}: {left_out:,}.")
    if at_risk:
        assert isinstance(source, Without)
        unexposed = source.dropped(sampling.counts, block_rows(len(request.positions)))
        summary = replace(summary, n_dropped=summary.n_dropped + unexposed, n_no_person_time=unexposed)
    rows = Rows(source, layout, summary, profile.rows, effective_n, profile.stored_rows, profile.incomplete)
    if stack:
        summary = replace(summary, imputations=stack.count, imputed=stack.imputed)
        rows = replace(rows, summary=summary, imputations=stack.count, between=1 + 1 / stack.count)
    rows = with_design(rows, everyone, profile, keywords)
    _refuse_codes(rows, request, profile)

    sample = rows.sample(TERM_SAMPLE_ROWS) if request.terms else None
    terms = {
        text: Term.fit(text, [variables[name] for name in inputs.names], inputs.computed, sample)
        for text, (_, _, inputs) in request.terms.items()
        if sample is not None
    }
    parts = {keyword: tuple(terms.get(name) or variables[name] for name in names[keyword]) for keyword in roles}
    rows = replace(rows, layout=replace(layout, roles=parts))
    _limit_wide({key: rows.layout.width(key) for key in wide})
    width = rows.layout.width(*(keyword for keyword, role in roles.items() if role.checked and keyword not in wide))
    if width > MAX_COLUMNS:
        raise DataError(
            f"The roles make {width:,} columns once categories are spelled out, and the limit is "
            f"{MAX_COLUMNS:,}. Use fewer columns, or merge categories."
        )
    refuse_short_panels(with_lags, request, rows, effects)
    rows = net_of_effects(rows, levels, roles, modifiers) if levels else without_copies(rows, roles)
    if evidence := row_order_evidence(rows, roles):
        rows = replace(rows, summary=replace(rows.summary, row_order=evidence))
    rows = rows.with_arm_clusters("treatment") if len(names.get("treatment", ())) == 1 else rows
    keyed = {name: request.keyword(name) for name in variables}
    main_treatment = main_treatment or next((name for name, role in keyed.items() if is_treatment(role)), None)
    return rows if main_treatment is None else described(rows, keyed, main_treatment)


def _stack(table: Table, request: Request, sampling: SamplingColumns, how: Imputation, seed: int) -> Stack:
    """The user's imputed tables, or ours. A code for missing is looked for first, since imputing would blur it."""
    lenient = replace(request, roles={name: replace(role, may_be_missing=True) for name, role in request.roles.items()})
    everyone, source, profile = _first_pass(table, lenient, sampling, ())
    if not profile.rows:
        raise DataError("The table has no usable rows.")
    require_room(profile.stored_rows * len(request.positions))
    whole = gathered(everyone, BLOCK_ROWS[1])
    if how.column is not None:
        return replace(Stack.read(whole, how.column, sampling.counts), notes=everyone.notes)
    variables = _variables(lenient, profile)
    sizes = profile.rows, profile.rows, profile.stored_rows
    observed = Rows(source, Layout({}, variables, sampling), SampleSummary(0), *sizes, profile.incomplete)
    refuse_spikes(observed, list(variables.values()), request.roles, request.readings)
    roles: dict[str, list[str]] = {}
    for name in request.roles:
        roles.setdefault(request.keyword(name), []).append(name)
    return replace(impute(whole, roles, sampling, how, seed), notes=everyone.notes)


def _labels(table: Table, request: Request) -> dict[str, str]:
    """Where two columns share a label, each keeps its name beside it."""
    labels = getattr(table, "labels", None)
    if not labels:
        return {}
    found = {name: (labels.get(table.header[request.positions[name]]) or "").strip() for name in request.roles}
    uses = Counter(found.values())
    return {
        name: label if uses[label] == 1 else f"{label} ({name})"
        for name, label in found.items()
        if label not in ("", name)
    }


def _sampling_columns(request: Request, names: Mapping[str, Sequence[str]]) -> SamplingColumns:
    found: dict[str, Any] = {}
    for field in fields(SamplingColumns):
        key, single = field.name, field.default is None
        given = dict.fromkeys(Role(names[key], single=single, required=False).names(key))
        read = tuple(request.add_design(name, key) for name in given)
        found[key] = next(iter(read), None) if single else read
    return SamplingColumns(**found)


def _limit_wide(widths: Mapping[str, int]) -> None:
    for keyword, width in widths.items():
        if width > MAX_WIDE_COLUMNS:
            raise DataError(f"{keyword} make {width:,} columns, and the limit is {MAX_WIDE_COLUMNS:,}. Use fewer.")


def _first_pass(
    table: Table, request: Request, sampling: SamplingColumns, at_risk: Sequence[str], lone: Array | None = None
) -> tuple[Source, Source, Profile]:
    """All rows, those to analyse, and their profile.

    `at_risk` holds the person-time and the events, if rows with neither are to be left out.
    `lone` holds the numbers of further rows to leave out.
    """
    covariates = frozenset(name for name, role in request.roles.items() if role.covariate)
    others = request.roles.keys() - covariates
    if len(others) > MAX_TALLIED:
        others = {name for name in others if request.roles[name].single}
    spared = frozenset(name for name, role in request.roles.items() if role.may_be_missing)
    summarise = partial(profile_chunk, sampling=sampling, covariates=covariates, tallied=others, may_be_missing=spared)
    readings, unsettled = first_readings(request), set(request.readings)
    while True:
        source = everyone = table.select(request.positions, readings)
        source = Without(source, partial(outside, sampling.subset)) if sampling.subset else source
        source = source if lone is None else Without(source, partial(numbered, lone))
        source = Without(source, partial(never_at_risk, at_risk)) if at_risk else source
        blocks = FIRST_PASS_BLOCKS if len(readings) <= MAX_COLUMNS else 1
        profile = source.reduce(summarise, blocks * block_rows(len(readings))) or Profile()
        # A column that is text in only some parts of a file is read again, as text throughout.
        changes = {name: replace(readings[name], kind="category") for name in profile.coded & profile.numeric}
        if not changes:
            changes = {
                name: new for name in sorted(unsettled & profile.coded) if (new := settled(name, request, profile))
            }
            unsettled -= changes.keys()
        if not changes:
            break
        readings |= changes
    return everyone, source, profile


def _variables(request: Request, profile: Profile) -> dict[str, Variable]:
    moments = profile.moments
    assert moments is not None
    with np.errstate(invalid="ignore"):
        columns = np.column_stack([moments.mean, moments.spread, moments.low, moments.high]).tolist()
    variables = {}
    for name, numbers in zip(request.positions, columns, strict=False):  # a stack has columns of its own
        role, tally = request.roles.get(name), profile.tallies.get(name)
        if role is None:
            continue
        reading = request.readings[name]
        if tally is not None:
            refuse_no_answer_levels(name, request.keyword(name), role, tally, reading)
        if tally is not None and name in profile.coded:
            forced, declared = reading.kind == "category", name in profile.declared
            variables[name] = categorical_variable(name, role, tally, profile.rows, forced, declared)
        else:
            variables[name] = numeric_variable(name, role, numbers, tally, profile.stored_rows)
    return variables


def _refuse_codes(rows: Rows, request: Request, profile: Profile) -> None:
    variables = list(rows.layout.variables.values())
    proxies = [each for each in variables if is_proxy(request.keyword(each.name))]
    if (weights := rows.layout.sampling.weights) is not None:
        assert profile.moments is not None
        at = list(request.positions).index(weights)
        variables.append(Variable(weights, low=profile.moments.low[at], high=profile.moments.high[at]))
    refuse_spikes(rows, variables, request.roles, request.readings)
    refuse_shared_levels(rows, proxies, request.readings)


def _losses(profile: Profile) -> dict[str, int]:
    return {name.rstrip(): round(count) for name, count in profile.missing.items()}


def _summary(request: Request, profile: Profile, variables: Mapping[str, Variable]) -> SampleSummary:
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
    read_as = {
        name: ReadAs("category", len(each.levels))
        if each.levels
        else ReadAs("date" if name in profile.dates else "number")
        for name, each in variables.items()
    }
    holes = {name: round(count) for name, count in profile.holes.items() if count}
    sizes = round(profile.rows), round(profile.dropped)
    return SampleSummary(*sizes, _losses(profile), None, tuple(notes), read_as, holes=holes)
