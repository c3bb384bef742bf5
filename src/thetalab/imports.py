"""Importing torch and Lightning, which is most of a small job's time and memory."""

import gc
import logging
import sys
from importlib import import_module
from types import ModuleType


def import_large(name: str) -> ModuleType:
    """Without the garbage collector, which would search the new objects three times in vain."""
    if name in sys.modules or not gc.isenabled() or gc.get_freeze_count():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.unfreeze()  # together, they move everything to the oldest generation unsearched
        gc.enable()


def import_lightning() -> None:
    """It imports torch's compiler, which loads 70 MB of Triton even where there is no GPU."""
    import torch

    if "triton" in sys.modules or torch.accelerator.is_available():
        import_large("lightning")
        return
    notice = logging.getLogger("torch.utils.flop_counter")  # that Triton is missing
    sys.modules["triton"], notice.disabled = None, True  # type: ignore[assignment]
    try:
        import_large("lightning")
    finally:
        del sys.modules["triton"]
        notice.disabled = False
