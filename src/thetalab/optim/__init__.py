"""Optimizers. Each is a torch.optim.Optimizer whose step is one pass over the training rows."""

from thetalab.optim.objective import Objective
from thetalab.optim.options import OptimizerOptions
from thetalab.optim.rows import Rows
from thetalab.optim.solver import Solver, choose_solver

__all__ = ["Objective", "OptimizerOptions", "Rows", "Solver", "choose_solver"]
