"""The array type, and small pieces of linear algebra on Gram matrices."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# A column counts as a combination of others when they leave less than this share of its
# square. Sums of a million standardised products are good to about 1e-13, and a copy saved
# with six digits leaves 1e-12.
COLLINEAR_SHARE = 1e-10
# A term that adds less than this share of its variance repeats the others, as the bends of a count's few values do.
NEW_SHARE = 1e-6
# Picking out entries beats a matrix product once there are this many forms.
MANY_FORMS = 200


def weighted_gram(features: Array, weight: Array | None) -> Array:
    """Σᵢ wᵢ fᵢ fᵢ' for non-negative weights, as one symmetric product. `None` means all ones."""
    scaled = features if weight is None else features * np.sqrt(weight)[:, None]
    return scaled.T @ scaled


def row_products(left: Array, right: Array) -> Array:
    """The row-wise Kronecker product: column `i * right.shape[1] + j` is leftᵢ · rightⱼ."""
    return (left.T[:, None, :] * right.T[None, :, :]).reshape(-1, len(left)).T


def combined_rows(forms: Array, matrix: Array) -> Array:
    """`forms.T @ matrix`. In a wide model most forms are single features, whose rows need only be picked out."""
    if forms.shape[1] < MANY_FORMS:
        return forms.T @ matrix
    used = forms != 0
    places, mixed = used.argmax(axis=0), used.sum(axis=0) > 1
    found = matrix[places] * forms[places, np.arange(len(places))][:, None]
    found[mixed] = forms[:, mixed].T @ matrix
    return np.asarray(found)


def inner_products(gram: Array, left: Array, right: Array | None = None) -> Array:
    """`left.T @ gram @ right`, where `right` is `left` unless given."""
    return combined_rows(left if right is None else right, combined_rows(left, gram).T).T


def independent_columns(gram: Array, tolerance: float = COLLINEAR_SHARE) -> Array:
    """Mark each column that the marked columns before it do not span."""
    diagonal = np.diag(gram)
    try:
        if np.all(np.diag(np.linalg.cholesky(gram)) ** 2 > tolerance * diagonal):
            return np.ones(len(gram), dtype=bool)
    except np.linalg.LinAlgError:
        pass
    factor = np.zeros_like(gram)
    keep = np.zeros(len(gram), dtype=bool)
    for j in range(len(gram)):
        residual = gram[j:, j] - factor[j:, :j] @ factor[j, :j]
        keep[j] = residual[0] > tolerance * diagonal[j]
        if keep[j]:
            factor[j:, j] = residual / np.sqrt(residual[0])
    return keep


def residual_forms(gram: Array, forms: Array, given: Array) -> Array:
    """What is left of `forms` after least squares on `given`.

    A form is a column c that stands for the variable f'c, where `gram` is E[f f'].
    """
    cross = combined_rows(given, gram)
    return forms - given @ np.linalg.solve(combined_rows(given, cross.T), cross @ forms)


def orthonormal_forms(gram: Array, forms: Array) -> Array:
    """Uncorrelated forms of unit mean square with the same span; redundant ones are left out."""
    inner = inner_products(gram, forms)
    keep = independent_columns(inner)
    return np.linalg.solve(np.linalg.cholesky(inner[keep][:, keep]), forms[:, keep].T).T


def forms_beyond(gram: Array, forms: Array, given: Array) -> Array:
    """An orthonormal basis of what some standardised `forms` add to `given`."""
    net = residual_forms(gram, forms, given[:, independent_columns(inner_products(gram, given), NEW_SHARE)])
    variances, turn = np.linalg.eigh(net.T @ gram @ net)
    return np.asarray(net @ turn[:, variances > NEW_SHARE] / np.sqrt(variances[variances > NEW_SHARE]))


def canonical_forms(gram: Array, left: Array, right: Array) -> tuple[Array, Array, Array]:
    """The canonical variates of two sets of forms, and their correlations in falling order."""
    left, right = orthonormal_forms(gram, left), orthonormal_forms(gram, right)
    left_turn, correlations, right_turn = np.linalg.svd(left.T @ gram @ right)
    return left @ left_turn, right @ right_turn.T, correlations


def dominating(first: Array, second: Array) -> Array:
    """A + (B − A)₊, which gives no combination less variance than A or B does. A must have no negative variance.

    The positive part is taken where the two are whitened together, so the units of the variables do not matter.
    """
    total = first + second
    scale = np.sqrt(np.abs(np.diag(total))).clip(np.finfo(float).tiny ** 0.5)
    values, vectors = np.linalg.eigh(total / scale / scale[:, None])
    kept = np.abs(values) > COLLINEAR_SHARE
    roots, vectors = np.sqrt(np.abs(values[kept])), vectors[:, kept]
    whiten, colour = vectors / roots / scale[:, None], vectors * roots * scale[:, None]
    excess, directions = np.linalg.eigh(whiten.T @ (second - first) @ whiten)
    added = colour @ directions * np.sqrt(excess.clip(0))
    return np.asarray(first + added @ added.T)
