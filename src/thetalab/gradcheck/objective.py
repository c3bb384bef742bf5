"""A user's loss as a repeatable float64 function of copies of its parameters and inputs."""

import copy
import math
import random
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.autograd.graph import get_gradient_edge
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import keystr, tree_flatten, tree_flatten_with_path, tree_leaves

from thetalab.errors import UserError
from thetalab.linalg.sparse import SparseRows

WIDER = {
    **dict.fromkeys((torch.float32, torch.float16, torch.bfloat16), torch.float64),
    **dict.fromkeys((torch.complex64, torch.complex32), torch.complex128),
}
WIDER_CAST: dict[Callable[..., Any], Callable[..., Any]] = {
    **dict.fromkeys((Tensor.float, Tensor.half, Tensor.bfloat16), Tensor.double),
    **dict.fromkeys((Tensor.cfloat, Tensor.chalf), Tensor.cdouble),  # type: ignore
}
# A point of our own choosing may lie where the loss is not defined.
OUT_OF_DOMAIN = (ValueError, RuntimeError, IndexError, ArithmeticError, AssertionError)
Derivative = Literal["reverse", "forward", "second"]
Loss = Callable[..., Any]
Gradient = list[Tensor | None]  # one entry per parameter; None where the loss has no path to it


class RandomState:
    """The state of every generator a loss may draw from, as it was when first seen."""

    def __init__(self, devices: Iterable[torch.device]) -> None:
        self._saved: list[tuple[Callable[[Any], object], Any]] = []
        self._generators: list[torch.Generator] = []
        self.include(torch.default_generator)
        for device in devices:
            if device.type == "cuda":
                restore = partial(torch.cuda.set_rng_state, device=device)
                self._saved.append((restore, torch.cuda.get_rng_state(device)))
        self._saved.append((random.setstate, random.getstate()))
        if numpy := sys.modules.get("numpy"):
            name, key, *rest = numpy.random.get_state()
            # NumPy reads a list many times faster than its own array.
            self._saved.append((numpy.random.set_state, (name, key.tolist(), *rest)))

    def include(self, generator: torch.Generator) -> None:
        if not any(generator is known for known in self._generators):
            self._generators.append(generator)
            self._saved.append((generator.set_state, generator.get_state()))

    def rewind(self) -> None:
        for restore, state in self._saved:
            restore(state)


def uses_original(name: str) -> UserError:
    return UserError(
        f"The loss reads {name!r} from the original module, but the check works on a copy. "
        "Compute everything from the loss's first argument: lambda module, x, y: ... module(x) ..."
    )


