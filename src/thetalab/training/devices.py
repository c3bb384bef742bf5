"""Choosing between the CPU and a GPU, and seeding and running a model there."""

import gc
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from thetalab.errors import UserError, ignoring_warnings, unknown
from thetalab.linalg.moments import row_blocks
from thetalab.linalg.sparse import Matrix
from thetalab.models import Model, Network, model_arguments, model_class
from thetalab.models.affine import arrange_for
from thetalab.optim import OptimizerOptions, Rows, Solver
from thetalab.optim.distributed import SINGLE_PROCESS, ProcessGroup
from thetalab.optim.rows import MatrixLike, as_matrix
from thetalab.randomness import drawing_from
from thetalab.training.uploads import device_holding, forget_uploads, uploaded

DEVICES = ("auto", "cpu", "gpu")
CPU, MPS = torch.device("cpu"), torch.device("mps", 0)
NO_CARD, _GAINS = "torch finds no GPU that works", "the job is large enough to gain"
_OUT_OF_MEMORY = re.compile("out of memory|_ALLOC_FAILED|_ALLOCATION_FAILED")
_SAMPLED_ROWS = 10_000

# What a GPU costs, as multiplications that a CPU would make meanwhile. They are cautious estimates.
_STARTING = 1e11  # CUDA's context and libraries
_LAUNCHING = 5e7  # the kernels of one step
_UPLOADING = 50  # one number
_COPIES = 3  # of the rows: they, and their centred form in float64
_SCRATCH = 2**31  # bytes, for the blocks that are worked on


class Placement(NamedTuple):
    device: torch.device
    #: It follows "because".
    reason: str


class GPUMemoryError(MemoryError):
    """No UserError, as that would discard the run and its checkpoint."""


def resolve_device(name: str, devices: object = 1, num_nodes: object = 1) -> torch.device:
    """The device that is asked for. Without a fit to weigh, `auto` is the CPU."""
    if name not in DEVICES:
        raise unknown("device", name, DEVICES)
    if (devices_per_node(devices, name), num_nodes) != (1, 1):
        raise UserError("Several processes need `thetalab train`, or a Learner and your Trainer.")
    _finds_cuda()  # for Lightning's sake, whatever the device
    if name != "gpu" and not isinstance(devices, list):
        return CPU
    if isinstance(card := _card(devices[0] if isinstance(devices, list) else None), str):
        raise UserError(f"device=gpu needs a CUDA GPU, and {card}. Use device=cpu.")
    return card


def check_device(name: str) -> None:
    """Refuse, before any rows are read, a device that no fit could have."""
    if not (name == "gpu" and _finds_only_mps()):
        resolve_device(name)


def place_fit(
    name: str,
    model: Model,
    rows: Rows,
    solver: type[Solver],
    options: OptimizerOptions,
    precision: torch.dtype | None = None,
    devices: object = 1,
    num_nodes: object = 1,
) -> Placement:
    """`auto` takes a GPU only if the job is large enough to gain, the card works and the job fits.

    Size is judged first, so a small job never starts CUDA.
    """
    on_apple = name != "cpu" and _finds_only_mps()
    asked = resolve_device("auto" if on_apple and name == "gpu" else name, devices, num_nodes)
    if on_apple and (refusal := mps_refusal(model, rows, solver, precision)):
        if name == "gpu":
            raise UserError(f"device=gpu cannot be honoured: {refusal}. Use device=cpu.")
        return Placement(CPU, refusal)
    if name != "auto" or asked != CPU:
        return Placement(MPS if on_apple else asked, "it was asked for")
    if not (on_apple or _finds_cuda()):
        return Placement(CPU, NO_CARD)
    if rows.x.device.type == "cuda":
        return Placement(rows.x.device, "the rows are there")
    values = rows.x if isinstance(rows.x, Tensor) else rows.x.values
    work = solver.work(model, rows, options)
    if work.total < _STARTING + _UPLOADING * values.numel():
        return Placement(CPU, "the job is too small to gain from a GPU")
    if work.step < _LAUNCHING:
        return Placement(CPU, "the optimizer's steps are too small to gain from a GPU")
    if (earlier := device_holding(rows.x)) is not None and not on_apple:
        return Placement(earlier, _GAINS)
    if isinstance(card := MPS if on_apple else _card(), str):
        return Placement(CPU, card)
    held = values.nbytes + (0 if values is rows.x else 8 * values.numel())  # with their columns
    weights = sum(parameter.numel() for parameter in model.parameters())
    needed = _COPIES * held + solver.state_bytes(weights) + _SCRATCH
    if needed > _free_memory(card):
        gc.collect()  # Lightning's objects refer to each other, and keep an earlier fit's rows
        if needed > (free := _free_memory(card)):
            shortage = f"about {needed / 1e9:,.1f} GB, and the GPU has {free / 1e9:,.1f} GB free"
            return Placement(CPU, f"the job needs {shortage}")
    return Placement(card, _GAINS)


