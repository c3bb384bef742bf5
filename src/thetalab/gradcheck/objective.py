"""A user's loss as a repeatable float64 function of a private copy's parameters."""

import copy
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge
from torch.utils._pytree import tree_leaves, tree_map

from thetalab.errors import UserError
from thetalab.gradcheck.precision import Float64Mode, uses_original
from thetalab.gradcheck.randomness import RandomState
from thetalab.linalg.sparse import SparseRows

Loss = Callable[..., Any]
Gradient = list[Tensor | None]  # one entry per parameter; None where the loss has no path to it


def autograd(value: Tensor, parameters: Sequence[Tensor], create_graph: bool = False) -> Gradient:
    """The dense gradient of `value`, leaving every `.grad` alone."""
    if not value.requires_grad:
        return [None] * len(parameters)
    # Given tensors, torch would switch Float64Mode off for custom backward functions.
    found = torch.autograd.grad(
        [get_gradient_edge(value)],
        [get_gradient_edge(parameter) for parameter in parameters],
        [torch.ones_like(value)],
        allow_unused=True,
        retain_graph=True,
        create_graph=create_graph,
    )
    return [None if part is None else part.to_dense() for part in found]


def _float64_copy(module: nn.Module) -> nn.Module:
    # deepcopy refuses tensors with a history, such as a kept activation or weight_norm's weight.
    kept = tree_leaves([[vars(part), list(part.buffers(False))] for part in module.modules()])
    memo = {id(t): t.detach().clone() for t in kept if isinstance(t, Tensor) and not t.is_leaf}
    try:
        twin = copy.deepcopy(module, memo).double()
    except (TypeError, RuntimeError) as error:
        raise UserError(
            f"The check works on a copy, and the module cannot be copied: {error}. "
            "Remove that attribute for the check, or give the module a __deepcopy__."
        ) from error
    for parameter in twin.parameters():
        parameter.data = parameter.data.contiguous()
    return twin


def _float64_item(item: Any) -> Any:
    if isinstance(item, SparseRows):
        return item.to(dtype=torch.float64)
    if not isinstance(item, Tensor):
        return item
    dtype = torch.float64 if item.is_floating_point() else item.dtype
    return item.detach().to(dtype, copy=True).requires_grad_(item.requires_grad)


class _Bound(nn.Module):
    """Makes the whole loss one forward, so that functional_call reaches every use of a weight."""

    def __init__(self, module: nn.Module, evaluate: Callable[[], Tensor]) -> None:
        super().__init__()
        self.module, self.evaluate = module, evaluate

    def forward(self) -> Tensor:
        return self.evaluate()


class Objective:
    """J(θ). Every evaluation starts from the same buffers, batch and random state."""

    def __init__(
        self,
        module: nn.Module,
        loss: Loss,
        batch: tuple[Any, ...],
        by_hand: Loss | None,
        randomness: RandomState,
    ) -> None:
        self._module, self._batch = _float64_copy(module), tree_map(_float64_item, batch)
        self._loss, self._by_hand, self._randomness = loss, by_hand, randomness
        trainable = {name: p for name, p in self._module.named_parameters() if p.requires_grad}
        self.names, self.parameters = list(trainable), list(trainable.values())
        self.point = [parameter.detach().clone() for parameter in self.parameters]
        self._bound = _Bound(self._module, self._evaluate)

        self._buffer_tables = [
            (m._buffers, dict(m._buffers.items())) for m in self._module.modules()
        ]
        state = [*self._module.buffers(), *tree_leaves(self._batch)]
        dense = [t for t in state if isinstance(t, Tensor) and t.layout == torch.strided]
        saved = [(tensor, tensor.detach().clone()) for tensor in dense]
        self._overwritten: list[tuple[Tensor, Tensor]] = []

        mode = Float64Mode(module, self._module, randomness)
        self._mode: AbstractContextManager[Any] = mode
        self._refuse_paths_to(module)
        self.elements = mode.elements
        self._overwritten = [(now, before) for now, before in saved if not now.equal(before)]
        self.first_gradient = self.gradient()
        if not mode.needed:
            self._mode = nullcontext()

    def _refuse_paths_to(self, original: nn.Module) -> None:
        """A term computed beforehand from the original would be a constant here, and unchecked."""
        value = self._evaluate()
        theirs = {name: p for name, p in original.named_parameters() if p.requires_grad}
        theirs = {name: p for name, p in theirs.items() if not p.is_inference()}
        if theirs:
            for name, part in zip(theirs, autograd(value, list(theirs.values())), strict=True):
                if part is not None:
                    raise uses_original(name)

    def _reset(self) -> None:
        self._randomness.rewind()
        for table, before in self._buffer_tables:
            for name, buffer in before.items():
                table[name] = buffer
        for tensor, start in self._overwritten:
            tensor.detach().copy_(start)

    def _evaluate(self) -> Tensor:
        with self._mode:
            value = self._loss(self._module, *self._batch)
        if self._by_hand and isinstance(value, float | int):
            value = torch.tensor(value, dtype=torch.float64)
        if not isinstance(value, Tensor) or value.numel() != 1 or value.is_complex():
            found = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value)
            raise UserError(
                f"The loss must return a tensor of one real number, not {found}. "
                "Reduce it with .mean() or .sum(), and do not call .item()."
            )
        return value.reshape(()).double()

    def place(self, values: Sequence[Tensor]) -> None:
        for parameter, value in zip(self.parameters, values, strict=True):
            parameter.detach().copy_(value)

    def move_to(self, point: Sequence[Tensor]) -> None:
        self.point = list(point)
        self.place(point)

    def value(self) -> float:
        """J at the parameters as they stand. Autograd stays on: the loss itself may use it."""
        self._reset()
        return self._evaluate().item()

    def values(self, stacks: dict[int, Tensor]) -> Tensor:
        """J for each row of `stacks`, which replace the parameters at those positions."""
        self._reset()
        swaps = {f"module.{self.names[index]}": stack for index, stack in stacks.items()}
        rows = len(next(iter(stacks.values())))
        for name, buffer in self._bound.named_buffers():
            if any(buffer is tensor for tensor, _ in self._overwritten):
                swaps[name] = buffer.expand(rows, *buffer.shape).clone()

        def one_row(row: dict[str, Tensor]) -> Tensor:
            return torch.func.functional_call(self._bound, row)

        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            return torch.vmap(one_row, randomness="same")(swaps).cpu()

    def gradient(self) -> Gradient:
        """The gradient under test, with each parameter's part flattened."""
        self._reset()
        if self._by_hand:
            with self._mode:
                return self._split(self._by_hand(self._module, *self._batch))
        value = self._evaluate()
        with self._mode:
            parts = autograd(value, self.parameters)
        return [None if part is None else part.flatten() for part in parts]

    def _split(self, unrolled: Any) -> Gradient:
        if unrolled is None:
            raise UserError("The hand-written gradient returned None. Return the unrolled vector.")
        pieces = unrolled if isinstance(unrolled, list | tuple) else [unrolled]
        vector = torch.cat(
            [torch.as_tensor(p, dtype=torch.float64).cpu().flatten() for p in pieces]
        )
        sizes = [parameter.numel() for parameter in self.parameters]
        if len(vector) != sum(sizes):
            raise UserError(
                f"The hand-written gradient has {len(vector):,} entries, not {sum(sizes):,}. "
                f"Unroll it in this order: {', '.join(self.names)}."
            )
        parts = vector.detach().split(sizes)
        return [part.to(p.device) for part, p in zip(parts, self.parameters, strict=True)]
