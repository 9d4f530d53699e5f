"""A simulated design, and how an estimator fares on it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy.stats import iqr, norm

import proxicausal as pc

HEADER = [
    "Method",
    "Design",
    "Kind",
    "Runs",
    "Bias",
    "RMSE",
    "Coverage %",
    "Median width",
    "Width / needed",
    "Unbounded %",
    "Refused %",
]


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
    """

    method: str
    name: str
    simulate: Callable
    kind: Literal["valid", "weak", "broken"] = "valid"
    function: str | Callable = "proximal"
    keywords: Mapping = field(default_factory=dict)
    runs: int = 1000
    score: Callable = main_effect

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


def table_row(design, samples):
    """Monte Carlo errors treat each sample, with all its numbers, as one draw."""
    samples = [sample for sample in samples if len(sample)]
    refused = np.mean([np.isnan(sample[:, 0]).mean() for sample in samples])
    answered = [kept for sample in samples if len(kept := sample[~np.isnan(sample[:, 0])])]
    label = [design.method, design.name, design.kind, len(samples)]
    if len(answered) < 2:
        return [*label, *"-" * 6, f"{100 * refused:.1f}"]
    errors, _, widths = np.vstack(answered).T
    bias, square, coverage = (
        _mean(answered, value) for value in (lambda s: s[:, 0], lambda s: s[:, 0] ** 2, lambda s: s[:, 1])
    )
    rmse, width = math.sqrt(square[0]), np.median(widths)
    needed = 2 * norm.ppf(0.975) * iqr(errors, scale="normal")
    return [
        *label,
        f"{bias[0]:.3g} ± {bias[1]:.1g}",
        f"{rmse:.3g} ± {square[1] / (2 * rmse):.1g}",
        f"{100 * coverage[0]:.1f} ± {100 * coverage[1]:.1f}",
        f"{width:.3g}",
        f"{width / needed:.2f}",
        f"{100 * np.isinf(widths).mean():.1f}",
        f"{100 * refused:.1f}",
    ]


def _mean(samples, value):
    totals, sizes = np.array([(value(sample).sum(), len(sample)) for sample in samples]).T
    mean = totals.sum() / sizes.sum()
    return mean, math.sqrt(np.sum((totals - mean * sizes) ** 2)) / sizes.sum()
