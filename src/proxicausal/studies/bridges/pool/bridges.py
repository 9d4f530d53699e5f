"""The default bridge on a set's two halves, fitted both ways round and averaged."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations, product

import numpy as np
from scipy import linalg

from ....data import Block, Derived, Rows, Variable
from ....equations.links import score_weights
from ....inference.estimates import Estimates, FirstStage
from ....numerics.arrays import Array
from ....results.wording import in_words
from ....safeguards.hidden_factors import HiddenFactors
from ....safeguards.overidentification import Overidentification
from ..linear.methods import GFormula
from .candidates import ROLES, Candidates, Reference


@dataclass(frozen=True)
class ScoreBridge(GFormula):
    """With one score of each kind for each confounder, no factor is left to count and no proxy to spare."""

    safeguards = tuple(  # type: ignore[assignment]
        each for each in GFormula.safeguards if not isinstance(each, HiddenFactors | Overidentification)
    )


def both_ways(
    rows: Rows, candidates: Candidates, reference: Reference, adjusted: Sequence[int], contrasts: bool
) -> Iterator[Rows]:
    """Rows in which each half's scores are the outcome proxies in turn, and the `adjusted` candidates are covariates.

    With `contrasts`, so is what each half's scores leave of its members. That is free of the confounder,
    so it is a valid covariate, and it takes up the part of the members' faint links that is not along the scores.
    """
    layout, count, gram = rows.layout, reference.loadings.shape[1], rows.role_gram("candidates")
    own = np.pad(candidates.forms[candidates.rows.layout.positions(*ROLES)["candidates"]], [(1, 0), (0, 0)])
    own[0] = -gram[0] @ own
    names, scores, others = [], [], []
    for half in reference.halves:
        weights = score_weights(reference.loadings)[0][half, :count]
        names += [f"score {k + 1} of {in_words(candidates.named(np.flatnonzero(half).tolist()))}" for k in range(count)]
        scores.append(own[:, half] @ weights)
        others.append(own[:, half] @ linalg.null_space(weights.T @ candidates.correlation[np.ix_(half, half)]))
    curved = candidates.curved(reference, adjusted)
    straight = [j for j in adjusted if j not in curved and not layout.variables[candidates.names[j]].levels]
    forms = np.hstack([*scores, own[:, straight], *others * contrasts]).T
    forms /= np.sqrt(np.vecdot(forms, forms @ gram))[:, None]
    labels = [f"line in {candidates.names[j]}" for j in straight]
    labels += [f"contrast {k + 1} of the trusted candidates" for k in range(len(forms) - len(names + labels))]

    parts, wanted = layout.parts["candidates"], candidates.named([j for j in adjusted if j not in straight])
    reaches = np.abs(forms) @ [1, *(_reach(layout.variables[part.name]) for part, kept in parts for _ in kept)]
    proxies = tuple(Variable(name, low=-reach, high=reach) for name, reach in zip(names, reaches, strict=False))
    variables = {**layout.variables, **{each.name: each for each in proxies}}
    scored = replace(layout, variables=variables, edit=(layout, partial(_combinations, names + labels, forms)))
    roles = {role: layout.roles[role] for role in ("outcome", "treatment", "covariates")}
    roles["covariates"] += tuple(part for part, _ in parts if part.name in wanted)
    for w, z in permutations([proxies[:count], proxies[count:]]):
        stated = replace(rows, layout=replace(scored, roles=roles | {"outcome_proxies": w, "treatment_proxies": z}))
        # Derived columns get no curves, which would only take over from the scores' own.
        added = Derived("candidates", labels, labels, stated.layout, partial(_columns, labels))
        yield stated.adding(covariates=added) if labels else stated


def _reach(variable: Variable) -> float:
    return 1.0 if variable.levels else variable.reach


def _combinations(names: Sequence[str], forms: Array, block: Block) -> dict[str, Array]:
    return dict(zip(names, forms @ block.matrix("candidates").T, strict=True))


def _columns(names: Sequence[str], block: Block) -> Array:
    return np.array([block.column(name) for name in names]).T


def averaged(first: Estimates, second: Estimates) -> Estimates:
    """The mean of two estimates of the same things. The mean of their covariances bounds its own from above."""
    own, *rivals = (_mean(*pair) for pair in product((first, *first.rivals), (second, *second.rivals)))
    return replace(own, rivals=tuple(rivals))


def _mean(first: Estimates, second: Estimates) -> Estimates:
    one, other = first.first_stage, second.first_stage
    if one and other:
        one = FirstStage((one.variance + other.variance) / 2, (one.covariances + other.covariances) / 2)
    return Estimates(
        (first.values + second.values) / 2,
        (first.covariance + second.covariance) / 2,
        np.minimum(first.df, second.df),
        one or other,
        max(first.inflation, second.inflation),
        informative=first.informative and second.informative,
    )


@dataclass(frozen=True)
class Allowance:
    """What the choice of proxies adds to a bridge's intervals, as errors in a constant effect per unit.

    Attributes:
        variance, df: That of the error which tolerated links leave, and how well it is known.
        rivals: Other possible answers, each as its shift and the factor on its variance.
    """

    variance: float = 0.0
    df: float = np.inf
    rivals: tuple[tuple[float, float], ...] = ()

    def __call__(self, estimates: Estimates, reach: Array) -> Estimates:
        """`reach` is how far each estimate moves with the effect per unit."""
        added = self.variance * np.outer(reach, reach)

        def moved(shift: float, factor: float, own: Estimates) -> Estimates:
            if not self.variance:
                return replace(own, values=own.values + shift * reach, covariance=own.covariance * factor, rivals=())
            # Satterthwaite's degrees of freedom of the sum.
            share = np.diag(added) / np.diag(own.covariance * factor + added)
            df = 1 / np.maximum((1 - share) ** 2 / own.df + share**2 / self.df, np.finfo(float).eps)
            values, covariance = own.values + shift * reach, own.covariance * factor + added
            return replace(own, values=values, covariance=covariance, df=df, rivals=())

        own, *rivals = (
            moved(*rival, each) for each in (estimates, *estimates.rivals) for rival in ((0.0, 1.0), *self.rivals)
        )
        return replace(own, rivals=tuple(rivals))


@dataclass(frozen=True)
class PoolCurve:
    """The mean of the two bridges' dose-response curves."""

    curves: Sequence[Callable[[Array], Estimates]]
    grid: Array
    centre: float
    allowance: Allowance

    def estimates(self, doses: Array) -> Estimates:
        return self.allowance(averaged(*(curve(doses) for curve in self.curves)), doses - self.centre)

    def supported(self, doses: Array) -> Array:
        return np.asarray((doses >= self.grid[0]) & (doses <= self.grid[-1]))
