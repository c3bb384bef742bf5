"""Kernels by name, and the test of whether one is valid."""

from thetalab.models.kernels import histograms, standard  # noqa: F401 (they register the kernels)
from thetalab.models.kernels.base import Kernel, KernelOptions, make_kernel, register
from thetalab.models.kernels.mercer import MercerReport, check_mercer

__all__ = ["Kernel", "KernelOptions", "MercerReport", "check_mercer", "make_kernel", "register"]
