"""What a sample decides before any bridge is fitted: the covariates' terms, and how finely the dose is resolved."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ....data import Block, Derived, Rows
from ....features.covariate_terms import CovariateTerms
from ....features.nystrom import Gaussian, Nystrom, thinned
from ....features.screening import BRIDGE_ROLES, CovariateScreen, effective_rows, least_squares, residuals, standardised
from ....numerics.arrays import NEW_SHARE, Array, independent_columns, row_products
from ....numerics.ridge import RidgePath, select_penalty
from ..factors import Factors
from ..modifiers import Modifiers
from .inputs import FARTHEST_PROXY, KernelInputs, Points, stretch

# The pilot regression has to be quick, not sharp.
PILOT_LANDMARKS, PILOT_CANDIDATES, PILOT_LENGTH = 60, 500, 1.25
# A covariate is tested for interaction with this many leading shapes of dose and proxy.
PILOT_SHAPES = 8
# The dose's length scales are shortened by a step only if that lowers the deviance by this much, a
# Bayes factor of 20,000: shorter ones cost precision, and extrapolate worse.
RESOLUTIONS, CLEAR_GAIN = (1.0, 0.55, 0.3), 20


def screened_by_design(inputs: KernelInputs, sample: Block, by: Sequence[str], discounts: Array) -> KernelInputs:
    """With the terms that predict the treatment or an outcome proxy, and with the proxies net of them.

    The outcome is not read. Of the covariates, only those of `by` stay in the kernels.
    """
    # An arm's bridges are fitted without the rows that they score, and would carry a curve far out to a wild cell.
    reach = FARTHEST_PROXY if inputs.arms else None
    screen, treatment, w = (
        CovariateScreen(sample, CovariateTerms.lines(sample, discounts, reach=reach)),
        standardised(sample, sample["treatment"]),
        inputs.w.warped(sample),
    )
    screen = screen.with_affordable_bends(
        min(inputs.layout.variable("treatment").counts) if inputs.arms else sample.count.sum()
    )
    targets = np.hstack([treatment, w])
    screen = screen.with_indices(screen.curving_directions(targets)).extended(targets)
    slopes = least_squares(sample, screen.values, targets)
    screen = screen.with_indices(
        {
            "E[treatment | covariates]": slopes[:, : treatment.shape[1]],
            # That part of the confounder is taken out of the proxies, so it must be able to interact as they do.
            "E[outcome proxies | covariates]": slopes[:, treatment.shape[1] :],
        }
    )
    # The curve's bends could pass for those of a dose's best predictor. Arms have none, and balancing
    # a spline of the propensity would make their weights wild.
    predictors = screen.predictors(treatment)
    screen = screen.with_bends(predictors[: 0 if inputs.arms else 1])
    subgroups = np.flatnonzero([part.name in by for part in inputs.owners])
    return replace(
        inputs,
        terms=screen.terms,
        w=inputs.w.net_of(screen.values, sample),
        z=inputs.z.net_of(screen.values, sample),
        modifiers=subgroups,
        varying=np.union1d(predictors, subgroups),
    )


def with_multipliers(inputs: KernelInputs, rows: Rows, sample: Block) -> KernelInputs:
    """With the indices of its terms along which the confounding varies. A penalty would flatten that variation.

    They are too few to overfit the outcome, so they are found on all the rows. The terms are first screened for
    their kinks and steps; with a dose only if there is an index already, since the pilot lacks the dose's curve.
    """
    if not (inputs.arms or _multipliers(inputs.terms, rows, sample).size):
        return inputs
    terms = CovariateScreen(sample, inputs.terms).extended_for_slopes(sample.matrix(*BRIDGE_ROLES)[:, 1:]).terms
    return replace(inputs, terms=terms, multipliers=_multipliers(terms, rows, sample))


def _multipliers(terms: CovariateTerms, rows: Rows, sample: Block) -> Array:
    layout, gram = rows.layout, sample.gram(terms(sample)[1])
    stated, independent = 1 + layout.width("covariates"), np.flatnonzero(independent_columns(gram, NEW_SHARE))
    if (further := independent[independent >= stated]).size:
        labels = [f"term {j}" for j in further]
        part = Derived("terms", labels, layout.inputs("covariates"), layout, lambda block: terms(block)[1][:, further])
        rows = rows.adding(covariates=part)
    factors, places = Factors.of(rows), np.eye(len(gram))[:, np.r_[:stated, further]]
    (indices,) = Modifiers.of(factors, 1, factors.forms("covariates")[:, :0]).indices
    return np.asarray(places @ indices[: places.shape[1]])


def screened_by_outcome(inputs: KernelInputs, sample: Block, shapes: Array) -> KernelInputs:
    """With the further terms, slopes that vary with the treatment, and covariates in the kernels that it calls for."""
    screen, points, treatment = (
        CovariateScreen(sample, inputs.terms),
        inputs(sample),
        standardised(sample, sample["treatment"]),
    )
    slopes = least_squares(sample, np.hstack([screen.values, treatment]), sample["outcome"])
    screen = screen.with_indices({"E[outcome | covariates]": slopes[: screen.values.shape[1]]})
    left = _pilot_residual(sample, screen.values, shapes, points.y)
    varying = np.union1d(inputs.varying, screen.predictors(treatment * left))
    screen = screen.extended(left)

    linear = np.hstack([screen.values, row_products(treatment, screen.centred[:, varying])])
    left = _pilot_residual(sample, linear, shapes, points.y)
    shapes = residuals(sample, points.treatment, shapes)
    leading = shapes @ np.linalg.eigh(sample.gram(shapes))[1][:, -PILOT_SHAPES:]
    modifiers = np.union1d(inputs.modifiers, screen.modifiers(left, leading))
    return replace(inputs, terms=screen.terms, varying=varying, modifiers=modifiers)


def dose_resolution(points: Points, sample: Block, shapes: Array) -> float:
    """The factor on the dose's length scales: 1, unless the outcome clearly has finer detail in the dose."""
    left = _pilot_residual(sample, points.terms, shapes, points.y)
    chosen, best = RESOLUTIONS[0], math.inf
    for factor in RESOLUTIONS:
        gram = sample.gram(np.hstack([_features(points.dose, sample, factor), left])) / sample.weight.sum()
        deviance = RidgePath.of(gram[:-1, :-1], gram[:-1, -1]).deviance(gram[-1, -1], effective_rows(sample)).min()
        if deviance > best - CLEAR_GAIN:
            break
        chosen, best = factor, deviance
    return chosen


