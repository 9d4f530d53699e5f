"""A simulated design, and how an estimator fares on it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
from scipy.stats import iqr, norm

import proxicausal as pc

HEADER = [
    "Method",
    "Design",
    "Kind",
    "Rows",
    "Runs",
    "Bias",
    "RMSE",
    "Coverage %",
    "Median width",
    "Width / needed",
    "Unbounded %",
    "Refused %",
    "",
]
MISSED = "**missed**"
# A design misses when it is this many Monte Carlo standard errors past a limit: one run in a hundred by chance.
CHANCE_ERRORS = 2.33
# An interquartile range from fewer runs is off by a third too often to judge a width by.
FEWEST_FOR_WIDTH = 50


def main_effect(result, simulation):
    effect = result.effects[0].inference
    return [(effect.estimate, effect.confidence_set, simulation.effect)]


@dataclass(frozen=True)
class Design:
    """One row of the table.

    Attributes:
        method: The row's label for the estimator.
        simulate: Takes `seed=` and gives a `pc.datasets.Simulation`.
        kind: Whether the assumptions hold, hold only weakly, or fail.
        function, keywords: The call: `pc.<function>(data, **roles, **keywords)`. `function` may
            also be a callable of the same form.
        score: From a result and its simulation, (estimate, pieces of its set, truth) for each
            number that is judged. A NaN estimate counts as a refusal.
        most_wrong: The share of samples whose interval may miss; `None` where no data can expose the fault.
        most_width: For a valid design, the most that "Width / needed" may be.
    """

    method: str
    name: str
    simulate: Callable
    kind: Literal["valid", "weak", "broken"] = "valid"
    function: str | Callable = "proximal"
    keywords: Mapping = field(default_factory=dict)
    runs: int = 1000
    score: Callable = main_effect
    most_wrong: float | None = 0.08
    most_width: float = 2.0

    def at_sizes(self, runs_by_rows):
        """The same design at several sizes, as {rows: runs}. `simulate` must take `n=`."""
        return [replace(self, simulate=partial(self.simulate, n=n), runs=runs) for n, runs in runs_by_rows.items()]

    def fit(self, simulation, **keywords):
        function = getattr(pc, self.function) if isinstance(self.function, str) else self.function
        return function(simulation.data, **{**simulation.roles, **self.keywords, **keywords})

    def run(self, seed):
        """One sample's (error, covered, width) for each number; NaN where it was refused."""
        simulation = self.simulate(seed=seed)
        try:
            result = self.fit(simulation)
        except (pc.NotIdentifiedError, pc.DataError):
            return np.full((1, 3), math.nan)
        found = [
            (
                estimate - truth,
                any(low <= truth <= high for low, high in pieces),
                sum(high - low for low, high in pieces),
            )
            for estimate, pieces, truth in self.score(result, simulation)
        ]
        return np.array(found, dtype=float).reshape(-1, 3)


@dataclass(frozen=True)
class Ablation:
    """A design on which a safeguard is removed, to show what it is for."""

    safeguard: str
    design: Design

    @property
    def without(self):
        return replace(self.design, keywords={**self.design.keywords, "safeguards": [f"no-{self.safeguard}"]})


@dataclass(frozen=True)
class Performance:
    """Each pair is a figure and its Monte Carlo error, which treats a sample, with all its numbers, as one draw."""

    runs: int
    refused: float
    bias: tuple = (math.nan, math.nan)
    rmse: tuple = (math.nan, math.nan)
    coverage: tuple = (math.nan, math.nan)
    width: float = math.nan
    needed: float = math.nan
    unbounded: float = math.nan

    @classmethod
    def of(cls, samples):
        samples = [sample for sample in samples if len(sample)]
        refused = np.mean([np.isnan(sample[:, 0]).mean() for sample in samples])
        answered = [kept for sample in samples if len(kept := sample[~np.isnan(sample[:, 0])])]
        if len(answered) < 2:
            return cls(len(samples), refused)
        errors, _, widths = np.vstack(answered).T
        bias, square, coverage = (
            _mean(answered, value) for value in (lambda s: s[:, 0], lambda s: s[:, 0] ** 2, lambda s: s[:, 1])
        )
        rmse = math.sqrt(square[0]), square[1] / (2 * math.sqrt(square[0]))
        needed = 2 * norm.ppf(0.975) * iqr(errors, scale="normal")
        return cls(len(samples), refused, bias, rmse, coverage, np.median(widths), needed, np.isinf(widths).mean())

    @property
    def wrong(self):
        """The share of all samples that were answered with a set that misses."""
        return (1 - self.refused) * (1 - self.coverage[0]) if math.isfinite(self.coverage[0]) else 0.0

    def misses(self, design):
        limit = design.most_wrong
        if limit is not None and self.wrong > limit + CHANCE_ERRORS * math.sqrt(limit * (1 - limit) / self.runs):
            return True
        return design.kind == "valid" and self.runs >= FEWEST_FOR_WIDTH and self.width > design.most_width * self.needed


def table_row(design, samples):
    found = Performance.of(samples)
    label = [
        design.method,
        design.name,
        design.kind,
        f"{len(pd.DataFrame(design.simulate(seed=0).data)):,}",
        found.runs,
    ]
    if math.isnan(found.width):
        return [*label, *"-" * 6, f"{100 * found.refused:.1f}", ""]
    return [
        *label,
        *(f"{figure:.3g} ± {error:.1g}" for figure, error in (found.bias, found.rmse)),
        f"{100 * found.coverage[0]:.1f} ± {100 * found.coverage[1]:.1f}",
        f"{found.width:.3g}",
        f"{found.width / found.needed:.2f}",
        f"{100 * found.unbounded:.1f}",
        f"{100 * found.refused:.1f}",
        MISSED if found.misses(design) else "",
    ]


def _mean(samples, value):
    totals, sizes = np.array([(value(sample).sum(), len(sample)) for sample in samples]).T
    mean = totals.sum() / sizes.sum()
    return mean, math.sqrt(np.sum((totals - mean * sizes) ** 2)) / sizes.sum()
