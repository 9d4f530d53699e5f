"""The test of no effect at any level of the hidden confounder."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd

from ...data import Columns, Data, Role, TableKeywords, listing, prepare
from ...errors import NotIdentifiedError
from ...inference.intervals import Inference
from ...numerics.tables import Correspondence
from ...presentation.outline import ROWS_SHOWN
from ...results import Diagnostics, Effect, Result
from ...results.estimand import check_treatment
from ...results.wording import number, p_equals
from ..calls import study
from .discrete.categories import as_categories
from .discrete.levels import HiddenLevels
from .discrete.restrictions import bridge_test
from .discrete.strata import PROXY_ROLES, TABLE_ROLES, Strata
from .discrete.verdicts import levels_assumption
from .question import proxy_assumptions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BY_STRATUM = "The statistic by stratum"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class NoEffectTest(Result):
    """A χ² `statistic` on `df` degrees of freedom, and its `p_value`. `tidy()` holds them in one row."""

    df: int

    @property
    def statistic(self) -> float:
        return self.effects[0].inference.statistic

    @property
    def p_value(self) -> float:
        return self.effects[0].inference.p_value

    def headline(self) -> str:
        main = self.effects[0]
        return (
            f"There is {'' if self.p_value < self.alpha else 'no clear '}evidence that {main.treatment} changes the "
            f"mean of {main.outcome} at some level of the hidden confounder (chi-squared = {number(self.statistic)} "
            f"on {self.df:,} df, {p_equals(self.p_value)})."
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each stratum's part of the statistic, beside its expected value under no effect."""
        from ...presentation import plots

        table = self.tables[BY_STRATUM].nlargest(ROWS_SHOWN, "statistic")
        ax, rows = plots.axes(ax, height=1.7 + 0.33 * len(table)), np.arange(len(table))
        ax.barh(rows, table["statistic"], height=0.6, color=plots.ADJUSTED, label="Observed")
        ax.plot(table["df"], rows, "D", color=plots.CRUDE, label="Expected with no effect")
        ax.set_yticks(rows, [plots.plain(label, plots.LABEL_CHARACTERS) for label in table["stratum"]])
        ax.set(xlabel="Chi-squared statistic", ylim=(len(table) - 0.5, -0.5))
        plots.legend_above(ax)
        return ax

    def figures(self) -> dict[str, Callable[["Axes"], object]]:
        return {BY_STRATUM: self.plot}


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
) -> NoEffectTest:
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
    hidden = HiddenLevels.of(strata, hidden_levels, most=min(w, arms * z - 1)).allowing_doubt(strata)
    _require_restrictions(strata, hidden.count)
    verdict = bridge_test(strata, hidden.count, shared=True)

    test, names = verdict.test, (layout.variable("outcome").name, layout.variable("treatment").name)
    found = Inference(statistic=test.statistic, p_value=test.p_value)
    reason = "A test has no estimate; proximal(method='discrete') gives one."
    parts = {"stratum": [strata.label(i) for i in range(size)], "statistic": verdict.parts, "df": verdict.df}
    return NoEffectTest(
        title="Proximal test of no effect",
        method="no-effect-test",
        effects=(Effect(names[1], found, None, *names, reason=reason, extra={"df": test.df}),),
        diagnostics=Diagnostics([hidden.diagnostic()]),
        assumptions=(*proxy_assumptions(layout), levels_assumption(hidden.count)),
        sample=strata.sample(),
        alpha=alpha,
        seed=seed,
        tables={BY_STRATUM: pd.DataFrame(parts)},
        details={"hidden_levels": hidden.count, "strata": size},
        df=test.df,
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
