"""The estimates to calibrate and those of the controls: read from a table, or fitted to rows."""

from collections.abc import Mapping
from functools import partial
from typing import Unpack

import numpy as np
import pandas as pd
from scipy import special

from ....data import Block, Data, Rows, SampleSummary, TableKeywords, level_text, listing
from ....data.request import Request
from ....data.roles import Role
from ....errors import DataError
from ....io.cells import looks_numeric
from ....io.chunks import Chunk, Coded
from ....io.names import Header
from ....io.tables import open_table
from ....numerics.arrays import COLLINEAR_SHARE, Array, weighted_gram
from ....numerics.newton import MAX_EVALUATIONS

DESIGN = "covariates", "treatment"
RESPONSES = "outcome", "outcome_proxies"
# A table of more estimates than this is a table of rows, given by mistake.
MAX_ESTIMATES = 100_000
# No step of Newton's method moves a linear predictor by more than this (root mean square), so none overshoots far.
LONGEST_STEP = 1.0
# A coefficient has settled when its step is this small. Under separation the step stays near 1.
SETTLED = 1e-8
# It has run off once it passes this, a ratio of three million.
INFINITE = 15.0


def read_estimates(
    data: Data, names: Mapping[str, str], **table: Unpack[TableKeywords]
) -> tuple[pd.DataFrame, SampleSummary]:
    """The columns that `names` gives for `estimate`, `std_error`, `truth` and perhaps `term`."""
    for keyword in table.keys() - {"sheet", "encoding", "codes"}:
        if table.get(keyword) is not None:
            raise DataError(f"A table of estimates cannot honour {keyword}; it belongs to the analysis that made them.")
    opened = open_table(data, list(names.values()), table.get("sheet"), table.get("encoding"))
    request = Request(Header(opened.header))
    for keyword, name in names.items():
        request.add(name, keyword, Role(name, "category" if keyword == "term" else "number"))
    request.declare(table.get("codes") or {})
    source = opened.select(request.positions, request.readings)
    parts = source.reduce(lambda chunk: [_frame(names, chunk)], MAX_ESTIMATES + 1)
    if not parts:
        raise DataError("The table has no rows.")
    found = pd.concat(parts, ignore_index=True).dropna(how="all", subset=["estimate", "std_error", "truth"])
    if len(found) > MAX_ESTIMATES:
        raise DataError(f"The table has {len(found):,} estimates, and the limit is {MAX_ESTIMATES:,}.")
    found["term"] = (
        found.get("term", pd.Series()).reindex(found.index).fillna("row " + (found.index.to_series() + 1).astype(str))
    )
    for keyword, wrong in (("std_error", found["std_error"] <= 0), ("truth", found["truth"].abs() == np.inf)):
        for row in found[wrong].head(1).to_dict("records"):
            raise DataError(f"Column {names[keyword]!r} holds {row[keyword]:g} for {row['term']!r}. Correct that cell.")
    return found, SampleSummary(len(found), notes=tuple(source.notes))


def _frame(names: Mapping[str, str], chunk: Chunk) -> pd.DataFrame:
    columns = {}
    for keyword, name in names.items():
        column = chunk.columns[name]
        if keyword == "term":
            values = np.array([*column.labels.tolist(), None])[column.codes] if isinstance(column, Coded) else column
            columns[keyword] = np.array([None if pd.isna(each) else level_text(each) for each in values.tolist()])
        elif isinstance(column, Coded):
            text = [label for label in column.labels.tolist() if not looks_numeric(label)] or column.labels.tolist()
            raise DataError(
                f"Column {name!r} must hold numbers, but holds {listing(text)}. Correct or empty those cells."
            )
        else:
            columns[keyword] = np.asarray(column, dtype=float)
    return pd.DataFrame(columns)


def fit_estimates(rows: Rows, contrast: Array, scale: str) -> tuple[Array, Array, Array]:
    """Each response's regression on (1, X, A): its `contrast` of A's coefficients, the standard error, and its unit.

    The regression is linear, log-linear or logistic, as the `scale` asks. A difference's unit is the residual's
    standard deviation, and a log's is 1. An estimate that does not exist is NaN.
    """
    size, variables = 1 + rows.layout.width(*DESIGN), [rows.layout.variables[n] for n in rows.layout.names(*RESPONSES)]
    rows.require(size)
    gram, contrast = rows.role_gram(*DESIGN), np.concatenate([np.zeros(size - len(contrast)), contrast])
    means = rows.mean(_responses)
    coefficients, active = np.zeros((len(means), size)), np.flatnonzero([each.high > each.low for each in variables])
    with np.errstate(divide="ignore"):
        coefficients[active, 0] = {
            "difference": means,
            "ratio": np.log(np.abs(means)),
            "odds-ratio": special.logit(means),
        }[scale][active]
    levers, settled = np.zeros_like(coefficients), np.zeros(len(means), dtype=bool)
    for _ in range(MAX_EVALUATIONS):
        if not len(active):
            break
        equations, slopes = rows.reduce(partial(_newton_sums, scale, active, coefficients[active]), len(means))
        inverses = np.linalg.pinv(slopes / rows.n, rcond=COLLINEAR_SHARE**1.3, hermitian=True)
        steps, levers[active] = np.vecdot(inverses, equations[:, None]) / rows.n, inverses @ contrast
        if scale != "difference":
            steps /= np.maximum(np.sqrt(np.vecdot(steps @ gram, steps)) / LONGEST_STEP, 1)[:, None]
        coefficients[active] += steps
        # A covariate's level with no events never settles, and need not.
        settled[active] = (scale == "difference") | (np.abs(steps @ contrast) < SETTLED)
        active = active[~settled[active] & (np.abs(coefficients[active] @ contrast) < INFINITE)]

    def residuals(block: Block) -> Array:
        return np.asarray(_responses(block) - _mean(scale, block.matrix(*DESIGN) @ coefficients.T)[0])

    covariance = rows.score_covariance(lambda block: residuals(block) * (block.matrix(*DESIGN) @ levers.T), len(means))
    errors = np.sqrt(np.diag(covariance) * rows.sampling.small_sample_factor(size))
    spreads = np.sqrt(rows.mean(lambda block: residuals(block) ** 2))
    settled &= spreads**2 > COLLINEAR_SHARE * np.square([each.scale for each in variables])
    units = spreads if scale == "difference" else np.ones(len(means))
    return np.where(settled, coefficients @ contrast, np.nan), np.where(settled, errors, np.nan), units


def _responses(block: Block) -> Array:
    return np.array([block.column(name) for name in block.layout.names(*RESPONSES)], dtype=float).T


def _mean(scale: str, predictors: Array) -> tuple[Array, Array]:
    """The mean at some linear predictors, and its slope."""
    if scale == "difference":
        return predictors, np.ones((len(predictors), 1))
    mean = np.exp(predictors) if scale == "ratio" else special.expit(predictors)
    return mean, mean if scale == "ratio" else mean * (1 - mean)


def _newton_sums(scale: str, active: Array, coefficients: Array, block: Block) -> tuple[Array, Array]:
    design = block.matrix(*DESIGN)
    mean, slopes = _mean(scale, design @ coefficients.T)
    grams = [weighted_gram(design, block.weight * slope) for slope in slopes.T]
    return block.cross(_responses(block)[:, active] - mean, design), np.array(grams)
