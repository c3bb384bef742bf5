"""Starting the other processes for trainer.devices and trainer.num_nodes."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from thetalab.errors import UserError
from thetalab.tasks import Job
from thetalab.training.devices import devices_per_node

if TYPE_CHECKING:
    from thetalab.training.cluster import Cluster

#: Lightning starts the others by running the program again, which must then be the command.
MAY_START_OTHERS = ContextVar("may_start_others", default=True)


def process_count(job: Job) -> int:
    nodes = job.trainer.get("num_nodes", 1)
    if type(nodes) is not int or not 1 <= nodes <= 1024:
        raise UserError(f"trainer.num_nodes must be a whole number from 1 to 1,024, not {nodes!r}.")
    count = devices_per_node(job.trainer.get("devices", 1), job.device) * nodes
    if count > 1 and HydraConfig.get().mode == RunMode.MULTIRUN:
        raise UserError("--multirun runs each job in one process. Leave trainer.devices at 1.")
    if count > 1 and not MAY_START_OTHERS.get():
        raise UserError("thetalab.train runs in this process. For several, use the command.")
    if "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) != count:
        raise UserError(
            f"torchrun started {os.environ['WORLD_SIZE']} processes, and trainer.devices × "
            f"trainer.num_nodes is {count}. Set them to --nproc-per-node and --nnodes."
        )
    return count


@contextmanager
def cluster_for(job: Job, code: list[str]) -> Iterator["Cluster | None"]:
    """None for one process. In any but the first of several, it serves its time and exits."""
    if process_count(job) == 1:
        yield None
        return
    from thetalab.training.cluster import Cluster

    devices, nodes = job.trainer.get("devices", 1), job.trainer.get("num_nodes", 1)
    # Lightning starts the others by running this program again. They need no more options.
    sys.argv = [_program(), "train", f"device={job.device}", f"++trainer.num_nodes={nodes}"]
    sys.argv += [f"++trainer.devices={devices}", *(f"code={path}" for path in code)]
    cluster = Cluster(devices, nodes, job.device)
    if cluster.group.leads:
        yield cluster
        cluster.dismiss()  # after an error they lose the connection instead
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the first process decides when to stop
    try:
        cluster.serve()
    except ConnectionError:
        sys.exit("The first process has ended.")
    sys.exit(0)


def _program() -> str:
    """What Python must be given to run this program again."""
    main = sys.modules["__main__"]
    file = getattr(main, "__file__", sys.argv[0])
    if getattr(main.__spec__, "name", None) != "__main__":
        return file
    # On Windows the command is a zip archive, for which Lightning would run `python -m __main__`.
    main.__spec__ = None
    return str(Path(file).parent)
