"""checkpoint.pt: what an unfinished run needs in order to go on."""

import errno
import os
import pickle
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from thetalab.errors import UserError
from thetalab.files import replacing
from thetalab.runs.folder import CHECKPOINT, RESULT
from thetalab.runs.guard import check_links
from thetalab.runs.migrations import migrated_checkpoint
from thetalab.runs.schema import FORMAT


@dataclass(frozen=True)
class Checkpoint:
    settings: dict[str, Any]
    #: None where it cannot be checked, as the rows were encoded in an earlier format.
    data_sha256: str | None
    #: Which of the run's fits the state belongs to, counted from 1. At the start there is none.
    fit: int = 0
    state: dict[str, Any] | None = None
    #: The job's, which its settings do not show.
    is_compared: bool = False

    def save(self, folder: Path, fit: int, state: dict[str, Any] | None) -> None:
        content = {"format": FORMAT, **vars(replace(self, fit=fit, state=state))}
        with replacing(folder / CHECKPOINT) as partial, partial.open("wb") as file:
            try:
                torch.save(content, file)
            except RuntimeError as error:  # torch's word for a full disk
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error

    @classmethod
    def load(cls, folder: Path) -> "Checkpoint":
        path = folder / CHECKPOINT
        if (folder / RESULT).exists():
            raise UserError(f"{folder} is a finished run, so there is nothing to resume.")
        if not path.is_file():
            raise UserError(f"{folder} has no {CHECKPOINT} to resume from. Start the run again.")
        check_links(folder)
        damage = (pickle.PickleError, EOFError, RuntimeError, LookupError, TypeError, ValueError)
        with path.open("rb") as file:
            try:
                content = torch.load(file, map_location="cpu", weights_only=True)
                is_later = content["format"] > FORMAT
                checkpoint = None if is_later else cls(**migrated_checkpoint(content))
            except (*damage, OSError) as error:  # a seek past the start of a short archive
                raise UserError(
                    f"{path} is damaged: it is cut short, or is no checkpoint. Start the run again."
                ) from error
        if checkpoint is None:
            raise UserError(f"{path} needs a later release of thetalab.")
        # ModelCheckpoint deletes the files that its state names, if they begin with its folder.
        if re.search(r"[/\\]\.\.[/\\]", str((checkpoint.state or {}).get("callbacks"))):
            raise UserError(f"{path} names a file outside its run. Start the run again.")
        return checkpoint
