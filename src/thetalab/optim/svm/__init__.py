"""The exact solvers of the support vector machine."""

from thetalab.optim.svm.dual_newton import DualNewton
from thetalab.optim.svm.primal_newton import PrimalNewton

__all__ = ["DualNewton", "PrimalNewton"]
