"""The Trainer of the tests that drive a Learner as a Lightning user would."""

import lightning as L
from lightning.pytorch.callbacks import ModelCheckpoint


def trainer(**arguments):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    quiet["enable_checkpointing"] = any(
        isinstance(callback, ModelCheckpoint) for callback in arguments.get("callbacks", ())
    )
    return L.Trainer(accelerator="cpu", **quiet | arguments)
