"""Checks gradients against finite differences, for any nn.Module or function."""

from thetalab.gradcheck.checker import check
from thetalab.gradcheck.functions import check_function
from thetalab.gradcheck.report import ParameterResult, Report
from thetalab.gradcheck.variants import assert_gradients, check_gradient, check_hessian, check_model

__all__ = [
    "ParameterResult",
    "Report",
    "assert_gradients",
    "check",
    "check_function",
    "check_gradient",
    "check_hessian",
    "check_model",
]
