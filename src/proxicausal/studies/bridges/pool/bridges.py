"""The default bridge on a set's two halves, fitted both ways round and averaged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from ....data import Block, Rows, Variable
from ....equations.links import score_weights
from ....inference.estimates import Estimates, FirstStage
from ....numerics.arrays import Array
from ....results.wording import in_words
from ....safeguards import Answer
from ....safeguards.hidden_factors import HiddenFactors
from ....safeguards.overidentification import Overidentification
from ..factors import SIDES
from ..linear.fit import LinearFit
from ..linear.methods import GFormula
from ..question import Question
from .candidates import ROLES, Candidates, Reference


@dataclass(frozen=True)
class ScoreBridge(GFormula):
    """With one score of each kind for each confounder, no factor is left to count and no proxy to spare."""

    safeguards = tuple(  # type: ignore[assignment]
        each for each in GFormula.safeguards if not isinstance(each, HiddenFactors | Overidentification)
    )


def both_ways(
    rows: Rows, candidates: Candidates, reference: Reference, adjusted: Sequence[int], question: Question
) -> list[Answer[LinearFit]]:
    """Each half's scores are the outcome proxies in turn. `rows` have the covariates as they were given."""
    layout, count = rows.layout, reference.loadings.shape[1]
    weights = score_weights(reference.loadings)[0][:, :count]
    own = candidates.forms[candidates.rows.layout.positions(*ROLES)["candidates"]]
    forms = np.pad(np.hstack([own @ (weights * half[:, None]) for half in reference.halves]), [(1, 0), (0, 0)])
    gram = rows.role_gram("candidates")
    forms[0] = -gram[0] @ forms
    forms /= np.sqrt(np.vecdot(forms.T, forms.T @ gram))
    names = [
        f"score {k + 1} of {in_words(candidates.named(np.flatnonzero(half).tolist()))}"
        for half in reference.halves
        for k in range(count)
    ]
    scores, wanted = {name: Variable(name) for name in names}, candidates.named(adjusted)
    covariates = (*layout.roles["covariates"], *(part for part in layout.roles["candidates"] if part.name in wanted))
    roles = {"outcome": layout.roles["outcome"], "treatment": layout.roles["treatment"], "covariates": covariates}
    scored = replace(layout, variables={**layout.variables, **scores}, edit=(layout, partial(_scores, names, forms)))
    halves = tuple(scores.values())[:count], tuple(scores.values())[count:]
    layouts = (replace(scored, roles=roles | dict(zip(SIDES, sides, strict=True))) for sides in (halves, halves[::-1]))
    return [ScoreBridge().answer(replace(rows, layout=each), question) for each in layouts]


def _scores(names: Sequence[str], forms: Array, block: Block) -> dict[str, Array]:
    return dict(zip(names, forms.T @ block.matrix("candidates").T, strict=True))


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
