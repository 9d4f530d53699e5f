"""The test of no effect at any level of the hidden confounder."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import pandas as pd

from ...data import Columns, Data, Role, TableKeywords, listing, prepare
from ...errors import NotIdentifiedError
from ...inference.intervals import Inference
from ...inference.rank import RankPolicy
from ...inference.table_rank import GroupedChiSquare
from ...numerics.arrays import Array
from ...numerics.tables import Correspondence, reciprocal
from ...results import Diagnostic, Diagnostics, Effect, TestResult
from ...results.estimand import check_treatment
from ...results.wording import number, p_equals, topic
from ...safeguards import Answer, Finding, Refit, Refuse, Safeguard, SafeguardNames, Safeguards
from ...safeguards.hidden_factors import HiddenLevels
from ..calls import study
from .discrete.bridge import levels_assumption
from .discrete.categories import as_categories
from .discrete.restrictions import LevelTests, bridge_test
from .discrete.strata import PROXY_ROLES, TABLE_ROLES, Strata
from .question import proxy_assumptions

BY_STRATUM = "The statistic by stratum"
# A level that is hinted at this faintly is counted. At 0.01, a graded confounder more than doubles the size.
HINT_LEVEL = 0.1


@dataclass(frozen=True)
class NullFit:
    """One bridge for all arms, for a confounder with `rank` levels. As stated, it has all that can be tested."""

    tests: LevelTests
    alpha: float
    ranks: range
    rank: int
    rank_is_given: bool
    unseen_variance: Array | float = 0.0
    estimand = None

    @classmethod
    def of(cls, strata: Strata, given: int | None, alpha: float) -> "NullFit":
        _, arms, z, w = strata.shape
        ranks = range(2, 1 + max(2, min(w, arms * z - 1)))
        return cls(LevelTests(strata), alpha, ranks, given or ranks[-1], given is not None)

    def with_rank(self, rank: int) -> "NullFit":
        return replace(self, rank=rank)

    def test_beyond(self, rank: int) -> GroupedChiSquare | None:
        return self.tests.beyond(rank)

    @cached_property
    def test(self) -> GroupedChiSquare:
        strata = self.tests.strata
        _require_restrictions(strata, self.rank)
        products = strata.table.products.copy()
        products[..., 1, 1] += self.unseen_variance * products[..., 0, 0]
        test = bridge_test(replace(strata, table=replace(strata.table, products=products)), self.rank, shared=True)
        assert test is not None
        return test

    def main(self, _: Answer["NullFit"]) -> Inference:
        """A test has no estimate for the record of safeguards to show."""
        return Inference()


@dataclass(frozen=True)
class NullLevels(HiddenLevels):
    """A spurious level only costs a test power, so a possible one is counted. Too few would pass for an effect."""

    policy: RankPolicy = field(default_factory=lambda: RankPolicy(HINT_LEVEL, HINT_LEVEL))

    def check(self, answer: Answer[Any]) -> Finding:
        fit: NullFit = answer.fit
        verdict, test = f"{fit.rank} hidden levels assumed", fit.test_beyond(fit.rank)
        if test is None:
            return Finding(
                Diagnostic.untested(self.diagnostic, f"{verdict}. The proxies have too few levels to look for more.")
            )
        doubtful = test.p_value <= RankPolicy.possible
        verdict += f". The test for another gives {p_equals(test.p_value)}" + (
            ", and one left out can pass for an effect." if doubtful else "."
        )
        reason = None if fit.rank_is_given else fit.tests.refutation(fit.rank)
        diagnostic = Diagnostic(self.diagnostic, test.statistic, test.p_value, verdict, doubtful)
        return Finding(diagnostic, Refuse(reason) if reason else None)


@dataclass(frozen=True)
class UnseenTail(Safeguard[NullFit]):
    """A small cell borrows the others' variance, since if it missed a skewed outcome's tail it looks precise.

    A cell of m rows makes up the share r / (m + r) of its shortfall from the pooled variance, where r is
    the outcome's largest standard score: the longer the tail, the more rows it takes to have seen it.
    """

    name = "unseen-tail"
    source = "Moderated variances (Smyth 2004); simulations of a log-normal outcome in a small arm"

    def choose(self, fit: NullFit) -> Refit[NullFit] | None:
        table, outcome = fit.tests.strata.table, fit.tests.strata.layout.variable("outcome")
        if outcome.two_valued:  # the table's tests allow for unseen events
            return None
        products = table.products.sum(axis=3, keepdims=True)
        squared_weights, per_weight = products[..., 0, 0], reciprocal(products[..., 0, 0])
        variances = products[..., 1, 1] * per_weight - (products[..., 0, 1] * per_weight) ** 2
        rows = table.shares.sum(axis=3, keepdims=True) ** 2 * per_weight
        shortfall = np.maximum(np.average(variances, weights=squared_weights) - variances, 0)
        unseen = shortfall * outcome.reach / (rows + outcome.reach)
        return Refit(
            replace(fit, unseen_variance=unseen), f"the smallest cell has {rows[rows > 0].min():,.0f} effective rows"
        )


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
    safeguards: SafeguardNames = "default",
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
        safeguards: "default"; "none" for the test as published; or the names of those to apply.
        alpha: The level at which the summary speaks of evidence.
        seed: Fixes every random choice.
        **table: How the rows were drawn, and how the table is read.

    Raises:
        DataError: The input is wrong.
        NotIdentifiedError: In some stratum an arm is empty, or the proxies leave nothing to test.
    """
    guards = Safeguards.of([NullLevels(), UnseenTail()], safeguards)
    roles = {
        "outcome": Role(outcome, "number", single=True),
        "treatment": Role.treatment(treatment),
        "treatment_proxies": Role(treatment_proxies),
        "outcome_proxies": Role(outcome_proxies),
        "covariates": Role.covariates(covariates),
    }
    rows = prepare(data, roles, categorical=categorical, seed=seed, **table)
    strata = Strata.of(as_categories(rows, TABLE_ROLES))
    layout, (size, arms) = strata.layout, strata.shape[:2]
    check_treatment(layout.variable("treatment"), None)
    strata.require_rows(np.ones((size, arms), dtype=bool))
    answer = guards.apply(NullFit.of(strata, hidden_levels, alpha))
    test, levels = answer.fit.test, answer.fit.rank

    names = layout.variable("outcome").name, layout.variable("treatment").name
    found = Inference(statistic=test.statistic, p_value=test.p_value)
    reason = "A test has no estimate; proximal(method='discrete') gives one."
    effect = Effect(names[1], found, None, *names, reason=reason, extra={"df": test.df})
    parts = {"stratum": [strata.label(i) for i in range(size)], "statistic": test.parts, "df": test.dfs}
    return TestResult(
        title="Proximal test of no effect",
        method="no-effect-test",
        effects=(effect,),
        diagnostics=Diagnostics(answer.diagnostics),
        assumptions=(*proxy_assumptions(layout), levels_assumption(levels)),
        sample=strata.sample(),
        alpha=alpha,
        seed=seed,
        record=answer.record,
        tables={BY_STRATUM: pd.DataFrame(parts)},
        details={"hidden_levels": levels, "strata": size},
        statistic=test.statistic,
        p_value=test.p_value,
        df=test.df,
        asked=topic([effect]),
        verdict=(
            f"There is {'' if test.p_value < alpha else 'no clear '}evidence that {names[1]} changes the mean of "
            f"{names[0]} at some level of the hidden confounder (chi-squared = {number(test.statistic)} "
            f"on {test.df:,} df, {p_equals(test.p_value)})."
            + ("" if test.p_value < alpha else " An effect is not ruled out.")
        ),
    )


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
