"""Arms or doses that are seen in such different people that an average effect is an extrapolation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ..data import Block, Rows, level_text
from ..inference.intervals import Inference
from ..numerics.arrays import COLLINEAR_SHARE, Array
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
        groups = list(dict.fromkeys(replace(each, arm=None) for each in estimand.populations))
        treatment, size, roles = rows.layout.variable("treatment"), 1 + rows.layout.width(*roles), tuple(roles)
        if gram is None or len(groups) > 1:
            grams = rows.reduce(
                lambda block: np.array([own.gram(own.matrix(*roles, "treatment")) for own in _parts(groups, block)])
            )
            grams = grams / grams[:, :1, :1].clip(np.finfo(float).tiny)
        else:
            grams = gram[None]
        slopes = np.linalg.pinv(grams[:, :size, :size], COLLINEAR_SHARE, hermitian=True) @ grams[:, :size, size:]
        if treatment.levels:
            shares = _absent_arms(rows, estimand, groups, roles, grams[:, :size, :size], slopes)
        else:
            shares = _absent_doses(rows, estimand, groups, roles, slopes[..., 0])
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


def _parts(groups: Sequence[Population], block: Block) -> list[Block]:
    return [block.take(each.members(block)) if each.group else block for each in groups]


def _absent_arms(
    rows: Rows, estimand: Estimand, groups: Sequence[Population], roles: tuple[str, ...], grams: Array, slopes: Array
) -> Array:
    """For each group and arm, the largest lower tail of the arm's propensity score in which it is absent."""
    slopes = np.concatenate([np.eye(slopes.shape[1], 1) - slopes.sum(axis=2, keepdims=True), slopes], axis=2)
    usual = (grams[:, :1] @ slopes)[:, 0]
    slopes[:, 0] -= usual
    spreads, found = np.sqrt((slopes * (grams @ slopes)).sum(axis=1).clip(COLLINEAR_SHARE)), np.zeros_like(usual)
    targets = {arm: None if estimand.kind == "ate" else pair[1] for pair in estimand.pairs for arm in pair}
    wanted = [arm for arm, to in targets.items() if arm != to and np.any((spreads > SMALLEST_SHIFT * usual)[:, arm])]
    if not wanted:
        return found
    scores = (slopes / spreads[:, None])[..., wanted]

    def summarise(block: Block) -> Array:
        return np.array([_by_arm(own, roles, forms) for own, forms in zip(_parts(groups, block), scores, strict=True)])

    for arm, tails in zip(wanted, rows.reduce(summarise).cumsum(axis=3).swapaxes(0, 1), strict=True):
        everyone = tails.sum(axis=1)
        target = everyone if targets[arm] is None else tails[:, targets[arm]]
        absent = _absent(tails[:, arm], everyone, usual[0, arm])
        found[:, arm] = (target * absent).max(axis=1) / target[:, -1].clip(np.finfo(float).tiny)
    return found


def _by_arm(block: Block, roles: tuple[str, ...], scores: Array) -> Array:
    arms, weight = len(block.layout.variable("treatment").levels), block.weight if block.weighted else None
    cells = bins(scores.T @ block.matrix(*roles).T) + block.values("treatment").astype(np.intp) * len(CENTRES)
    return np.array([np.bincount(row, weight, arms * len(CENTRES)).reshape(arms, -1) for row in cells], dtype=float)


def _absent_doses(
    rows: Rows, estimand: Estimand, groups: Sequence[Population], roles: tuple[str, ...], slopes: Array
) -> Array:
    """For each group and dose, the share whose expected dose is further from it than anyone's own dose is."""
    treatment = rows.layout.variable("treatment")

    def summarise(block: Block) -> tuple[Array, list[Array]]:
        counts, ends = [], []
        for own, forms in zip(_parts(groups, block), slopes, strict=True):
            expected = own.matrix(*roles) @ forms
            departures = own["treatment"][:, 0] - expected
            counts.append(histograms(expected[None], own.weight)[0])
            ends.append([departures.min(initial=0), departures.max(initial=0)])
        return np.array(counts), [np.array(ends)]

    counts, ends = rows.reduce(summarise)
    low, high = (end(ends, axis=(0, 2))[:, None, None] for end in (np.min, np.max))
    needed = (np.array(estimand.values, dtype=float) - treatment.centre) / treatment.scale - CENTRES[:, None]
    absent = (counts[..., None] * ((needed < low) | (needed > high))).sum(axis=1)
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
