"""The rows with the covariates' curves, products and screened terms added."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from ..data import Block, Derived, Layout, Role, Rows, Variable, without_copies
from ..numerics.arrays import Array, independent_columns, residual_forms
from .covariate_terms import CovariateTerms
from .curvature import Pair, Residuals, design_effects
from .misfit import SLIGHT_MOVE, Misfit, with_networks
from .screening import BRIDGE_ROLES, CovariateScreen, PooledBridge, least_squares, residuals, screening_sample
from .splines import KNOT_LEVELS, AdditiveBlock, fit_splines

# Further knots change a smooth curve by less than its noise at a million rows.
MOST_KNOTS = 7
# Harrell's (2015) rule for a stable regression; the curves with the most evidence are taken first.
ROWS_A_COEFFICIENT = 15
# The name of the curves that only balance asks for. One curve for all arms guards against them, at far less cost.
BALANCING = "balancing curves"
# The roles whose columns the covariates' terms must predict, where a study has them.
TARGET_ROLES = (*BRIDGE_ROLES, "outcomes", "treatments")
# The name of the derived covariates that the screening adds.
SCREENED = "screened terms"


def with_curves(
    rows: Rows,
    curved: Sequence[Variable],
    rows_a_fit: float,
    products: Sequence[Pair] = (),
    for_balance: Collection[str] = (),
    unscreened: Collection[int] = (),
) -> Rows:
    """The rows with some products and natural splines, as far as `rows_a_fit`, such as an arm's, can bear them.

    Covariates that show these are seldom so simple, so all but the `unscreened` are then screened for what is left.
    """
    layout, room = rows.layout, max(int(rows_a_fit / ROWS_A_COEFFICIENT), len(KNOT_LEVELS) - 2)
    products, extended = products[: room // 2 if curved else room], rows
    if products:
        labels = [f"product {j + 1}" for j in range(len(products))]
        part = Derived(
            "products", labels, layout.inputs("covariates"), layout, partial(_products, np.array(products).T)
        )
        extended = extended.adding(covariates=part)
    room -= len(products)
    knots = min(max(room // max(len(curved), 1) + 2, len(KNOT_LEVELS)), MOST_KNOTS)
    for name in ("curves", BALANCING):
        own = [each for each in curved if (each.name in for_balance) == (name == BALANCING)]
        if own and room > 0:
            splines = fit_splines(rows, partial(_standardised, own), knots)
            owners = splines.owners[splines.width :][:room]
            labels = [f"bend {i + 1} of {own[owner].name}" for i, owner in enumerate(owners)]
            part = Derived(name, labels, [each.name for each in own], layout, partial(_bends, own, splines))
            extended, room = extended.adding(covariates=part) if labels else extended, room - len(labels)
    if extended is rows:
        return rows
    stated = [not isinstance(part, Derived) for part in layout.owners("covariates")]
    screened = np.setdiff1d(np.flatnonzero(stated), list(unscreened))
    if room > 0 and len(screened) and rows.screens:
        extended = _with_screened_terms(extended, screened, score_discounts(rows)[screened], room)
    return replace(without_copies(extended, {"covariates": Role.covariates(None)}), summary=rows.summary)


def target_roles(layout: Layout) -> list[str]:
    return [role for role in TARGET_ROLES if role in layout.roles]


def score_discounts(rows: Rows) -> Array:
    """Moulton's factor for each covariate, with the target that is most alike within clusters."""
    width, roles = rows.layout.width("covariates"), ("covariates", *target_roles(rows.layout))
    if not rows.sampling.clustered:
        return np.ones(width)
    gram = rows.role_gram(*roles)
    given, targets = np.hsplit(np.eye(len(gram)), [1 + width])
    left = residual_forms(gram, targets, given)
    own, shares = design_effects(rows, lambda block: block.matrix(*roles), [*range(1, 1 + width)], Residuals.of(left))
    return 1 + (own - 1) * shares.max()


@dataclass(frozen=True)
class ScreenedTerms:
    """Those at the `kept` positions among the `terms`, and the `misfit` that the screening left."""

    terms: CovariateTerms
    kept: list[int]
    misfit: Misfit | None

    def __call__(self, block: Block) -> Array:
        return self.terms(block)[1].T[self.kept].T


