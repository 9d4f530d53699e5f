"""Arms or doses that are seen in such different people that an average effect is an extrapolation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from ..data import Block, Rows, level_text
from ..inference.intervals import Inference
from ..numerics.arrays import Array
from ..numerics.histograms import CENTRES, bins, histograms
from ..results import Diagnostic
from ..results.estimand import Estimand
from ..results.populations import Population
from ..results.wording import in_words, with_interval
from .answer import Answer, Fit
from .rules import Finding, Safeguard, Unbounded

# An arm is absent where it has under the first share of the rows, the usual limit for a propensity, and
# under the second of its overall share, so that a rare treatment is not absent everywhere.
LEAST_PROPENSITY, LEAST_OF_USUAL = 0.01, 0.1
# Ordinary logistic assignment stays under this up to an odds ratio of 400 for each standard deviation.
MOST_EXTRAPOLATED = 1 / 3
# Cutting a third off a skewed score moves its mean by more than this many standard deviations.
SMALLEST_SHIFT = 0.2


@dataclass(frozen=True)
class Extrapolation:
    """The share of the population that has next to nobody like it at one treatment value, the worst.

    Attributes:
        groups: The subgroups in which that share is too large.
    """

    share: float = 0.0
    value: str = ""
    groups: tuple[str, ...] = ()

    @classmethod
    def of(cls, rows: Rows, estimand: Estimand, roles: Sequence[str], gram: Array | None = None) -> "Extrapolation":
        """Likeness is judged along the least-squares prediction of the treatment from `roles`.

        Those should not hold anything that the treatment may affect. `gram` is that of `roles` and the treatment.
        """
        if not estimand.values or not rows.layout.width(*roles):
            return cls()
        gram = rows.role_gram(*roles, "treatment") if gram is None else gram
        treatment, size = rows.layout.variable("treatment"), 1 + rows.layout.width(*roles)
        slopes = np.linalg.lstsq(gram[:size, :size], gram[:size, size:])[0]
        groups = list(dict.fromkeys(replace(each, arm=None) for each in estimand.populations))
        if treatment.levels:
            shares = _absent_arms(rows, estimand, groups, tuple(roles), gram[:size, :size], slopes)
        else:
            shares = _absent_doses(rows, estimand, groups, tuple(roles), slopes[:, 0])
        worst, failing = int(shares[0].argmax()), shares.max(axis=1) > MOST_EXTRAPOLATED
        names = tuple(each.group for each, fails in zip(groups, failing, strict=True) if fails and each.group)
        return cls(float(shares[0, worst]), f"{treatment.name}={level_text(estimand.values[worst])}", names)

    @classmethod
    def of_cells(cls, sizes: Array, target: Array, arms: Mapping[int, str]) -> "Extrapolation":
        """Rows in a cell are alike. `sizes` has each arm's rows in each; `target` the population's share."""
        everyone = sizes.sum(axis=0)
        shares = {arm: target[_absent(sizes[arm], everyone, sizes[arm].sum() / sizes.sum())].sum() for arm in arms}
        worst = max(shares, key=shares.__getitem__)
        return cls(float(shares[worst]), arms[worst])


def _absent(own: Array, everyone: Array, usual: float) -> Array:
    """Half a row is added, so that a few rows without the arm show nothing."""
    return own + 0.5 < min(LEAST_PROPENSITY, LEAST_OF_USUAL * usual) * everyone


def _absent_arms(
    rows: Rows, estimand: Estimand, groups: Sequence[Population], roles: tuple[str, ...], gram: Array, slopes: Array
) -> Array:
    """For each group and arm, the largest lower tail of the arm's propensity score in which it is absent."""
    slopes = np.column_stack([np.eye(len(gram))[0] - slopes.sum(axis=1), slopes])
    usual, found = gram[0] @ slopes, np.zeros((len(groups), slopes.shape[1]))
    slopes[0] -= usual
    spreads = np.sqrt(np.vecdot(slopes.T, slopes.T @ gram).clip(0))
    targets = {arm: None if estimand.kind == "ate" else pair[1] for pair in estimand.pairs for arm in pair}
    least = SMALLEST_SHIFT * usual * (len(groups) == 1)
    wanted = [(arm, to) for arm, to in targets.items() if arm != to and spreads[arm] > least[arm]]
    if not wanted:
        return found
    scores = np.column_stack([slopes[:, arm] / spreads[arm] for arm, _ in wanted])
    tails = rows.reduce(partial(_by_arm, groups, roles, scores, len(usual))).cumsum(axis=3)
    for (arm, to), by_arm in zip(wanted, tails, strict=True):
        everyone = by_arm.sum(axis=1)
        absent = _absent(by_arm[:, arm], everyone, usual[arm])
        target = everyone if to is None else by_arm[:, to]
        found[:, arm] = (target * absent).max(axis=1) / target[:, -1].clip(np.finfo(float).tiny)
    return found