class Float64Mode(TorchFunctionMode):
    """Widens what `module.double()` cannot reach: casts, new tensors and closed-over ones."""

    def __init__(self, original: nn.Module, copy: nn.Module, randomness: RandomState) -> None:
        super().__init__()
        self.needed = False  # most losses need no help, and run faster without the mode
        self.elements = 0  # of all results so far: a bound on the memory of one evaluation
        self._randomness = randomness
        self._trainable = {
            id(p): name for name, p in original.named_parameters() if p.requires_grad
        }
        theirs = [*original.parameters(), *original.buffers()]
        ours = [*copy.parameters(), *copy.buffers()]
        self._twins = {id(tensor): twin for tensor, twin in zip(theirs, ours, strict=True)}
        self._widened: dict[int, tuple[Tensor, Tensor]] = {}
        self._trespass: str | None = None

    def __enter__(self) -> "Float64Mode":
        self._widened.clear()
        return super().__enter__()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in WIDER_CAST:
            func, self.needed = WIDER_CAST[func], True
        self._trespass = None
        result = func(*self._widen(args), **{k: self._widen(v) for k, v in (kwargs or {}).items()})
        if self._trespass and isinstance(result, Tensor | float):  # its shape or device is harmless
            raise uses_original(self._trespass)
        if isinstance(result, Tensor):
            self.elements += result.numel()
            if result.dtype in WIDER:
                result, self.needed = result.to(WIDER[result.dtype]), True
        return result

    def _widen(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(self._widen(item) for item in value)
        if isinstance(value, torch.Generator):
            self._randomness.include(value)
        wide = value
        if isinstance(value, Tensor):
            wide = self._widen_tensor(value)
        elif isinstance(value, torch.dtype) and value in WIDER:
            wide = WIDER[value]
        elif value is torch.FloatTensor:
            wide = torch.DoubleTensor
        self.needed |= wide is not value
        return wide

    def _widen_tensor(self, tensor: Tensor) -> Tensor:
        if id(tensor) in self._twins:
            self._trespass = self._trespass or self._trainable.get(id(tensor))
            return self._twins[id(tensor)]
        if tensor.dtype not in WIDER:
            return tensor
        if tensor.requires_grad:
            return tensor.to(WIDER[tensor.dtype])
        # One twin per evaluation, so that a write into the tensor is seen by the next read.
        if id(tensor) not in self._widened:
            self._widened[id(tensor)] = (tensor, tensor.to(WIDER[tensor.dtype]))
        return self._widened[id(tensor)][1]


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


def leaves_of(outputs: Iterable[Tensor]) -> set[int]:
    """The ids of the tensors that autograd's graph leads back to, whatever a backward returns."""
    seen, waiting = set[Any](), [output.grad_fn for output in outputs]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {id(node.variable) for node in seen if hasattr(node, "variable")}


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
    dtype = WIDER.get(item.dtype, item.dtype)
    return item.detach().to(dtype, copy=True).requires_grad_(item.requires_grad)


def is_continuous(item: Any) -> bool:
    """Whether this is a tensor of real or complex numbers, which can have a derivative."""
    return isinstance(item, Tensor) and (item.is_floating_point() or item.is_complex())


def as_real(tensor: Tensor) -> Tensor:
    """A complex tensor as pairs of a real and an imaginary part, and any other as it is."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def input_parameters(batch: tuple[Any, ...]) -> dict[int, tuple[str, Tensor, bool]]:
    """By place among the batch's leaves: each continuous tensor, after its name and before
    whether it is checked. If any requires a gradient then only those are, and otherwise all."""
    leaves = enumerate(tree_flatten_with_path(batch)[0])
    found = {place: (path, item) for place, (path, item) in leaves if is_continuous(item)}
    marked = any(item.requires_grad for _, item in found.values())
    return {
        place: (f"input {keystr(p[:1])[1:-1]}{keystr(p[1:])}", item, item.requires_grad >= marked)
        for place, (p, item) in found.items()
    }


class _Bound(nn.Module):
    """Makes the whole loss one forward, so that functional_call reaches every use of a weight."""

    def __init__(self, module: nn.Module, evaluate: Callable[[], Tensor]) -> None:
        super().__init__()
        self.module, self.evaluate = module, evaluate
        self.inputs = nn.Module()  # a parameter for each input that is checked, named by its place

    def forward(self) -> Tensor:
        return self.evaluate()


class Objective:
    """J(θ). Every evaluation starts from the same buffers, batch and random state.

    With `inputs`, θ includes the batch's tensors. For the second derivative J is v·∇loss, with a
    random v, so that its gradient is the Hessian-vector product.
    """

    def __init__(
        self,
        module: nn.Module,
        loss: Loss,
        batch: tuple[Any, ...],
        randomness: RandomState,
        *,
        by_hand: Loss | None,
        inputs: bool,
        derivative: Derivative,
        seed: int,
    ) -> None:
        self._module = _float64_copy(module)
        leaves, self._structure = tree_flatten(batch)
        self._leaves = [_float64_item(leaf) for leaf in leaves]
        self._loss, self._by_hand, self._randomness = loss, by_hand, randomness
        self.derivative = derivative
        self._bound = _Bound(self._module, self._evaluate)
        self.names = [name for name, p in self._module.named_parameters() if p.requires_grad]
        self.complex: set[int] = set()  # the parameters that hold a complex input as real pairs
        for place, (name, _, checked) in (input_parameters(batch) if inputs else {}).items():
            if checked:
                start = self._leaves[place].detach()
                parameter = nn.Parameter(as_real(start).contiguous())
                self._bound.inputs.register_parameter(str(place), parameter)
                self.complex |= {len(self.names)} if start.is_complex() else set()
                self.names.append(name)
        trainable = {path: p for path, p in self._bound.named_parameters() if p.requires_grad}
        self._paths, self.parameters = list(trainable), list(trainable.values())
        self.point = [parameter.detach().clone() for parameter in self.parameters]
        generator = torch.Generator().manual_seed(seed + 1)  # v is unrelated to the probes
        self._vector = [
            torch.randn(part.shape, generator=generator, device="cpu").to(part)
            for part in (self.point if derivative == "second" else [])
        ]

        self._buffer_tables = [
            (m._buffers, dict(m._buffers.items())) for m in self._module.modules()
        ]
        state = [*self._module.buffers(), *self._leaves]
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

    def _batch(self) -> tuple[Any, ...]:
        leaves = list(self._leaves)
        for key, live in self._bound.inputs._parameters.items():
            assert live is not None
            own = live.clone()  # the loss may write into its input
            leaves[int(key)] = torch.view_as_complex(own) if leaves[int(key)].is_complex() else own
        return tuple(self._structure.unflatten(leaves))

    def _evaluate(self) -> Tensor:
        value = self._scalar_loss()
        if self.derivative != "second":
            return value
        with self._mode:
            parts = autograd(value, self.parameters, create_graph=True)
        pairs = zip(parts, self._vector, strict=True)
        return sum(((part * v).sum() for part, v in pairs if part is not None), 0 * value.detach())

    def _scalar_loss(self) -> Tensor:
        batch = self._batch()
        with self._mode:
            value = self._loss(self._module, *batch)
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

    def uses(self, index: int) -> bool:
        """Whether the loss's graph reaches this parameter."""
        self._reset()
        return id(self.parameters[index]) in leaves_of([self._scalar_loss()])

    def trial_value(self) -> float:
        """J at a point that we chose, or NaN if the loss refuses that point."""
        try:
            return self.value()
        except OUT_OF_DOMAIN:
            return math.nan

    def forward_slope(self, index: int, direction: Tensor) -> float:
        """J's slope along a flat direction in one parameter, by forward-mode autograd."""
        self._reset()
        primal = self.parameters[index].detach()
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(primal, direction.view_as(primal))
            value = torch.func.functional_call(self._bound, {self._paths[index]: dual})
            slope = forward_ad.unpack_dual(value).tangent
        return 0.0 if slope is None else slope.item()

    def values(self, stacks: dict[int, Tensor]) -> Tensor:
        """J for each row of `stacks`, which replace the parameters at those positions."""
        self._reset()
        swaps = {self._paths[index]: stack for index, stack in stacks.items()}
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
            batch = self._batch()
            with self._mode:
                return self._split(self._by_hand(self._module, *batch))
        value = self._evaluate()
        with self._mode:
            parts = autograd(value, self.parameters)
        return [None if part is None else part.resolve_neg().flatten() for part in parts]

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
