"""Optimizers. Each minimises the J that a model states, and says how near its optimum it is."""

from thetalab.optim.line_search import LBFGS, ConjugateGradient, Newton
from thetalab.optim.objective import Objective
from thetalab.optim.options import OptimizerOptions, Scheduler
from thetalab.optim.rows import Rows
from thetalab.optim.solver import Solver, choose_solver

__all__ = [
    "LBFGS",
    "ConjugateGradient",
    "Newton",
    "Objective",
    "OptimizerOptions",
    "Rows",
    "Scheduler",
    "Solver",
    "choose_solver",
]