def _by_arm(groups: Sequence[Population], roles: tuple[str, ...], scores: Array, arms: int, block: Block) -> Array:
    cells = bins(scores.T @ block.matrix(*roles).T) + block.values("treatment").astype(np.intp) * len(CENTRES)
    weights = [each.members(block) * block.weight for each in groups]
    return np.array(
        [[np.bincount(row, own, arms * len(CENTRES)).reshape(arms, -1) for own in weights] for row in cells]
    )


def _absent_doses(
    rows: Rows, estimand: Estimand, groups: Sequence[Population], roles: tuple[str, ...], slopes: Array
) -> Array:
    """For each group and dose, the share whose expected dose is further from it than anyone's own dose is."""
    treatment = rows.layout.variable("treatment")

    def summarise(block: Block) -> tuple[Array, list[float]]:
        expected = block.matrix(*roles) @ slopes
        departures = block["treatment"][:, 0] - expected
        counts = np.vstack([histograms(expected[None], each.members(block) * block.weight) for each in groups])
        return counts, [departures.min(), departures.max()]

    counts, departures = rows.reduce(summarise)
    needed = (np.array(estimand.values, dtype=float) - treatment.centre) / treatment.scale - CENTRES[:, None]
    absent = counts @ ((needed < min(departures)) | (needed > max(departures)))
    return np.asarray(absent / counts.sum(axis=1, keepdims=True).clip(np.finfo(float).tiny))


class HasOverlap(Fit, Protocol):
    @property
    def extrapolation(self) -> Extrapolation: ...

    def among_the_treated(self) -> Inference | None:
        """The main effect with `estimand="att"`, where that is another question and can be answered."""


@dataclass(frozen=True)
class Overlap(Safeguard[HasOverlap]):
    """Bound nothing where over a third of the population has next to nobody like it in one arm, or at one dose."""

    name = "overlap"
    source = "Crump, Hotz, Imbens and Mitnik (2009); King and Zeng (2006)"

    offers_att: bool = True

    def check(self, answer: Answer[HasOverlap]) -> Finding | None:
        found = answer.fit.extrapolation
        if found.share <= MOST_EXTRAPOLATED:
            if not found.groups:
                return None
            trigger = f"the treatments hardly overlap where {in_words(found.groups)}"
            diagnostic = Diagnostic(
                "overlap", found.share, math.nan, f"Some estimates are extrapolations: {trigger}.", True
            )
            return Finding(diagnostic, Unbounded(found.groups), trigger, "Those effects cannot be bounded.")
        trigger = f"{found.share:.0%} of the rows have next to nobody like them with {found.value}"
        verdict = f"The estimate is an extrapolation: {trigger}."
        treated = answer.fit.among_the_treated()
        if treated is not None and treated.confidence_set.bounded:
            verdict += f" The effect on the treated (estimand='att') is {with_interval(treated)}."
        else:
            verdict += (
                " Keep the rows, or compare the doses, that are alike"
                + "; or try estimand='att'" * self.offers_att
                + "."
            )
        diagnostic = Diagnostic("overlap", found.share, math.nan, verdict, concern=True)
        return Finding(diagnostic, Unbounded(), trigger, "The effect that was asked for cannot be bounded.")
