"""A stand-in for a CUDA device, for machines without one: `scripts/test -m gpu --pretend-gpu`.

The arithmetic stays on the CPU. A storage that was "moved" carries a mark, its tensors say that
they are on cuda:0, and CUDA's rules against mixing devices are enforced. That finds misplaced
tensors and takes the GPU's branches. It also counts what would make the host wait for a card. It
shows nothing about CUDA's kernels, rounding or speed.

As Apple's MPS, it also refuses float64, and any operation for which torch lists no kernel there.
"""

import sys
from collections import Counter
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib.resources import files
from types import SimpleNamespace

import pytest
import torch
import yaml
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._python_dispatch import TorchDispatchMode

MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "tensor_split", "view_as"}
NO_SCALARS = {"cat", "stack", "column_stack"}
PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "mv", "dot", "addmm", "einsum"}
#: These bring a value to the host, size their result by the data, or check a status on the card.
READS = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__format__", "equal"),
    *("allclose", "nonzero", "argwhere", "masked_select", "unique", "unique_consecutive"),
    *("bincount", "linalg_cholesky", "linalg_eigh", "linalg_eigvalsh", "linalg_svd"),
    *("linalg_svdvals", "linalg_solve", "linalg_inv", "linalg_lstsq", "linalg_pinv"),
}


def reads_back(name, args, kwargs):
    if name in ("__getitem__", "__setitem__"):  # by a mask, or by one number that is on the card
        indices = [index for index in tensors_in(args[1]) if on_card(index)]
        return any(index.dtype == torch.bool or not index.ndim for index in indices)
    if name == "repeat_interleave":
        return "output_size" not in kwargs and isinstance(args[:2][-1], Tensor)
    return name in READS or (name == "where" and len(args) + len(kwargs) == 1)


def is_nondeterministic(name, args, kwargs):
    """Whether torch.use_deterministic_algorithms refuses it on CUDA."""
    more = len(args) + len(kwargs.keys() - {"minlength"}) > 1
    return name in ("put", "put_", "histc") or (
        name in ("median", "nanmedian", "bincount") and more
    )


def caller():
    """The innermost line of thetalab on the stack."""
    frame = sys._getframe(1)
    while frame.f_back and not frame.f_globals["__name__"].startswith("thetalab"):
        frame = frame.f_back
    return f"{frame.f_globals['__name__']}:{frame.f_lineno}"


