"""From a table and its roles to checked, standardised `Rows`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from ..errors import DataError
from ..io.names import listing
from ..io.tables import Data
from ..io.vectors import finding_vectors
from .arms import described
from .copies import without_copies
from .designs import parallel_series, with_design
from .first_pass import FirstPass, first_pass, refuse_codes, stacked, variables_of
from .keywords import ROW_ORDER, TableKeywords
from .layout import Layout
from .panels import Levels, crowded_covariates, net_of_effects
from .plan import Plan, limit_wide
from .profile import Profile
from .reporting import require_rows, sample_summary
from .roles import Columns, Role, as_names, is_treatment
from .row_order import in_row_order, row_order_evidence
from .rows import Rows
from .short_panels import refuse_short_panels
from .stacks import Imputation
from .terms import TERM_SAMPLE_ROWS, Term

# No standard error means anything on fewer rows than this, unless many outcomes share what they know of the noise.
MIN_ROWS = 8
# The Gram matrix of this many encoded columns takes 32 MB, and a second to factorise.
MAX_COLUMNS = 2000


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
    plan = stacked(Plan.of(data, roles, keywords, categorical, absorb or (), imputation, vectors or {}), seed)
    first = first_pass(plan)

    may_absorb = absorb is not None and not (imputation or plan.wide)
    if may_absorb and (crowded := crowded_covariates(plan.request, first.profile, modifiers)):
        roles = plan.with_covariates([name for name in plan.names["covariates"] if name not in crowded])
        rows: Rows = again(roles, categorical=plan.request.categories_but(crowded), absorb=[*plan.effects, *crowded])
        return replace(rows, summary=rows.summary.noting(f"Absorbed for having so many levels: {listing(crowded)}."))
    require_rows(first.profile, least_rows)
    levels = Levels.of(first.source, first.profile, plan.sampling, plan.effects) if plan.effects else None
    if levels and len(levels.lone):
        first = first_pass(plan, levels.lone)
        require_rows(first.profile, least_rows)
    if few := _unfitted_series(plan, first.profile):
        roles = plan.with_covariates([*plan.names["covariates"], *few])
        rows = again(roles, categorical=[*as_names(categorical, "categorical"), *few], absorb=absorb)
        return replace(rows, summary=rows.summary.noting(f"{listing(few)} has few series, so it is a covariate too."))

    rows = with_design(_encoded(plan, first, seed), first.everyone, first.profile, keywords)
    refuse_codes(rows, plan.request, first.profile)
    rows = _with_roles(rows, plan)
    refuse_short_panels(plan.packed, plan.request, rows, plan.effects)
    rows = net_of_effects(rows, levels, plan.roles, modifiers) if levels else without_copies(rows, plan.roles)
    if keywords.get("time") == ROW_ORDER and not rows.sampling.clustered:
        rows = in_row_order(rows, plan.roles)
    elif evidence := row_order_evidence(rows, plan.roles):
        rows = replace(rows, summary=replace(rows.summary, row_order=evidence))
    return _with_arms(rows, plan, main_treatment)


def _unfitted_series(plan: Plan, profile: Profile) -> list[str]:
    """What all of a series shares cannot be judged from a few of them, so such a column must be a covariate."""
    request = plan.request
    fitted = {request.positions[name] for name in (*request.roles, *plan.effects.values())}
    few = [name for name in parallel_series(plan.sampling, profile) if request.header.find(name) not in fitted]
    if few and "covariates" not in plan.roles:
        raise DataError(f"{few[0]!r} marks too few series to compare, and this method takes no covariates.")
    return few


def _encoded(plan: Plan, first: FirstPass, seed: int) -> Rows:
    """Rows whose columns are encoded, but have no roles yet and are taken as independent."""
    profile, readings = first.profile, plan.request.readings
    assert profile.moments is not None
    variables = variables_of(plan.request, profile)
    layout = Layout(
        {},
        variables,
        plan.sampling,
        mean_weight=profile.moments.weight / profile.rows,
        seed=seed,
        codes={name: reading for name, reading in readings.items() if reading.missing or reading.real},
        vectors=plan.vectors,
    )
    summary, effective_n = sample_summary(plan, first, variables), profile.moments.weight**2 / profile.squared_weight
    rows = Rows(first.source, layout, summary, profile.rows, effective_n, profile.stored_rows, profile.incomplete)
    if (stack := plan.stack) is None:
        return rows
    summary = replace(summary, imputations=stack.count, imputed=stack.imputed)
    return replace(rows, summary=summary, imputations=stack.count, between=1 + 1 / stack.count)


def _with_roles(rows: Rows, plan: Plan) -> Rows:
    """Fit the terms, and give each role its parts."""
    variables, wanted = rows.layout.variables, plan.request.terms
    sample = rows.sample(TERM_SAMPLE_ROWS) if wanted else None
    terms = {
        text: Term.fit(text, [variables[name] for name in inputs.names], inputs.computed, sample)
        for text, (_, _, inputs) in wanted.items()
        if sample is not None
    }
    parts = {key: tuple(terms.get(name) or variables[name] for name in plan.names[key]) for key in plan.roles}
    layout = replace(rows.layout, roles=parts)
    limit_wide({key: layout.width(key) for key in plan.wide})
    width = layout.width(*(key for key, role in plan.roles.items() if role.checked and key not in plan.wide))
    if width > MAX_COLUMNS:
        raise DataError(
            f"The roles make {width:,} columns once categories are spelled out, and the limit is "
            f"{MAX_COLUMNS:,}. Use fewer columns, or merge categories."
        )
    return replace(rows, layout=layout)


def _with_arms(rows: Rows, plan: Plan, treatment: str | None) -> Rows:
    """Count the clusters in the treatment's arms, and describe them."""
    rows = rows.with_arm_clusters() if len(plan.names.get("treatment", ())) == 1 else rows
    keyed = {name: plan.request.keyword(name) for name in rows.layout.variables}
    treatment = treatment or next((name for name, role in keyed.items() if is_treatment(role)), None)
    return rows if treatment is None else described(rows, keyed, treatment)
