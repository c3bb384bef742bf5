"""Choosing between the CPU and a GPU, and taking the rows there."""

import gc
import os
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from thetalab.errors import UserError, unknown
from thetalab.models import Model
from thetalab.optim import OptimizerOptions, Rows, Solver

DEVICES = ("auto", "cpu", "gpu")
CPU = torch.device("cpu")
NO_CARD, _GAINS = "torch finds no GPU that works", "the job is large enough to gain"
_OUT_OF_MEMORY = ("CUDA out of memory", "CUDA error: out of memory", "_ALLOC_FAILED")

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


def place_fit(
    name: str,
    model: Model,
    rows: Rows,
    solver: type[Solver],
    options: OptimizerOptions,
    devices: object = 1,
    num_nodes: object = 1,
) -> Placement:
    """`auto` takes a GPU only if the job is large enough to gain, the card works and the job fits.

    Size is judged first, so a small job never starts CUDA.
    """
    asked = resolve_device(name, devices, num_nodes)
    if name != "auto" or asked != CPU:
        return Placement(asked, "it was asked for")
    if not _finds_cuda():
        return Placement(CPU, NO_CARD)
    if rows.x.device.type == "cuda":
        return Placement(rows.x.device, "the rows are there")
    values = rows.x if isinstance(rows.x, Tensor) else rows.x.values
    work = solver.work(model, rows, options)
    if work.total < _STARTING + _UPLOADING * values.numel():
        return Placement(CPU, "the job is too small to gain from a GPU")
    if work.step < _LAUNCHING:
        return Placement(CPU, "the optimizer's steps are too small to gain from a GPU")
    if earlier := [kept.copy for kept in _uploads.get() or () if kept.rows.equals(rows)]:
        return Placement(earlier[0].x.device, _GAINS)
    if isinstance(card := _card(), str):
        return Placement(CPU, card)
    held = values.nbytes + (0 if values is rows.x else 8 * values.numel())  # with their columns
    weights = sum(parameter.numel() for parameter in model.parameters())
    needed = _COPIES * held + 8 * solver.vectors * weights + _SCRATCH
    if needed > _free_memory(card):
        gc.collect()  # Lightning's objects refer to each other, and keep an earlier fit's rows
        if needed > (free := _free_memory(card)):
            shortage = f"about {needed / 1e9:,.1f} GB, and the GPU has {free / 1e9:,.1f} GB free"
            return Placement(CPU, f"the job needs {shortage}")
    return Placement(card, _GAINS)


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
    if device.type != "cuda":
        yield
        return
    # Unlike its products, torch's convolutions round to TF32's three digits unless told not to.
    conv, rnn = (getattr(torch.backends.cudnn, kind) for kind in ("conv", "rnn"))
    before = conv.fp32_precision, rnn.fp32_precision
    if torch.backends.cuda.matmul.fp32_precision != "tf32":
        conv.fp32_precision = rnn.fp32_precision = "ieee"
    try:
        yield
    except RuntimeError as error:  # cuBLAS and the others have no class for it
        if not any(sign in str(error) for sign in _OUT_OF_MEMORY):
            raise
        raise GPUMemoryError(
            "The GPU ran out of memory. Use device=cpu, a smaller model or batch_size, or "
            "data.stream=true."
        ) from error
    finally:
        conv.fp32_precision, rnn.fp32_precision = before


class _Upload(NamedTuple):
    rows: Rows
    form: tuple[torch.device, torch.dtype | None]
    copy: Rows


_uploads = ContextVar[deque[_Upload] | None]("uploads", default=None)


@contextmanager
def uploading_once() -> Iterator[None]:
    """Fits on equal Rows share one copy on the GPU. The rows must not change meanwhile."""
    token = _uploads.set(deque(maxlen=2))  # the training and the validation rows
    try:
        yield
    finally:
        _uploads.reset(token)


def upload(rows: Rows, device: torch.device, precision: torch.dtype | None) -> Rows:
    """`rows.to`, unless an earlier fit under `uploading_once` has made that copy."""
    kept, form = _uploads.get(), (device, precision)
    if kept is None or device.type != "cuda":
        return rows.to(*form)
    for earlier in kept:
        if earlier.form == form and earlier.rows.equals(rows):
            return replace(earlier.copy, pictures=rows.pictures)
    kept.append(_Upload(rows, form, rows.to(*form)))
    return kept[-1].copy


def release_gpu() -> None:
    if kept := _uploads.get():
        kept.clear()
    gc.collect()
    torch.cuda.empty_cache()


def _finds_cuda() -> bool:
    # Lightning sets this. torch then asks NVML, which also counts a card whose driver is too old,
    # and both go on to initialise that card in a fit on the CPU.
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
    with warnings.catch_warnings(action="ignore"):  # about such a driver
        return torch.cuda.is_available()


def _card(index: int | None = None) -> torch.device | str:
    """A CUDA GPU that works, or why there is none. Apple's MPS has no float64."""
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
    idle = torch.cuda.memory_reserved(card) - torch.cuda.memory_allocated(card)
    return torch.cuda.mem_get_info(card)[0] + idle