def mps_refusal(
    model: Model, rows: Rows, solver: type[Solver], precision: torch.dtype | None = None
) -> str | None:
    """Why this fit cannot run on Apple's GPU, if it cannot."""
    if not (isinstance(model, Network) and solver.is_automatic):
        return "Apple's GPU has no float64, which only a network's mini-batches can do without"
    if not isinstance(rows.x, Tensor):
        return "Apple's GPU takes no sparse rows"
    if (precision or rows.x.dtype) == torch.float64:
        return "Apple's GPU has no float64, and the rows are not float32 (trainer.precision=32)"
    return None


def place_processes(name: str, devices: int | list[int]) -> Placement:
    """Processes start before the job's size is known. `auto` takes GPUs if each can have one."""
    if name != "auto" or isinstance(devices, list):
        return Placement(resolve_device("gpu" if name == "auto" else name), "it was asked for")
    if isinstance(card := _card(), str):
        return Placement(CPU, card)
    if torch.cuda.device_count() < devices:
        return Placement(CPU, "there are fewer GPUs than processes")
    return Placement(card, "each process has a GPU")


def devices_per_node(devices: object, device: str) -> int:
    """The processes that `trainer.devices` asks for: a count, a list of GPUs, or all of them."""

    def has_gpus() -> bool:
        return device != "cpu" and not isinstance(_card(), str)

    if devices in ("auto", -1):
        return torch.cuda.device_count() if has_gpus() else 1
    if isinstance(devices, list) and devices and has_gpus():
        return len(devices)
    if type(devices) is not int or not 1 <= devices <= 1024:
        raise UserError(
            "trainer.devices must be a whole number from 1 to 1,024, auto, or a list of the GPUs "
            f"to use, not {devices!r}."
        )
    return devices


@contextmanager
def running_on(device: torch.device) -> Iterator[None]:
    """On a GPU, float32 keeps its digits, and a lack of memory is said plainly."""
    try:
        with _convolutions_in_float32() if device.type == "cuda" else nullcontext():
            yield
    except RuntimeError as error:  # cuBLAS, cuDNN and the others have no class for it
        if device == CPU or not _OUT_OF_MEMORY.search(str(error)):
            raise
        raise GPUMemoryError(
            "The GPU ran out of memory. Use device=cpu, a smaller model or batch_size, or "
            "data.stream=true."
        ) from error


@contextmanager
def _convolutions_in_float32() -> Iterator[None]:
    """Unlike its products, torch's convolutions round to TF32's three digits unless told not to."""

    def switch(conv: str, rnn: str) -> None:
        # The old switch raises an error for whoever reads it while the new ones disagree with it.
        cudnn.allow_tf32 = conv == "tf32"
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = conv, rnn

    cudnn: Any = torch.backends.cudnn
    before = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    if torch.backends.cuda.matmul.fp32_precision == "tf32" or "tf32" not in before:
        yield
        return
    with ignoring_warnings(message="Please use the new API"):
        switch("ieee", "ieee")
    try:
        yield
    finally:
        switch(*before)


def release_gpu(card: torch.device) -> None:
    forget_uploads()
    gc.collect()
    torch.get_device_module(card).empty_cache()


def _finds_cuda() -> bool:
    # Lightning sets this. torch then asks NVML, which also counts a card whose driver is too old,
    # and both go on to initialise that card in a fit on the CPU.
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
    with ignoring_warnings(message="CUDA initialization"):  # about such a driver
        return torch.cuda.is_available()


def _finds_only_mps() -> bool:
    return not _finds_cuda() and torch.backends.mps.is_available()


def gpu_name() -> str:
    return "Apple MPS" if _finds_only_mps() else torch.cuda.get_device_name()


def _card(index: int | None = None) -> torch.device | str:
    """A CUDA GPU that works, or why there is none."""
    if not _finds_cuda():
        return NO_CARD
    try:  # the wheel may have no kernels for this card's architecture
        card = torch.device("cuda", torch.cuda.current_device() if index is None else index)
        ones = torch.ones(2, 2, device=card)
        (ones @ ones).sum().item()
    except (RuntimeError, AssertionError) as error:
        return f"the GPU fails ({str(error).splitlines()[0]})"
    return card


