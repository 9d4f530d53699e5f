"""Table 1: the rows, events, means and standardised differences of each treatment arm."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..data import Variable, level_text, natural_order
from ..data.arms import Arms
from ..io.cells import looks_numeric
from ..numerics.arrays import Array
from . import wording

# A paper's table gives means to this many digits of their spread.
SPREAD_DIGITS = 3


@dataclass(frozen=True)
class _Line:
    """One statistic in each group. A mean or a share has the `variances` behind its standardised difference."""

    variable: str | None
    level: str | None
    statistic: str
    values: Array
    variances: Array | None = None

    @property
    def difference(self) -> float:
        """(m − m₀) / √((v + v₀) / 2) against the first group, at its largest (Austin 2009)."""
        if self.variances is None:
            return math.nan
        gaps = self.values[1:] - self.values[0]
        with np.errstate(divide="ignore", invalid="ignore"):
            found = np.where(gaps == 0, 0, gaps / np.sqrt((self.variances[1:] + self.variances[0]) / 2))
        return float(max(found[~np.isnan(found)], key=abs, default=math.nan))


def frame(arms: Arms) -> pd.DataFrame:
    rows = []
    for line in _lines(arms):
        names = line.variable, line.level, arms.parts.get(line.variable or "")
        rows.append((*names, line.statistic, *line.values, line.difference))
        if line.statistic == "mean" and line.variances is not None:
            rows.append((*names, "sd", *np.sqrt(line.variances), math.nan))
    return pd.DataFrame(rows, columns=["variable", "level", "role", "statistic", *_groups(arms, {}), "std_difference"])


def as_text(arms: Arms, labels: Mapping[str, str], safe: Callable[[str], str] = str) -> list[list[str]]:
    """As a paper prints it, the header first. `safe` is applied to whatever holds the user's words."""
    table = [["", *map(safe, _groups(arms, labels)), "Std. difference"]]
    for line in _lines(arms):
        title = labels.get(line.variable or "", line.variable or "Rows")
        title += "" if line.level is None else f" = {line.level}"
        if line.statistic == "mean" and line.variances is not None:
            spreads = np.sqrt(line.variances)
            show = wording.alike(np.nanmax([*spreads, 0]) or np.nanmax([*np.abs(line.values), 0]), SPREAD_DIGITS)
            cells = [f"{show(mean)} ({show(sd)})" for mean, sd in zip(line.values, spreads, strict=True)]
        else:
            cells = [f"{100 * value:.1f}" if line.statistic == "share" else f"{value:,.0f}" for value in line.values]
        unit = {"mean": ", mean (SD)", "share": ", percent", "events": ", events"}.get(line.statistic, "")
        difference = "" if math.isnan(line.difference) else f"{round(line.difference, 2) + 0.0:.2f}"
        table.append([safe(title) + unit, *cells, difference])
    return table


def _groups(arms: Arms, labels: Mapping[str, str]) -> list[str]:
    """A dose with a gap can leave a group empty."""
    return [group for group, rows in zip(arms.names(labels), arms.sums.rows, strict=True) if rows]


def _lines(arms: Arms) -> list[_Line]:
    sums, filled = arms.sums, arms.sums.rows > 0
    rows, lines = sums.rows[filled].round(6), {}  # an imputed table's rows count for fractions
    with np.errstate(divide="ignore", invalid="ignore"):
        for j, number in enumerate(arms.numbers):
            own = sums.totals[filled, j], sums.powers[:, filled, j]
            lines[number.name] = list(_of_number(arms, number, rows, *own))
        for category in arms.categories:
            lines[category.name] = list(_of_category(arms, category, *sums.levels[category.name][:, filled]))
    ordered = [line for name in arms.parts for line in lines[name]]
    return [_Line(None, None, "rows", rows), *sorted(ordered, key=lambda line: line.statistic != "events")]


def _of_number(arms: Arms, number: Variable, rows: Array, totals: Array, powers: Array) -> Iterator[_Line]:
    roles, scale = set(arms.parts.values()), number.scale if math.isfinite(number.scale) else 0.0
    is_outcome = arms.parts[number.name] in ("outcome", "outcomes") and "event" not in roles
    scores = powers[1] / powers[0]
    means = number.centre + scale * scores
    # The weights of the cells seen sum to about their number, so this is the usual n / (n − 1).
    seen = rows * powers[0] / arms.sums.weights[arms.sums.rows > 0]
    totals = number.centre * seen + scale * totals
    if is_outcome and "person_time" in roles:
        yield _Line(number.name, None, "events", totals.round(6))
    if number.two_valued and (number.low, number.high) == (0, 1):
        if is_outcome and "person_time" not in roles:
            yield _Line(number.name, None, "events", totals.round(6) + 0.0)
        shares = means.round(12).clip(0, 1) + 0.0
        yield _Line(number.name, None, "share", shares, shares * (1 - shares))
        return
    variances = scale**2 * (powers[2] / powers[0] - scores**2).round(12).clip(0) * seen / (seen - 1)
    yield _Line(number.name, None, "mean", means, variances)


def _of_category(arms: Arms, category: Variable, counts: Array, weights: Array) -> Iterator[_Line]:
    """The first of two levels, and an event's level 0, go without saying."""
    role, size = arms.parts[category.name], len(category.levels)
    is_event = role == "event" or (role in ("outcome", "outcomes") and size == 2)
    first = int(size == 2 or (is_event and category.levels[0] == 0))
    shares = weights / weights.sum(axis=1, keepdims=True)
    lines = list(zip(category.levels, counts.T, shares.T, strict=True))
    # A covariate's commonest level was moved to the front for the fit.
    if role.endswith("covariates") and (size == 2 or all(map(looks_numeric, category.levels))):
        lines.sort(key=lambda line: natural_order(line[0]))
    for level, count, share in lines[first:]:
        if is_event:
            yield _Line(category.name, level_text(level), "events", count.round(6))
        yield _Line(category.name, level_text(level), "share", share, share * (1 - share))