def _features(coordinates: Array, sample: Block, length: float) -> Array:
    rows, counts = thinned(coordinates, sample.weight, PILOT_CANDIDATES)
    # The seed is fixed, since which terms are chosen should not change with the user's.
    return Nystrom.fit(Gaussian(length), coordinates[rows], PILOT_LANDMARKS, 0, counts)(coordinates)


def pilot_shapes(inputs: KernelInputs, sample: Block) -> Array:
    """The kernel features of the dose and W that the pilot regressions use."""
    points = inputs.for_bridge(sample)
    return _features(np.hstack([points.dose, points.w / stretch(points.w.shape[1])]), sample, PILOT_LENGTH)


def _pilot_residual(sample: Block, linear: Array, shapes: Array, y: Array) -> Array:
    """What a regression on `linear`, and a ridge regression on `shapes`, leave of y, as one column."""
    columns = np.column_stack([linear, shapes, y])
    gram = sample.gram(columns) / sample.weight.sum()
    path = RidgePath.of(gram[:-1, :-1], gram[:-1, -1], np.repeat([np.inf, 1], [linear.shape[1], shapes.shape[1]]))
    coefficients = path.coefficients(select_penalty(path.deviance(gram[-1, -1], effective_rows(sample))))
    return (columns @ np.append(-coefficients, 1))[:, None]