def holder(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def on_card(tensor):
    return getattr(holder(tensor), "on_card", False)


def tensors_in(*values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple | dict):
            found += tensors_in(*value.values() if isinstance(value, dict) else value)
    return found


def marked(result, card=True):
    for tensor in tensors_in(result):
        holder(tensor).on_card = card
    return result


def moved(tensor, card):
    return tensor if on_card(tensor) == card else marked(tensor.clone(), card)


@cache
def missing_on_mps():
    """By torch's own table of kernels, the operations with one for the CPU and none for MPS."""
    table = files("torchgen").joinpath("packaged/ATen/native/native_functions.yaml").read_bytes()
    entries = {entry["func"].split("(")[0]: entry for entry in yaml.load(table, yaml.CSafeLoader)}

    def backends(entry):
        own = {key for keys in entry.get("dispatch", ()) for key in keys.split(", ")}
        delegate = entries.get(entry.get("structured_delegate"))
        return own | backends(delegate) if delegate else own

    found = {name: backends(entry) for name, entry in entries.items()}
    del found["native_group_norm_backward"]  # torch.backends.mps registers it from Python
    return {
        name
        for name, keys in found.items()
        if "CPU" in keys and not any(key.startswith(("MPS", "Composite")) for key in keys)
    }


class MPSKernels(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if (name := func.name().removeprefix("aten::")) in missing_on_mps():
            raise NotImplementedError(f"{name} is not implemented for the MPS device.")
        return func(*args, **kwargs or {})


class PretendCard(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.device = torch.device(kind, 0)
        self.free_memory = 2**32
        #: Raised by the first operation on the card for which `fails(name)` holds.
        self.fault, self.fails = None, lambda name: False
        self.forget()

    def forget(self):
        #: By the line of thetalab that caused them.
        self.reads, self.uploads = Counter(), Counter()
        self.uploaded_numbers = 0

    def count_crossing(self, tensor, to_card):
        if tensor.numel():
            (self.uploads if to_card else self.reads)[caller()] += 1
            self.uploaded_numbers += to_card * tensor.numel()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if self.device.type != "mps":
            return self.call(func, args, kwargs)
        with MPSKernels() if any(map(on_card, tensors_in(args, kwargs))) else nullcontext():
            result = self.call(func, args, kwargs)
        if any(t.dtype == torch.float64 and on_card(t) for t in tensors_in(result)):
            raise TypeError("The MPS framework doesn't support float64.")
        return result

    def call(self, func, args, kwargs):
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "_parse_to":
            device, *rest = func(*args, **kwargs)
            return self.device if any(map(on_card, tensors_in(args))) else device, *rest
        if name in ("to", "cuda", "cpu"):
            return self.move(name, args[0], args[1:], kwargs)
        inputs = tensors_in(args[:1] if name == "__deepcopy__" else (args, kwargs))
        card = any(map(on_card, inputs))
        if kwargs.get("device") is not None:
            card, kwargs["device"] = torch.device(kwargs["device"]).type == self.device.type, "cpu"
            self.check_generator(card, kwargs)
            result = func(*args, **kwargs)
            if name in ("tensor", "as_tensor") and card != any(map(on_card, inputs)):
                self.count_crossing(result, card)
            return moved(result, card) if inputs or name == "as_tensor" else marked(result, card)
        if not card:
            return func(*args, **kwargs)
        if name == "__get__":
            facts = {"device": self.device, f"is_{self.device.type}": True, "is_cpu": False}
            if (attribute := func.__self__.__name__) in facts:
                return facts[attribute]
        if self.fails(name):
            raise self.fault
        self.count(name, args, kwargs)
        if name in MAY_MIX:
            return func(*args, **kwargs)
        self.check_generator(card, kwargs)
        self.check(name, args, inputs)
        kwargs.pop("driver", None)
        if torch.are_deterministic_algorithms_enabled() and is_nondeterministic(name, args, kwargs):
            raise RuntimeError(f"{name} does not have a deterministic implementation on CUDA.")
        return marked(func(*args, **kwargs))

    def count(self, name, args, kwargs):
        if reads_back(name, args, kwargs):
            self.reads[caller()] += 1
        if name == "new_tensor":
            self.count_crossing(torch.as_tensor(args[1]), True)
        elif name in ("copy_", "__getitem__", "__setitem__"):
            for source in tensors_in(args[1:]):
                if on_card(source) != on_card(args[0]):
                    self.count_crossing(source, on_card(args[0]))

    def move(self, name, tensor, args, kwargs):
        if name != "to":
            args, kwargs = (name,), {}
        copy = kwargs.pop("copy", False)
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        card = on_card(tensor) if device is None else device.type == self.device.type
        card = card or any(map(on_card, tensors_in(args)))
        crosses = card != on_card(tensor)
        if crosses:
            self.count_crossing(tensor, card)
        layout = {key: kwargs[key] for key in kwargs.keys() & {"memory_format"}}
        return marked(tensor.to(dtype or tensor.dtype, copy=copy or crosses, **layout), card)

    def check_generator(self, card, kwargs):
        if card and kwargs.get("generator") is not None:
            raise RuntimeError("A CPU generator cannot fill a tensor on cuda:0.")

    def check(self, name, args, inputs):
        if name in ("numpy", "__array__"):
            raise TypeError("A tensor on cuda:0 cannot become a NumPy array.")
        if name in PRODUCTS and not all(tensor.is_floating_point() for tensor in inputs):
            raise RuntimeError(f"CUDA has no {name} for integers.")
        strays = [t for t in inputs if not on_card(t) and (t.ndim or name in NO_SCALARS)]
        if name in ("__getitem__", "__setitem__"):
            indices = tensors_in(args[1])
            if on_card(args[0]):  # which takes indices from anywhere, and a slice copies across
                strays = [t for t in strays if indices and all(t is not i for i in indices)]
            elif not indices:
                strays = []
        elif name.startswith("__i") or (name.endswith("_") and not name.startswith("__")):
            strays += [t for t in tensors_in(args[0]) if not on_card(t) and name[:2] != "_f"]
        if strays:
            raise RuntimeError(f"{name} got tensors on both cuda:0 and cpu.")


@contextmanager
def pretend_gpu(kind="cuda"):
    card = PretendCard(kind)

    def start_trainer(trainer, real=Trainer.__init__, **options):
        real(trainer, **options | {"accelerator": "cpu", "devices": 1})

    def asked_by_thetalab():
        return sys._getframe(1).f_globals["__name__"].startswith("thetalab")

    def grad(*args, real=torch.autograd.grad, **kwargs):  # given edges, it passes by the mode
        found = real(*args, **kwargs)
        return marked(found) if any(map(on_card, tensors_in(args, kwargs))) else found

    def run_backward(*args, real=torch.autograd._engine_run_backward, **kwargs):
        watched = nullcontext() if card in _get_current_function_mode_stack() else card
        with pytest.MonkeyPatch.context() as patch, watched:
            patch.setattr(card, "check", lambda *_: None)  # the engine's own tensors carry no mark
            return real(*args, **kwargs)

    cuda = {
        "is_available": asked_by_thetalab,
        "current_device": lambda: 0,
        "mem_get_info": lambda device: (card.free_memory, 2**32),
        "memory_reserved": lambda device: 0,
        "memory_allocated": lambda device: 0,
        "default_generators": (torch.default_generator,),
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda state, device=None: torch.set_rng_state(state),
        "get_device_name": lambda: "a pretend GPU",
        "get_device_properties": lambda device: SimpleNamespace(total_memory=2**32),
    }
    mps = {name: cuda[name] for name in ("get_rng_state", "set_rng_state")} | {
        "manual_seed": torch.default_generator.manual_seed,
        "recommended_max_memory": lambda: card.free_memory,
        "current_allocated_memory": lambda: 0,
        "empty_cache": lambda: None,
    }
    with pytest.MonkeyPatch.context() as patch, card:
        for name, value in {"cuda": cuda, "mps": mps}[kind].items():
            patch.setattr(getattr(torch, kind), name, value)
        if kind == "mps":
            patch.setattr(torch.cuda, "is_available", lambda: False)
            patch.setattr(torch.backends.mps, "is_available", asked_by_thetalab)
        patch.setattr(torch.autograd, "grad", grad)
        patch.setattr(torch.autograd, "_engine_run_backward", run_backward)
        patch.setattr(torch.backends.cudnn, "is_acceptable", lambda tensor: False)
        patch.setattr("thetalab.training.plan._Trainer.__init__", start_trainer)
        patch.setattr("lightning.pytorch.strategies.strategy._optimizer_to_device", lambda *_: None)
        patch.setattr(SingleDeviceStrategy, "model_to_device", lambda self: None)
        yield card
