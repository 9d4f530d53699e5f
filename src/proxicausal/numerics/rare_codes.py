"""A matrix of features, most of which are rare yes-or-no codes. Its products skip the rows that lack a code."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Array, weighted_gram


@dataclass(frozen=True, eq=False)
class CodedMatrix:
    """It stands for an array in `matrix @ forms`, `forms @ matrix.T` and `matrix.T @ values`.

    Attributes:
        coded: Marks the features that are codes. The first of the others is the constant.
        dense: The others, one row a row.
        codes: A sparse matrix, one row a code: how far it lies above its `usual` value, which is 0 for the others.
    """

    coded: Array
    dense: Array
    codes: Any
    usual: Array

    def __matmul__(self, forms: Array) -> Array:
        return np.asarray(self.dense @ forms[~self.coded] + self.codes.T @ forms[self.coded] + self.usual @ forms)

    @property
    def T(self) -> "_Transposed":
        return _Transposed(self)

    def gram(self, weight: Array) -> Array:
        """Σᵢ wᵢ fᵢ fᵢ'."""
        weighted = self.codes.copy()
        weighted.data *= weight[weighted.indices]
        cross, back = weighted @ self.dense, np.argsort(np.argsort(self.coded, kind="stable"))
        found = np.block([[weighted_gram(self.dense, weight), cross.T], [cross, (weighted @ self.codes.T).toarray()]])
        found = found[back][:, back]
        shift = np.outer(self.usual, found[0] + found[0, 0] * self.usual / 2)
        return np.asarray(found + shift + shift.T)


@dataclass(frozen=True)
class _Transposed:
    matrix: CodedMatrix
    __array_ufunc__ = None  # NumPy then leaves `array @ transposed` to this class

    def __matmul__(self, values: Array) -> Array:
        own = self.matrix
        found = own.usual * values.sum()
        found[own.coded] += own.codes @ values
        found[~own.coded] = values @ own.dense
        return np.asarray(found)

    def __rmatmul__(self, forms: Array) -> Array:
        return np.array([self.matrix @ form for form in forms])
