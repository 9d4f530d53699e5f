"""Arrays that carry their own derivatives, so that an estimating equation is written only once."""

from typing import Any

import numpy as np

from .arrays import Array


class Dual:
    """An element-wise function of some numbered inputs: its `value`, and its `slopes` in each input."""

    __slots__ = ("slopes", "value")
    __array_ufunc__ = None  # NumPy then leaves `array * dual` to this class

    def __init__(self, value: Array, slopes: dict[int, Any] | None = None) -> None:
        self.value, self.slopes = value, slopes or {}

    def _chain(self, value: Array, slope: Any) -> "Dual":
        return Dual(value, {key: slope * inner for key, inner in self.slopes.items()})

    def __add__(self, other: "Dual | Array | float") -> "Dual":
        if not isinstance(other, Dual):
            return Dual(self.value + other, self.slopes)
        shared = {key: self.slopes[key] + other.slopes[key] for key in self.slopes.keys() & other.slopes.keys()}
        return Dual(self.value + other.value, self.slopes | other.slopes | shared)

    def __mul__(self, other: "Dual | Array | float") -> "Dual":
        if not isinstance(other, Dual):
            return self._chain(self.value * other, other)
        return self * other.value + other._chain(np.zeros(()), self.value)

    def __neg__(self) -> "Dual":
        return self._chain(-self.value, -1.0)

    def __sub__(self, other: "Dual | Array | float") -> "Dual":
        return self + -other

    __radd__, __rmul__ = __add__, __mul__

    def exp(self) -> "Dual":
        value = np.exp(self.value)
        return self._chain(value, value)

    def expit(self) -> "Dual":
        with np.errstate(over="ignore"):  # a third of the time of SciPy's
            value = 1 / (1 + np.exp(-self.value))
        return self._chain(value, value * (1 - value))