def _with_screened_terms(rows: Rows, screened: Array, discounts: Array, room: int) -> Rows:
    layout, sample = rows.layout, screening_sample(rows)
    given = CovariateScreen(sample, CovariateTerms.lines(sample, discounts, screened))
    treatments = layout.width("treatment") if "treatment" in layout.roles else 0
    targets_of = _without_fixed_effects(rows)
    targets, first = targets_of(sample), given.values.shape[1]
    screen, misfit = given.fitted_to(targets, treatments), None
    if bridged := tuple(target_roles(layout)) == BRIDGE_ROLES and all(map(layout.width, BRIDGE_ROLES)):
        screen = screen.extended_for_slopes(targets)
    found = screen.values.shape[1] - first
    if bridged:
        screen, misfit = with_networks(rows, screen, targets_of)
    further = screen.values[:, first:]
    if not further.size:
        return rows
    kept = given.needed(further, _deciding(sample, screen.net(targets), targets) if bridged else targets)
    kept = [*range(found, further.shape[1]), *(j for j in kept if j < found)][:room]
    if treatments:  # a term that completes a copy of the treatment would leave no fit, and so no word on the overlap
        columns = np.hstack([given.values, sample["treatment"], further[:, kept]])
        kept = list(compress(kept, independent_columns(sample.gram(columns))[first + treatments :]))
    # Networks are fitted only to a pattern that moves the effect.
    if bridged and further.shape[1] == found and _move(given, targets, further[:, kept]) < SLIGHT_MOVE:
        return rows
    labels = [f"screened term {j + 1}" for j in range(len(kept))]
    values = ScreenedTerms(screen.terms, [first + j for j in kept], misfit)
    part = Derived(SCREENED, labels, layout.inputs("covariates"), layout, values)
    return rows.adding(covariates=part) if labels else rows


def _without_fixed_effects(rows: Rows) -> Callable[[Block], Array]:
    """The targets, less any fixed effects beside the covariates: the screen would find terms that stand for those."""
    roles, width = ("covariates", *target_roles(rows.layout)), 1 + rows.layout.width("covariates")
    if (net := rows.net(*roles)) is None:
        return lambda block: block.matrix(*roles[1:])[:, 1:]
    gram = rows.role_gram(*roles)
    given, targets = np.hsplit(np.eye(len(gram)), [width])
    left = residual_forms(gram, targets, given)
    return lambda block: net(block) @ left + block.matrix(*roles) @ (targets - left)


def _deciding(sample: Block, net: Array, targets: Array) -> Array:
    """The proxies help to find a term, but it matters only if it predicts the treatment or the bridge's residual."""
    pilot, arms = PooledBridge.of(sample, net), sample.layout.width("treatment")
    products = net[:, :arms] * (net @ pilot.residual), pilot.slope_scores(net)
    return np.hstack([targets[:, : arms + 1], targets @ pilot.residual, *products])


def _move(given: CovariateScreen, targets: Array, further: Array) -> float:
    """How far some `further` terms move a pilot's effects, in standard errors: alone, or in products with W."""
    sample, net, further = given.sample, given.net(targets), given.net(further)
    before, after = (PooledBridge.of(sample, each) for each in (net, residuals(sample, further, net)))
    alone = (after.residual - before.residual)[: len(after.errors), 0]
    slopes = further @ least_squares(sample, further, after.slope_scores(net))
    in_products = sample.sum((net @ after.leverage) * (net @ after.score) * slopes) / sample.weight.sum()
    return float(np.max(np.abs([alone, in_products]) / after.errors.clip(np.finfo(float).tiny)))


def _products(pairs: Array, block: Block) -> Array:
    columns = block["covariates"].T
    return np.asarray(columns[pairs[0]] * columns[pairs[1]]).T


def _standardised(variables: Sequence[Variable], block: Block) -> Array:
    return np.array([(block.column(each.name) - each.centre) / each.scale for each in variables]).T


def _bends(variables: Sequence[Variable], splines: AdditiveBlock, block: Block) -> Array:
    return splines.bends(_standardised(variables, block))
