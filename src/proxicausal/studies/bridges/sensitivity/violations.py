"""The rows as they would be without a forbidden effect of some size.

If a treatment proxy Zⱼ adds γ Zⱼ to the outcome, the bridge should be fitted to Y − γ Zⱼ. If it adds
that to the log of the mean, to Y exp(−γ Zⱼ); and if to the log odds, with the events weighted by
exp(−γ Zⱼ). If the treatment adds δ A to an outcome proxy Wⱼ, the bridge should have Wⱼ − δ A in its place.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ....data import Block, Rows, Variable
from ....data.reweighting import weight_columns, with_weight_columns
from ....equations.iv import LinearIV
from ....errors import NotIdentifiedError
from ....numerics.arrays import Array
from ....results.estimand import Estimand
from ..factors import Factors

# A row multiplied by more than exp(30) outweighs any table, and its square nears the end of single precision.
LARGEST_LOG_FACTOR = 30.0


@dataclass(frozen=True)
class ForbiddenEffect:
    """One forbidden effect, of `cause` on `target`, in the user's units or on the link's scale.

    Attributes:
        removed: From a size, the rows without the effect.
        observed: The association of the two that the data show, given the covariates and the treatment.
        standard: The violation that moves `target` by one standard deviation, or its link by 1, for one
            standard deviation of `cause` or, if it is a category, from one level to the other.
    """

    cause: str
    target: str
    removed: Callable[[float], Rows]
    observed: float
    standard: float

    @property
    def name(self) -> str:
        return f"{self.cause} affected {self.target}"


def violations(rows: Rows, estimand: Estimand, link: str) -> Iterator[ForbiddenEffect]:
    """One for each encoded column of each kind of proxy. `link` is "identity", "log" or "logit"."""
    layout, factors = rows.layout, Factors.of(rows)
    outcome, treatment = layout.variable("outcome"), layout.variable("treatment")
    given = np.hstack([np.eye(len(factors.gram), 1), factors.forms("treatment", "covariates")])
    y = factors.forms("outcome")[:, 0]
    mean = outcome.centre + outcome.scale * float(factors.gram[0] @ y)
    # A link's slope at the mean turns a linear association into one on the link's scale.
    per_unit = 1.0 if link == "identity" else 1 / mean if link == "log" else 1 / (mean * (1 - mean))
    for j, (variable, i) in enumerate(_encoded(rows, "treatment_proxies")):
        z = factors.forms("treatment_proxies")[:, j]
        slope = LinearIV.least_squares(factors.gram, y, np.column_stack([given, z])).coefficients[-1]
        cause = partial(_centred, j, float(factors.gram[0] @ z), variable.scale)
        removed = partial(_reweighted, rows, cause) if link == "logit" else partial(_outcome_less, rows, cause, link)
        standard = (spread(outcome) if link == "identity" else 1.0) / variable.scale
        yield ForbiddenEffect(
            variable.labels[i], outcome.name, removed, slope * outcome.scale * per_unit / variable.scale, standard
        )

    reference, compared = estimand.pairs[0]
    step = np.diff(np.eye(len(treatment.levels))[[reference, compared], 1:], axis=0)[0] if treatment.levels else [1]
    cause = partial(_treated, compared if treatment.levels else None)
    for w, (variable, i) in zip(factors.forms("outcome_proxies").T, _encoded(rows, "outcome_proxies"), strict=True):
        slope = LinearIV.least_squares(factors.gram, w, given).coefficients[1 : 1 + len(step)] @ step
        removed, standard = partial(_proxy_less, rows, cause, variable, i), variable.scale / treatment.scale
        yield ForbiddenEffect(treatment.name, variable.labels[i], removed, slope * standard, standard)


def spread(outcome: Variable) -> float:
    """The standard deviation, also of an outcome that is two labels."""
    return math.sqrt(math.prod(outcome.counts)) / sum(outcome.counts) if outcome.levels else outcome.scale


def from_zero(rows: Rows) -> Rows:
    """The rows with the outcome's lowest value taken as 0."""
    outcome = rows.layout.variable("outcome")
    if outcome.low == 0:
        return rows
    shifted = _with_column(rows, "outcome", outcome, 0, lambda values, _: values - outcome.low)
    moved = replace(outcome, centre=outcome.centre - outcome.low, low=0.0, high=outcome.high - outcome.low)
    layout = replace(
        shifted.layout,
        roles={**rows.layout.roles, "outcome": (moved,)},
        variables={**rows.layout.variables, moved.name: moved},
    )
    return replace(shifted, layout=layout)


def _encoded(rows: Rows, role: str) -> list[tuple[Variable, int]]:
    return [(part, i) for part, i in rows.layout.encoded(role) if isinstance(part, Variable)]


def _centred(position: int, mean: float, scale: float, block: Block) -> Array:
    return np.asarray((block["treatment_proxies"][:, position] - mean) * scale)


def _treated(arm: int | None, block: Block) -> Array:
    values = block.values("treatment")
    return values - block.layout.variable("treatment").centre if arm is None else values == arm


def _factors(logs: Array) -> Array:
    if np.any(logs > LARGEST_LOG_FACTOR):
        raise NotIdentifiedError("So large a violation leaves a few rows to decide the fit.")
    return np.exp(logs)


def _outcome_less(rows: Rows, cause: Callable[[Block], Array], link: str, size: float) -> Rows:
    def change(values: Array, block: Block) -> Array:
        return values - size * cause(block) if link == "identity" else values * _factors(-size * cause(block))

    return _with_column(rows, "outcome", rows.layout.variable("outcome"), 0, change)


def _proxy_less(rows: Rows, cause: Callable[[Block], Array], proxy: Variable, position: int, size: float) -> Rows:
    return _with_column(rows, "outcome_proxies", proxy, position, lambda values, block: values - size * cause(block))


def _with_column(rows: Rows, role: str, old: Variable, position: int, change: Callable[[Array, Block], Array]) -> Rows:
    """The rows with one encoded column changed. A category gives way to its indicators, as numbers."""
    layout, shares = rows.layout, np.array(old.counts[1:]) / max(sum(old.counts), 1)
    indicators = (Variable(label, p, math.sqrt(p * (1 - p))) for label, p in zip(old.labels, shares, strict=True))
    new = tuple(indicators) if old.levels else (old,)

    def edit(block: Block) -> dict[str, Array]:
        values = block.column(old.name)
        columns = [1.0 * (values == i + 1) for i in range(len(new))] if old.levels else [values]
        columns[position] = change(columns[position], block)
        return {each.name: column for each, column in zip(new, columns, strict=True)}

    parts = tuple(each for part in layout.roles[role] for each in (new if part is old else [part]))
    variables = {**layout.variables, **{each.name: each for each in new}}
    return replace(
        rows, layout=replace(layout, roles={**layout.roles, role: parts}, variables=variables, edit=(layout, edit))
    )


def _reweighted(rows: Rows, cause: Callable[[Block], Array], size: float) -> Rows:
    def tilt(block: Block) -> Array:
        return _factors(-size * cause(block) * block.values("outcome"))

    edit = rows.layout, lambda block: weight_columns(block, tilt(block))
    total, squares = rows.mean(lambda block: np.array([own := tilt(block), own**2 * block.weight / block.count]).T)
    layout = replace(with_weight_columns(rows.layout), mean_weight=float(total), edit=edit)
    return replace(rows, layout=layout, effective_n=float(rows.n * total**2 / squares))
