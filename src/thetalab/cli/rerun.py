"""Where a sweep's job goes, in a folder that may hold an earlier sweep. Nothing is replaced."""

import json
from contextlib import suppress
from functools import cache
from itertools import chain, count
from pathlib import Path
from typing import Literal

from thetalab import tasks
from thetalab.cli.interpolation import Settings
from thetalab.cli.settings import job_from, repeatable_config
from thetalab.cli.train import SOURCES, sources_digest
from thetalab.errors import UserError
from thetalab.runs.folder import CONFIG, RESULT
from thetalab.runs.storage import Checkpoint

State = Literal["new", "interrupted", "finished"]


def place_of(settings: Settings, planned: Path, sweep: Path, may_reuse: bool) -> tuple[Path, State]:
    """The run with the job's options, data and code, or else a free folder.

    Any of the sweep's runs may be that one, since a value that is added renumbers the jobs.
    """
    config = repeatable_config(settings).encode()
    data = cache(lambda: tasks.load(job_from(settings))[1].digest)
    is_inside = planned.resolve().is_relative_to(sweep.resolve())
    for path in sorted(planned.parent.glob(f"*/{CONFIG}")) if may_reuse and is_inside else ():
        with suppress(OSError, ValueError, UserError):  # a damaged run is left as it is
            if (folder := path.parent).is_symlink() or path.read_bytes() != config:
                continue
            if (folder / RESULT).exists():
                result = json.loads((folder / RESULT).read_bytes())
                if (
                    result.get(SOURCES) == sources_digest(settings)
                    and result.get("data_sha256") == data()
                ):
                    return folder, "finished"
            elif Checkpoint.load(folder).data_sha256 == data():
                return folder, "interrupted"
    others = (planned.with_name(f"{planned.name}_v{version}") for version in count(2))
    return next(filter(_is_free, chain([planned], others))), "new"


def _is_free(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
