"""The linear outcome bridge: the proximal g-formula and proximal two-stage least squares."""

from .methods import GFormula, TwoStageLeastSquares
