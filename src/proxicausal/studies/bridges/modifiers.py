"""The covariates with which the confounding varies, so that a bridge needs its own slope in W along them.

A bridge that lacks the term W·g(X) is biased by the product of two moments: that of its residual with Z·g(X),
which shows the term, and that of the effect's leverage with W·g(X), which shows that the treatment is out of
balance in it. As in double selection (Belloni, Chernozhukov and Hansen 2014), each is searched for an index g.
"""

from dataclasses import dataclass

import numpy as np

from ...features.covarying import ProductMoments, Products
from ...features.screening import BRIDGE_ROLES, PooledBridge
from ...numerics.arrays import NEW_SHARE, Array, inner_products
from ...safeguards.weak_proxies import STRONG_F
from .factors import Factors

# Two indices for the outcome, and one for each of two further arms. Their products with each other are terms too.
MOST_INDICES = 4
# Where Z predicts W at only one end of an index, their product has little first stage of its own. An estimate of
# under this share is too uncertain to divide by.
LEAST_OWN_STAGE = 0.25


@dataclass(frozen=True)
class Modifiers:
    """What one pass shows of W's leading scores.

    Where the outcome shows an index, the treatment's are fitted too, so that errors in the first do not bias the
    effect. Where it shows none, they would mostly add noise; yet a term too faint to be seen can still bias it.

    Attributes:
        indices: For each score, the indices of the covariates that should multiply it, one a column.
        unbalanced: How much further those that are left out would move a pilot's effect, as a share of what the
            proxies moved it, and at most as much again.
    """

    indices: list[Array]
    unbalanced: float = 0.0

    @classmethod
    def of(cls, factors: Factors, count: int, fitted: Array) -> "Modifiers":
        """For the first `count` scores. The first of all is already multiplied by the `fitted` indices."""
        gram, rows, none = factors.gram, factors.rows, factors.forms("covariates")[:, :0]
        if not rows.layout.width("covariates"):
            return cls([none] * count)
        net, a = factors.net(factors.forms(*BRIDGE_ROLES)), factors.net(factors.forms("treatment"))
        pilot = PooledBridge.of_gram(inner_products(gram, net), rows.layout, rows.effective_n)
        leverage, least_squares = net @ pilot.leverage, a @ np.linalg.pinv(a.T @ gram @ a, hermitian=True)
        scores, predictions = map(factors.net, factors.scores(count))
        instruments = predictions - least_squares @ a.T @ gram @ predictions
        left = np.hstack([np.repeat(np.hstack([net @ pilot.residual[:, :1], leverage]), count, axis=1), instruments])
        products = Products(left, np.hstack([instruments, np.tile(scores, a.shape[1] + 1)]))
        # A covariate must rest on the rows for a strong first stage of its own.
        fewest_rows = STRONG_F / max(factors.variates[2][0] ** 2, NEW_SHARE)
        moments = ProductMoments.of(rows, factors.features, gram, products, fewest_rows)

        indices, moves = [], np.zeros(a.shape[1])
        for score, first_stage in enumerate(np.diag(instruments.T @ gram @ scores).clip(NEW_SHARE)):
            of_slope, *of_balance, of_stage = range(score, left.shape[1], count)
            given = none if score else fitted
            # The clearest covariate stands alone: where the slope differs by arm, the pilot's index is not quite it.
            found = moments.index(of_slope, given, alone=True)
            found = np.hstack([found, moments.index(of_slope, np.hstack([given, found]))])
            for arm, target in enumerate(of_balance):
                index = moments.index(target, np.hstack([given, found]))
                if 0 < found.shape[1] < MOST_INDICES:
                    found = np.hstack([found, index])
                else:
                    own_stage = max(1 - (moments.cross(index, of_stage) / first_stage) ** 2, LEAST_OWN_STAGE)
                    slope = moments.cross(index, of_slope) / (first_stage * own_stage)
                    moves[arm] -= slope * moments.cross(index, target)
            indices.append(found)
        arm = int(np.argmax(np.abs(moves) / pilot.errors.clip(np.finfo(float).tiny)))
        removed = (leverage - least_squares)[:, arm] @ gram @ factors.forms("outcome")[:, 0]
        share = moves[arm] * np.sign(removed) / max(abs(removed), abs(moves[arm]), NEW_SHARE)
        return cls(indices, float(share))
