"""The first pass over a table: which rows are analysed, and how each column is encoded."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..errors import DataError
from ..io.chunks import Source
from ..numerics.arrays import Array
from .filters import never_at_risk, numbered, outside, without
from .imputer import impute
from .layout import Layout, Variable
from .missing_codes import refuse_no_answer_levels, refuse_shared_levels, refuse_spikes
from .plan import Plan
from .profile import Profile, profile_chunk
from .request import Request
from .rereading import first_readings, settled
from .roles import is_proxy
from .rows import BLOCK_ROWS, Rows, block_rows
from .stacks import SHARE, Stack, gathered, require_room
from .summary import SampleSummary
from .variables import categorical_variable, numeric_variable

# Roles with more columns than this are not searched for columns with few values.
MAX_TALLIED = 200
# The first pass makes many small calls for each column, so it takes this many blocks at a time,
FIRST_PASS_BLOCKS = 4
# unless the columns are more than this, when a block alone takes 16 MB.
MOST_BATCHED_COLUMNS = 2000


@dataclass(frozen=True)
class FirstPass:
    """All rows, those to analyse, and the profile of the latter."""

    everyone: Source
    source: Source
    profile: Profile


def first_pass(plan: Plan, lone: Array | None = None) -> FirstPass:
    """`lone` holds the numbers of further rows to leave out."""
    request, sampling = plan.request, plan.sampling
    covariates = frozenset(name for name, role in request.roles.items() if role.covariate)
    others = request.roles.keys() - covariates
    if len(others) > MAX_TALLIED:
        others = {name for name in others if request.roles[name].single}
    spared = frozenset(name for name, role in request.roles.items() if role.may_be_missing)
    summarise = partial(profile_chunk, sampling=sampling, covariates=covariates, tallied=others, may_be_missing=spared)
    readings, unsettled = first_readings(request), set(request.readings)
    while True:
        source = everyone = plan.stack or plan.table.select(request.positions, readings)
        source = without(source, partial(outside, sampling.subset)) if sampling.subset else source
        source = source if lone is None else without(source, partial(numbered, lone))
        source = without(source, partial(never_at_risk, plan.at_risk)) if plan.at_risk else source
        blocks = FIRST_PASS_BLOCKS if len(readings) <= MOST_BATCHED_COLUMNS else 1
        profile = source.reduce(summarise, blocks * block_rows(len(readings))) or Profile()
        # A column that is text in only some parts of a file is read again, as text throughout.
        changes = {name: replace(readings[name], kind="category") for name in profile.coded & profile.numeric}
        if not changes:
            changes = {
                name: new for name in sorted(unsettled & profile.coded) if (new := settled(name, request, profile))
            }
            unsettled -= changes.keys()
        if not changes:
            return FirstPass(everyone, source, profile)
        readings |= changes


def stacked(plan: Plan, seed: int) -> Plan:
    """The plan for reading the imputed tables, where the call asks for any, in place of the table."""
    if plan.imputation is None:
        return plan
    request, sampling, how = plan.request, plan.sampling, plan.imputation
    lenient = replace(request, roles={name: replace(role, may_be_missing=True) for name, role in request.roles.items()})
    first = first_pass(replace(plan, request=lenient, at_risk=()))
    profile = first.profile
    if not profile.rows:
        raise DataError("The table has no usable rows.")
    require_room(profile.stored_rows * len(request.positions))
    whole = gathered(first.everyone, BLOCK_ROWS[1])
    if how.column is not None:
        stack = Stack.read(whole, how.column, sampling.counts)
    else:
        # A code for missing is looked for first, since imputing would blur it.
        variables = variables_of(lenient, profile)
        sizes = profile.rows, profile.rows, profile.stored_rows
        observed = Rows(first.source, Layout({}, variables, sampling), SampleSummary(0), *sizes, profile.incomplete)
        refuse_spikes(observed, list(variables.values()), request.roles, request.readings)
        roles: dict[str, list[str]] = {}
        for name in request.roles:
            roles.setdefault(request.keyword(name), []).append(name)
        stack = impute(whole, roles, sampling, how, seed)
    shares = replace(sampling, counts=sampling.counts or SHARE)
    return replace(plan, stack=replace(stack, notes=first.everyone.notes), sampling=shares)


def variables_of(request: Request, profile: Profile) -> dict[str, Variable]:
    """How each column of a role is encoded."""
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


def refuse_codes(rows: Rows, request: Request, profile: Profile) -> None:
    """Refuse values that look like codes for missing."""
    variables = list(rows.layout.variables.values())
    proxies = [each for each in variables if is_proxy(request.keyword(each.name))]
    if (weights := rows.layout.sampling.weights) is not None:
        assert profile.moments is not None
        at = list(request.positions).index(weights)
        variables.append(Variable(weights, low=profile.moments.low[at], high=profile.moments.high[at]))
    refuse_spikes(rows, variables, request.roles, request.readings)
    refuse_shared_levels(rows, proxies, request.readings)
