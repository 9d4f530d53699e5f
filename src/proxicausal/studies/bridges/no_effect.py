"""The test of no effect at any level of the hidden confounder."""

from typing import Unpack

import numpy as np
import pandas as pd

from ...data import Columns, Data, Role, TableKeywords, listing, prepare
from ...errors import NotIdentifiedError
from ...inference.intervals import Inference
from ...inference.rank import RankChoice, RankPolicy, choose_rank
from ...numerics.tables import Correspondence
from ...results import Diagnostic, Diagnostics, Effect, TestResult
from ...results.estimand import check_treatment
from ...results.wording import number, p_equals, topic
from ..calls import study
from .discrete.bridge import levels_assumption
from .discrete.categories import as_categories
from .discrete.restrictions import LevelTests, bridge_test
from .discrete.strata import PROXY_ROLES, TABLE_ROLES, Strata
from .question import proxy_assumptions

BY_STRATUM = "The statistic by stratum"


@study
def no_effect_test(
    data: Data,
    *,
    outcome: str,
    treatment: str,
    treatment_proxies: Columns,
    outcome_proxies: Columns,
    covariates: Columns | None = None,
    categorical: Columns | None = None,
    hidden_levels: int | None = None,
    alpha: float = 0.05,
    seed: int = 0,
    **table: Unpack[TableKeywords],
) -> TestResult:
    """Test that the treatment has no effect at any level of a hidden confounder, from categorical proxies.

    With no effect, one bridge h(W) serves every arm of a stratum: E[Y − h(W) | A, Z] = 0. The
    statistic is the least sum of squared standardised residuals over the cells of (A, Z), which
    is χ² on |A| |Z| − k degrees of freedom for each stratum (after Miao, Geng and Tchetgen
    Tchetgen 2018). It needs less of the treatment proxies than an estimate does.

    Args:
        data: A pandas, polars, Arrow or Dask table, or a file's path.
        outcome: The outcome, whose mean is compared.
        treatment: The treatment: two values or categories.
        treatment_proxies: Categorical signs of the confounder that do not affect the outcome.
        outcome_proxies: Categorical signs of the confounder that the treatment does not affect.
        covariates: Measured confounders, whose combinations are the strata.
        categorical: Numeric columns to read as categories, however many values they take.
        hidden_levels: The number of levels of the confounder; estimated if not given.
        alpha: The level at which the summary speaks of evidence.
        seed: Fixes every random choice.
        **table: How the rows were drawn, and how the table is read.

    Raises:
        DataError: The input is wrong.
        NotIdentifiedError: In some stratum an arm is empty, or the proxies leave nothing to test.
    """
    roles = {
        "outcome": Role(outcome, "number", single=True),
        "treatment": Role.treatment(treatment),
        "treatment_proxies": Role(treatment_proxies),
        "outcome_proxies": Role(outcome_proxies),
        "covariates": Role.covariates(covariates),
    }
    rows = prepare(data, roles, categorical=categorical, seed=seed, **table)
    strata = Strata.of(as_categories(rows, TABLE_ROLES))
    layout, (size, arms, z, w) = strata.layout, strata.shape
    check_treatment(layout.variable("treatment"), None)
    strata.require_rows(np.ones((size, arms), dtype=bool))
    counts = range(hidden_levels or 2, 1 + (hidden_levels or max(2, min(w, arms * z - 1))))
    # A spurious level only costs the test power, so a possible one is counted.
    tests = LevelTests(strata)
    hidden = choose_rank(tests.beyond, counts, RankPolicy(certain=RankPolicy.possible))
    if not hidden_levels and (reason := tests.refutation(hidden.count)):
        raise NotIdentifiedError(reason)
    _require_restrictions(strata, hidden.count)
    test = bridge_test(strata, hidden.count, shared=True)
    assert test is not None

    names = layout.variable("outcome").name, layout.variable("treatment").name
    found = Inference(statistic=test.statistic, p_value=test.p_value)
    reason = "A test has no estimate; proximal(method='discrete') gives one."
    effect = Effect(names[1], found, None, *names, reason=reason, extra={"df": test.df})
    parts = {"stratum": [strata.label(i) for i in range(size)], "statistic": test.parts, "df": test.dfs}
    return TestResult(
        title="Proximal test of no effect",
        method="no-effect-test",
        effects=(effect,),
        diagnostics=Diagnostics([_levels_diagnostic(hidden)]),
        assumptions=(*proxy_assumptions(layout), levels_assumption(hidden.count)),
        sample=strata.sample(),
        alpha=alpha,
        seed=seed,
        tables={BY_STRATUM: pd.DataFrame(parts)},
        details={"hidden_levels": hidden.count, "strata": size},
        statistic=test.statistic,
        p_value=test.p_value,
        df=test.df,
        asked=topic([effect]),
        verdict=(
            f"There is {'' if test.p_value < alpha else 'no clear '}evidence that {names[1]} changes the mean of "
            f"{names[0]} at some level of the hidden confounder (chi-squared = {number(test.statistic)} "
            f"on {test.df:,} df, {p_equals(test.p_value)})."
        ),
    )


def _levels_diagnostic(hidden: RankChoice) -> Diagnostic:
    verdict, test = f"{hidden.count} hidden levels assumed.", hidden.test
    if test is None:
        return Diagnostic.untested("hidden_levels", f"{verdict} The proxies have too few levels to look for more.")
    verdict += f" The test for another gives {p_equals(test.p_value)}."
    return Diagnostic("hidden_levels", test.statistic, test.p_value, verdict, hidden.doubtful)


def _require_restrictions(strata: Strata, levels: int) -> None:
    """Each stratum's table of (A, Z) by W must have rank k, and more than k rows."""
    stacked = strata.table.shares.reshape(strata.shape[0], -1, strata.shape[3])
    ranks = strata.ranks(Correspondence.of(stacked), strata.arm_rows.sum(axis=1))
    cells = stacked.any(axis=2).sum(axis=1)
    z, w = (listing(strata.layout.names(role)) for role in PROXY_ROLES)
    for stratum in np.flatnonzero((ranks < levels) | (cells <= levels))[:1].tolist():
        fault = (
            "has too few levels"
            if min(cells[stratum] - 1, stacked[stratum].any(axis=0).sum()) < levels
            else "is singular"
        )
        raise NotIdentifiedError(
            f"In {strata.name(stratum)}, the table of the treatment and {z} by {w} {fault}: a confounder with "
            f"{levels} levels needs rank {levels} and {levels + 1} rows, and it has rank {ranks[stratum]} and "
            f"{cells[stratum]}. Add a proxy, or merge strata."
        )