def _free_memory(card: torch.device) -> int:
    if card == MPS:
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    idle = torch.cuda.memory_reserved(card) - torch.cuda.memory_allocated(card)
    return torch.cuda.mem_get_info(card)[0] + idle


_OWN_MODULES = ("thetalab.models.", "thetalab.methods.", "torch.nn.modules.container")
_GLOBAL_GENERATORS = threading.RLock()


def checked_seed(seed: object) -> int:
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise UserError(f"seed must be a whole number from 0 to {2**32 - 1}, not {seed!r}.")
    return int(seed)


@contextmanager
def seeded(seed: int, device: torch.device | None = None, users: object = None) -> Iterator[None]:
    """Seed the draws inside the block, and leave the caller's random state as it was.

    Other people's code draws from torch's global generators, which one thread at a time borrows.
    They are left alone if `users`, a model or its class, is known to be all thetalab's own.
    """
    seed = checked_seed(seed)
    parts = map(type, users.modules()) if isinstance(users, Model) else [users]
    if all(getattr(part, "__module__", "").startswith(_OWN_MODULES) for part in parts):
        with drawing_from(torch.Generator().manual_seed(seed)):
            yield
        return
    kind, gpus = (device.type, [device.index]) if device and device != CPU else ("cuda", [])
    with _GLOBAL_GENERATORS, torch.random.fork_rng(devices=gpus, device_type=kind):
        if kind == "mps":
            torch.mps.manual_seed(seed)
        elif gpus:
            torch.cuda.default_generators[gpus[0]].manual_seed(seed)
        with drawing_from(torch.default_generator.manual_seed(seed)):
            yield


@contextmanager
def training_mode(seed: int, model: Model, device: torch.device) -> Iterator[None]:
    """Gradients on and draws seeded, whatever the caller had set, which comes back afterwards."""
    with (
        seeded(seed, device, model),
        torch.inference_mode(False),
        torch.enable_grad(),
        running_on(device),
    ):
        yield


def new_model(
    name: str, n_features: int, n_classes: int | None, seed: int, **options: object
) -> Model:
    with seeded(seed, users=(kind := model_class(name, options))), torch.inference_mode(False):
        return kind(n_features, n_classes, **model_arguments(name, options))


@torch.no_grad()
def prepare(model: Model, rows: Rows, group: ProcessGroup = SINGLE_PROCESS) -> None:
    if rows.ramps is not None:
        rows = _spread_sample(rows).expanded()
    model.place(rows.x).prepare(rows.x, rows.y, rows.weight)
    if group.size > 1:  # each process has drawn weights of its own, or has seen other rows
        model.load_state_dict(group.gather(model.state_dict() if group.leads else {})[0])


def _spread_sample(rows: Rows) -> Rows:
    """Enough rows to centre and scale by, from among those that count."""
    every = torch.arange(len(rows), device=rows.x.device)
    counted = every if rows.weight is None else every[rows.weight > 0]
    return rows[counted[:: len(counted) // _SAMPLED_ROWS + 1]]


def make_room_for(state: Mapping[str, Tensor], module: nn.Module) -> None:
    """Give their saved shapes to the tensors that take theirs from the data, as centroids do."""
    for key, tensor in module.state_dict(keep_vars=True).items():
        if not tensor.numel():
            tensor.data = tensor.new_empty(state[key].shape)


@torch.no_grad()
def apply(model: Model, method: Callable[..., Tensor], x: MatrixLike) -> np.ndarray:
    """One of the model's methods on every row of x, on its device and in its precision."""
    matrix = as_matrix(x)
    arrange_for(model, matrix)
    first, *others = row_blocks(matrix, model.working_width(matrix))
    with running_on(next(model.parameters()).device):
        found = method(beside(model, matrix[first])).cpu()
        if not others:
            return found.numpy()
        outputs = found.new_empty(len(matrix), *found.shape[1:])
        outputs[first] = found
        for rows in others:  # a list of the blocks' outputs would double the memory, or worse
            outputs[rows] = method(beside(model, matrix[rows])).cpu()
    return outputs.numpy()


def beside(model: Model, x: Matrix) -> Matrix:
    """x on the model's device and, unless it holds indices, in the model's precision."""
    like = next(model.parameters())
    return uploaded(x, like.device, like.dtype)
