"""Several processes, under the Trainer's DDP strategy.

The first runs the command. The others only wait for a plan, so a task may make as many fits as it
likes.
"""

import atexit
import os
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any, cast

import torch
import torch.distributed as dist
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
)
from lightning.pytorch.strategies import DDPStrategy

from thetalab.errors import UserError, termination_signals
from thetalab.optim import Rows
from thetalab.optim.distributed import ProcessGroup, in_contact, share_of
from thetalab.training.checkpoints import Checkpoints, shared_checkpoint
from thetalab.training.devices import place_processes, training_mode
from thetalab.training.plan import Plan, accelerator_for, quiet_lightning
from thetalab.training.result import FitResult

# The others wait this long while the first reads its data. gloo notices a dead process at once.
_PATIENCE = timedelta(hours=6)


class Cluster:
    def __init__(self, devices: int | list[int], num_nodes: int, device: str) -> None:
        card, self.reason = place_processes(device, devices)
        kind = card.type
        self._shape = {
            "accelerator": accelerator_for(card),
            "devices": devices,
            "num_nodes": num_nodes,
        }
        self._environment: ClusterEnvironment | None = None  # for Lightning to detect
        if SLURMEnvironment.detect() and not dist.is_torchelastic_launched():
            slurm = SLURMEnvironment(auto_requeue=False)
            # A job of one task has started no other process, so Lightning must.
            self._environment = slurm if slurm.world_size() > 1 else LightningEnvironment()
        with quiet_lightning():
            try:
                strategy = cast(DDPStrategy, Trainer(**self._arguments(), logger=False).strategy)
                self._environment = strategy.cluster_environment
                self.size = strategy.num_processes * num_nodes
                if strategy.world_size != self.size:
                    raise ValueError(f"{strategy.world_size} have been started")
                assert strategy.launcher is not None
                strategy.launcher.launch(strategy.setup_environment)
            except (ValueError, TypeError) as error:
                raise UserError(
                    f"trainer.devices={devices} and trainer.num_nodes={num_nodes} do not fit the "
                    f"processes here: {error}. Set them to the processes on a node, and the nodes."
                ) from error
        self.place, self.group = strategy.root_device, ProcessGroup(strategy.global_rank, self.size)
        self._mail = cast(dist.ProcessGroup, dist.new_group(backend="gloo", timeout=_PATIENCE))
        self._heartbeat = Heartbeat() if kind == "cuda" else None

    def run(self, plan: Plan) -> FitResult:
        """Send each of the others its part, and take the first."""
        if len(plan.train) < 2 * self.size:
            raise UserError(f"{len(plan.train)} rows are too few for {self.size} processes.")
        callbacks = [_Follow() if isinstance(c, Checkpoints) else c for c in plan.callbacks]
        for rank in range(1, self.size):
            self._send(
                replace(_share(plan, ProcessGroup(rank, self.size)), callbacks=callbacks), rank
            )
        return self._take_part(_share(plan, self.group), plan.train)

    def dismiss(self) -> None:
        for rank in range(1, self.size):
            self._send(None, rank)
        if self._heartbeat is not None:
            self._heartbeat.stop()

    def serve(self) -> None:
        """Take part in fits until dismissed."""
        while (plan := self._receive()) is not None:
            try:
                with training_mode(plan.seed, plan.model, self.place):
                    self._take_part(plan)
            except UserError:
                continue  # the first process meets the same error, and reports it
        if self._heartbeat is not None:
            self._heartbeat.stop()

    def _take_part(self, share: Plan, whole: Rows | None = None) -> FitResult:
        share = replace(
            share, trainer=share.trainer | self._arguments(share.trainer.get("strategy"))
        )
        with in_contact():
            return share.run(self.place, self.group, whole)

    def _arguments(self, named: object = None) -> dict[str, Any]:
        strategy = DDPStrategy(
            cluster_environment=self._environment,
            process_group_backend=None if dist.is_nccl_available() else "gloo",  # as on Windows
            broadcast_buffers=False,  # processes may differ in their number of validation steps
            find_unused_parameters=named == "ddp_find_unused_parameters_true",
        )
        return self._shape | {"strategy": strategy}

    def _send(self, plan: Plan | None, rank: int) -> None:
        with in_contact():
            dist.send_object_list([plan], rank, self._mail, torch.device("cpu"))

    def _receive(self) -> Plan | None:
        mail: list[Plan | None] = [None]
        with in_contact():
            dist.recv_object_list(mail, 0, self._mail, torch.device("cpu"))
        return mail[0]


def _share(plan: Plan, group: ProcessGroup) -> Plan:
    held = None if plan.validation is None else share_of(plan.validation, group)
    return replace(plan, train=share_of(plan.train, group), validation=held)


class _Follow(Callback):
    """The first process decides when to stop, since it has a checkpoint to write."""

    def on_train_start(self, *_: object) -> None:
        for number in termination_signals():
            signal.signal(number, signal.SIG_IGN)

    def on_train_epoch_start(self, trainer: Trainer, _: object) -> None:
        shared_checkpoint(trainer)


_SILENCE = timedelta(minutes=10)  # after which a machine counts as lost


class Heartbeat:
    """Ends a process whose peers have gone. Under NCCL it would wait for them, holding its GPU.

    A thread of each process meets the others over gloo, which notices a closed connection.
    Once a peer has died or left, this process has `grace` seconds to end by itself.
    """

    def __init__(self, interval: float = 1.0, grace: float = 30.0) -> None:
        self._group = cast(dist.ProcessGroup, dist.new_group(backend="gloo", timeout=_SILENCE))
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._beat, args=(interval, grace), daemon=True)
        self._thread.start()
        atexit.register(self.stop)

    def stop(self) -> None:
        atexit.unregister(self.stop)
        self._leaving.set()
        self._thread.join()
        # Freeing the group waits for gloo's workers. One that let go of its tensor while Python
        # was shutting down would abort the process.
        dist.destroy_process_group(self._group)
        del self._group

    def _beat(self, interval: float, grace: float) -> None:
        leavers = torch.zeros(1)
        with suppress(RuntimeError):
            while not leavers:
                leavers += self._leaving.wait(interval)
                dist.all_reduce(leavers, group=self._group)
        if not self._leaving.wait(grace):
            print("Another training process ended or is unreachable.", file=sys.stderr, flush=True)
            os._exit(1)  # the main thread is inside NCCL, where no exception reaches it
