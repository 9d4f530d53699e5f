"""The two kinds of condition behind the rules, as tests that can be run on any columns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Unpack

import numpy as np
import pandas as pd

from ...data import Block, Columns, Data, Role, Rows, TableKeywords, columns_of, prepare
from ...equations.iv import rank_tests
from ...errors import DataError
from ...inference.intervals import Inference, chi2_tail
from ...inference.rank import ChiSquare
from ...numerics.arrays import Array, canonical_forms, orthonormal_forms
from ...results import Diagnostic, Diagnostics, Effect, TestResult
from ...results.wording import in_words, number, p_equals
from ..calls import require_whole, study
from .independence import Probe, covariance_of, non_gaussianity, paired_features, residual_dependence
from .moments import Standardiser, effective_rows

CORRELATIONS = "Canonical correlations"
NO_ESTIMATE = "This is a test, and it gives no estimate."
# The tests multiply the two sides column by column, and `gin_test` first multiplies the left in pairs.
MAX_RANK_COLUMNS, MAX_GIN_COLUMNS = 50, 10


@study
def rank_test(
    data: Data,
    *,
    left: Columns,
    right: Columns,
    rank: int | None = None,
    covariates: Columns | None = None,
    categorical: Columns | None = None,
    alpha: float = 0.05,
    **table: Unpack[TableKeywords],
) -> TestResult:
    """Test that the covariances between two sets of columns have at most a given rank.

    Under the null, every product of a left and a right canonical variate beyond the first `rank` has
    mean zero. The test is Wald's, with a sandwich covariance, so it needs neither normality nor equal
    variances. If the true rank is lower still, it is conservative.

    Args:
        data: A pandas, polars, Arrow or Dask table, or a file's path.
        left: The numeric columns on one side of the block.
        right: Those on the other side. A column may be on both.
        rank: The largest rank allowed; by default, one short of full.
        covariates: Columns or formulaic terms to take out first.
        categorical: Numeric covariates to read as categories.
        alpha: The level at which the summary speaks of rejection.
        **table: How the rows were drawn, and how the table is read.

    Raises:
        DataError: The input is wrong.
    """
    sides = _Sides.named(data, left, right, covariates, MAX_RANK_COLUMNS, table)
    full = min(len(sides.left), len(sides.right))
    rank = full - 1 if rank is None else rank
    require_whole("rank", rank, 0, full - 1)
    rows = prepare(data, sides.roles(covariates), categorical=categorical, **table)
    rows.require(rows.layout.width("covariates", "left or right"))
    variables, correlation, _ = Standardiser.of(rows, "left or right")
    first, second, correlations = canonical_forms(correlation, *sides.forms(len(correlation)))
    test = _beyond(rows, partial(_centred, variables, np.zeros(len(correlation))), first, second, rank)
    condition = f"the covariances of ({', '.join(sides.left)}) with ({', '.join(sides.right)}) have rank at most {rank}"
    return _result("rank", condition, rows, test, correlations, rank, alpha)


@study
def gin_test(
    data: Data,
    *,
    left: Columns,
    right: Columns,
    covariates: Columns | None = None,
    categorical: Columns | None = None,
    alpha: float = 0.05,
    **table: Unpack[TableKeywords],
) -> TestResult:
    """Test the generalised independent noise condition: some combination of `right` is independent of `left`.

    The combination r is compared with bounded features of `left`, and then bounded features of r are.
    The statistic is that of the test with the smaller p-value, and the p-value is doubled. Time is
    linear in the rows. On Gaussian data the condition holds whenever `right` has more columns than `left`.

    Args:
        data: A pandas, polars, Arrow or Dask table, or a file's path.
        left: The numeric columns of which the combination should be independent.
        right: The numeric columns that are combined. A column may be on both sides.
        covariates: Columns or formulaic terms to take out first.
        categorical: Numeric covariates to read as categories.
        alpha: The level at which the summary speaks of rejection.
        **table: How the rows were drawn, and how the table is read.

    Raises:
        DataError: The input is wrong.
    """
    sides = _Sides.named(data, left, right, covariates, MAX_GIN_COLUMNS, table)
    rows = prepare(data, sides.roles(covariates), categorical=categorical, **table)
    variables, correlation, _ = Standardiser.of(rows, "left or right")
    size, count, rank = len(correlation), len(sides.left), len(sides.right) - 1
    read = partial(paired_features, variables, *np.triu_indices(count, 1))
    means, covariance = covariance_of(rows, read, 3 * size + count**2)
    of_left = np.append(np.arange(3 * size) % size < count, np.ones(len(means) - 3 * size, dtype=bool))
    partners = orthonormal_forms(covariance, np.eye(len(means))[:, of_left])
    rows.require(rows.layout.width("covariates") + partners.shape[1] + rank)
    if partners.shape[1] <= rank:
        raise DataError(f"right has {rank + 1} columns, too many to test against {in_words(sides.left)}. Use fewer.")
    first, second, correlations = canonical_forms(covariance, partners, sides.forms(len(means))[1])
    n = effective_rows(rows, variables, correlation)
    tests = {
        "combination": _beyond(rows, partial(_centred, read, means), first, second, rank),
        "bent_combination": _bent_residual(rows, read, means, second[:, -1], partners, n),
    }
    worst = min(tests.values(), key=lambda test: test.p_value)
    checks = [
        Diagnostic(name, test.statistic, test.p_value, f"Its dependence on the left side has {p_equals(test.p_value)}.")
        for name, test in tests.items()
    ]
    checks.append(non_gaussianity(means[size : 3 * size], n))
    condition = f"a combination of {in_words(sides.right)} is independent of {in_words(sides.left)}"
    test = ChiSquare(worst.statistic, worst.df, min(len(tests) * worst.p_value, 1.0))
    return _result("gin", condition, rows, test, correlations, rank, alpha, Diagnostics(checks))


@dataclass(frozen=True)
class _Sides:
    """Two lists of columns that may overlap. They are read as one role, the left first."""

    left: list[str]
    right: list[str]

    @classmethod
    def named(
        cls, data: Data, left: Columns, right: Columns, covariates: Columns | None, most: int, table: TableKeywords
    ) -> "_Sides":
        sides = {
            side: Role(columns_of(data, side, {side: given, "covariates": covariates}, **table)).names(side)
            for side, given in (("left", left), ("right", right))
        }
        for keyword, names in sides.items():
            if len(names) > most:
                raise DataError(f"{keyword} names {len(names):,} columns, and the limit is {most}.")
            if repeated := [name for name in names if names.count(name) > 1]:
                raise DataError(f"Column {repeated[0]!r} is named twice in {keyword}.")
        if len({*sides["left"], *sides["right"]}) == 1:
            raise DataError("left and right name the same single column, so there is nothing to test.")
        return cls(**sides)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.left + self.right))

    def roles(self, covariates: Columns | None) -> dict[str, Role]:
        return {"left or right": Role(self.names, "number"), "covariates": Role.covariates(covariates)}

    def forms(self, features: int) -> tuple[Array, Array]:
        identity = np.eye(features)
        return identity[:, : len(self.left)], identity[:, [self.names.index(name) for name in self.right]]


def _centred(read: Callable[[Block], Array], means: Array, block: Block) -> Array:
    return read(block).T - means


def _beyond(rows: Rows, features: Callable[[Block], Array], left: Array, right: Array, rank: int) -> ChiSquare:
    # The first of `rank_tests` skips one variate on each side, so one is put before those to be tested.
    left, right = (np.pad(forms[:, rank:], ((0, 0), (1, 0))) for forms in (left, right))
    return rank_tests(rows, features, left, right)[0]


def _bent_residual(
    rows: Rows, read: Callable[[Block], Array], means: Array, form: Array, partners: Array, n: float
) -> ChiSquare:
    every = np.arange(len(means))
    cross = residual_dependence(rows, read, means, [Probe(every, form[None], every)])[0] @ partners
    statistic = n * float(np.sum(cross**2))
    return ChiSquare(statistic, cross.size, chi2_tail(statistic, cross.size))


def _result(
    method: str,
    condition: str,
    rows: Rows,
    test: ChiSquare,
    correlations: Array,
    rank: int,
    alpha: float,
    diagnostics: Diagnostics = Diagnostics(),  # noqa: B008 (a tuple)
) -> TestResult:
    inference = Inference(statistic=test.statistic, p_value=test.p_value)
    order = np.arange(1, len(correlations) + 1)
    return TestResult(
        title={"rank": "Rank test", "gin": "Test of generalised independent noise"}[method],
        method=method,
        effects=(Effect(method, inference, estimand="test", label=f"{method} test", reason=NO_ESTIMATE),),
        diagnostics=diagnostics,
        assumptions=("The covariates act linearly on every column.",) if rows.layout.width("covariates") else (),
        sample=rows.summary,
        alpha=alpha,
        tables={CORRELATIONS: pd.DataFrame({"order": order, "correlation": correlations, "tested": order > rank})},
        details={"df": test.df, "rank": rank},
        statistic=test.statistic,
        p_value=test.p_value,
        df=test.df,
        asked=f"Whether {condition}",
        verdict=f"The data {'reject' if test.p_value < alpha else 'do not reject'} that {condition} "
        f"(chi-squared = {number(test.statistic)} on {test.df:,} df, {p_equals(test.p_value)}).",
    )
