"""A function of tensors, put as a loss: a random weighted sum of its outputs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from thetalab.errors import UserError
from thetalab.gradcheck.checker import Problem
from thetalab.gradcheck.differences import root_mean_square
from thetalab.gradcheck.objective import (
    OUT_OF_DOMAIN,
    RandomState,
    as_real,
    input_parameters,
    is_continuous,
    leaves_of,
)
from thetalab.gradcheck.report import Report

# So short a step that an output which is only rounding error looks steep, and is not magnified.
TREMOR = 1e-12
SMALLEST = 1e-100  # of an output's size, so that its weight cannot overflow
STRIDE = 1e-3  # an output that this step leaves unchanged is taken for a constant


def check_function(
    fn: Callable[..., Any],
    *inputs: Any,
    forward_mode: bool = False,
    second_order: bool = False,
    tolerance: float = 1e-5,
    max_coordinates: int = 5000,
    seed: int = 0,
) -> Report:
    """Compares autograd's derivatives of `fn(*inputs)` with finite differences.

    The work is done on float64 and complex128 copies: the inputs, their gradients and the random
    state are left as they were.

    Args:
        fn: a function, an `autograd.Function` or its `apply`, or a module, whose parameters are
            then checked too. It returns a tensor of any shape, or a tuple, list or dict of them.
        *inputs: tensors of any shape, containers of them, or other objects. Every float or complex
            tensor is checked; or, if some require a gradient, only those.
        forward_mode: also check the slopes that forward-mode autograd (`jvp`) gives.
        second_order: also check the derivatives of the backward.
        tolerance: the largest relative error that passes.
        max_coordinates: inputs with more are checked by random directions and sampled coordinates.
        seed: chooses those samples, and the weights by which the outputs are summed.

    Returns:
        A report with a row for each input, named `input 0`, `input 1` and so on by its place among
        the arguments. It is true if the check passed.

    Example:
        >>> import torch
        >>> from thetalab.gradcheck import check_function
        >>> a, b = torch.randn(2, 3), torch.randn(3, 4)
        >>> check_function(torch.matmul, a, b, forward_mode=True, second_order=True).passed
        True
    """
    if isinstance(fn, type) and issubclass(fn, torch.autograd.Function):
        fn = fn.apply
    if not callable(fn):
        raise UserError(f"check_function needs a function first, not {type(fn).__name__}.")
    if not any(tensor.numel() for _, tensor, _ in input_parameters(inputs).values()):
        raise UserError(
            "No input is a tensor of float or complex numbers, so there is nothing to check. "
            "Pass them after the function: check_function(torch.mul, a, b)."
        )
    module = fn if isinstance(fn, nn.Module) else nn.Module()
    total = WeightedSum(None if fn is module else fn, seed)
    problem = Problem(
        module, total, inputs, None, True, tolerance, max_coordinates, seed, may_be_flat=True
    )
    total.randomness = problem.randomness
    report = problem.report(forward_mode, second_order=False)
    if total.left_out:
        report.notes.append(f"Left out, as NaN or infinite: {total.left_out:,} of the outputs.")
    for place in total.untracked:
        report.notes.append(f"Left out, as it does not require a gradient: output {place}.")
    if not second_order:
        return report
    total.curved = True
    return replace(report, second_order=problem.compare("second"))


class WeightedSum:
    """Σ wᵢ·outputᵢ, whose gradient is wrong, for almost every w, if any derivative is.

    Each weight is a random number over that output's size, so that large outputs do not hide small
    ones. The weights are chosen in the first call, which the check makes in float64.
    """

    randomness: RandomState

    def __init__(self, fn: Callable[..., Any] | None, seed: int) -> None:
        self._fn, self._seed = fn, seed  # with no function, the module is called
        self._weights: Tensor | None = None
        self._labels: set[int] = set()  # the ids of inputs that autograd does not reach
        self.left_out = 0  # entries that are NaN or infinite
        self.untracked: list[int] = []  # outputs that are marked as not differentiable
        #: Adds a square, so that the gradient that a backward receives depends on the inputs too.
        self.curved = False

    def __call__(self, module: nn.Module, *inputs: Any) -> Tensor:
        if self._weights is None:
            self._weights = self._choose_weights(module, inputs)
        parts = self._outputs(module, inputs)
        outputs = parts[0] if len(parts) == 1 else torch.cat(parts)
        if self.left_out:
            outputs = outputs[self._finite]
        total = (outputs - self._offsets) @ self._weights
        if self.curved:
            total = total + ((outputs - self._start) * self._weights).square().sum() / 2
        # With one output, the report can show that output's own derivatives.
        return total / self._weights[0] if len(self._weights) == 1 else total

    def _outputs(self, module: nn.Module, inputs: tuple[Any, ...]) -> list[Tensor]:
        result = (module if self._fn is None else self._fn)(*inputs)
        found = {i: o for i, o in enumerate(tree_leaves(result)) if is_continuous(o) and o.numel()}
        if not found:
            raise UserError(
                f"The function returned no tensor of float or complex numbers, but {result!r:.60}. "
                "Return tensors, and do not call .item() or .numpy() on them."
            )
        if self._weights is None and any(output.requires_grad for output in found.values()):
            self.untracked = [place for place, output in found.items() if not output.requires_grad]
        return [_flat(output) for place, output in found.items() if place not in self.untracked]

    def _outputs_at(
        self, module: nn.Module, inputs: tuple[Any, ...], distance: float
    ) -> list[Tensor]:
        """The outputs at this distance along one random line through the inputs."""
        generator = torch.Generator().manual_seed(self._seed + 2)  # unrelated to the probes
        leaves: dict[int, Tensor] = {}

        def moved(tensor: Tensor) -> Tensor:
            copy = tensor.detach().clone()
            if tensor.requires_grad and distance and id(tensor) not in self._labels:
                real = as_real(copy)
                real.add_(_draw(real, generator), alpha=distance * (root_mean_square(real) or 1.0))
            leaves[id(tensor)] = copy
            return copy.requires_grad_(tensor.requires_grad).clone()

        try:
            found = self._outputs(module, tree_map_only(Tensor, moved, inputs))
        finally:
            self.randomness.rewind()
        if not distance and (reached := leaves_of(found)):
            self._labels = {key for key, leaf in leaves.items() if id(leaf) not in reached}
        return [output.detach() for output in found]

    def _choose_weights(self, module: nn.Module, inputs: tuple[Any, ...]) -> Tensor:
        parts = self._outputs_at(module, inputs, 0)
        start, lengths = torch.cat(parts), [len(part) for part in parts]
        self._finite = start.isfinite()
        self.left_out = int((~self._finite).sum())
        if self.left_out == len(start):
            raise UserError("Every output is NaN or infinite. Choose inputs where they are not.")

        def change(distance: float) -> Tensor:
            with suppress(*OUT_OF_DOMAIN):
                return (torch.cat(self._outputs_at(module, inputs, distance)) - start).abs()
            return torch.full_like(start, torch.nan)

        slopes = change(TREMOR).fmax(change(-TREMOR)).nan_to_num(0, 0) / TREMOR
        constant = (slopes == 0) & (change(STRIDE) == 0)
        values = start.abs().nan_to_num(0, 0)
        values = values.clamp(max=1).where(constant, values)
        sizes = torch.cat(list(map(_sizes, values.split(lengths), slopes.split(lengths))))
        # A huge constant, such as a mask's, would drown the other outputs in rounding error.
        self._offsets = (start - sizes).where(constant, 0)[self._finite]
        self._start, sizes = start[self._finite], sizes[self._finite]
        return _draw(sizes, torch.Generator().manual_seed(self._seed + 3)) / sizes


def _draw(like: Tensor, generator: torch.Generator) -> Tensor:
    """Random numbers of either sign, between ½ and 1 in size."""
    numbers = torch.rand(like.shape, generator=generator, dtype=torch.float64, device="cpu")
    return (numbers - 1).where(numbers < 0.5, numbers).to(like.device)


def _flat(output: Tensor) -> Tensor:
    flat = (output if output.layout == torch.strided else output.to_dense()).flatten()
    return torch.cat([flat.real, flat.imag]) if flat.is_complex() else flat


def _sizes(values: Tensor, slopes: Tensor) -> Tensor:
    """The size of each entry of one output. An entry that did not move takes its neighbours'."""
    sizes, moved = values + slopes, slopes > 0
    typical = max(float(sizes[moved].median()), SMALLEST) if moved.any() else 1.0
    return sizes.clamp(min=1e-6 * typical).where(moved, sizes + typical)
