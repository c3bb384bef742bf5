"""The lines along which one parameter is moved: its coordinates, and random directions."""

from dataclasses import dataclass

import torch
from torch import Tensor

from thetalab.gradcheck.objective import Objective

SAMPLED_PROBES = 48  # shared among the parameters of a large model; each gets two at least
BATCH_ELEMENTS = 2**21  # of all tensors in one vectorised evaluation


@dataclass
class Probes:
    """Probes are numbered from 0, coordinates first."""

    objective: Objective
    index: int  # of the parameter
    coordinates: Tensor
    directions: list[Tensor]  # flat, of about unit length
    vectorised: bool = False

    def __len__(self) -> int:
        return len(self.coordinates) + len(self.directions)

    @property
    def origin(self) -> Tensor:
        return self.objective.point[self.index]

    @property
    def complete(self) -> bool:
        return len(self.coordinates) == self.origin.numel() and not self.directions

    @property
    def scale(self) -> float:
        """The longest step worth taking."""
        return max(1.0, root_mean_square(self.origin))

    def project(self, vector: Tensor | None) -> Tensor:
        """The component of a flat vector along each probe."""
        if vector is None:
            return torch.zeros(len(self), dtype=torch.float64, device="cpu")
        along = [(vector @ direction)[None] for direction in self.directions]
        return torch.cat([vector[self.coordinates.to(vector.device)], *along]).cpu()

    def label(self, probe: int) -> str:
        if probe >= len(self.coordinates):
            return f"direction {probe - len(self.coordinates) + 1}"
        position, flat = [], int(self.coordinates[probe])
        for length in reversed(self.origin.shape):
            flat, place = divmod(flat, length)
            position.append(place)
        return str(position[::-1])

    def either_side(self, probes: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        """J(θ + εd) and J(θ − εd), for a row of steps ε per probe d."""
        signed = torch.stack([steps, -steps])
        repeated = probes[None, :, None].expand_as(signed)
        evaluate = self._in_batches if self.vectorised else self._one_by_one
        ahead, behind = evaluate(repeated.flatten(), signed.flatten()).view_as(signed)
        return ahead, behind

    def _one_by_one(self, probes: Tensor, steps: Tensor) -> Tensor:
        origin, values = self.origin.view(-1), []
        for probe, step in zip(probes.tolist(), steps.tolist(), strict=True):
            live = self.objective.parameters[self.index].detach().view(-1)
            if probe < len(self.coordinates):
                where: int | slice = int(self.coordinates[probe])
                live[where] += step
            else:
                where = slice(None)
                live.add_(self.directions[probe - len(self.coordinates)], alpha=step)
            values.append(self.objective.value())
            live[where] = origin[where]
        return steps.new_tensor(values)

    def _in_batches(self, probes: Tensor, steps: Tensor) -> Tensor:
        origin, values = self.origin.view(-1), []
        size = min(len(probes), batch_rows(self.objective, len(origin)))
        stack = origin.repeat(size, 1)  # reused: each batch changes one entry a row, and undoes it
        columns = self.coordinates[probes].to(origin.device)[:, None]
        moved = origin[columns] + steps.to(origin.device)[:, None]
        for column, entry in zip(columns.split(size), moved.split(size), strict=True):
            rows = stack[: len(column)].scatter_(1, column, entry)
            shaped = rows.view(len(rows), *self.origin.shape)
            values.append(self.objective.values({self.index: shaped}).clone())
            rows.scatter_(1, column, origin[column])
        return torch.cat(values)


def root_mean_square(tensor: Tensor) -> float:
    return float(tensor.norm()) / max(1, tensor.numel()) ** 0.5


def batch_rows(objective: Objective, parameter_size: int) -> int:
    return max(1, BATCH_ELEMENTS // (objective.elements + parameter_size))


def uniform(like: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """`count` numbers in [−1, 1], the same on every device."""
    numbers = torch.empty(count, dtype=torch.float32, device="cpu")
    return numbers.uniform_(-1, 1, generator=generator).to(like)


def every_coordinate(objective: Objective, vectorised: bool) -> list[Probes]:
    return [
        Probes(objective, index, torch.arange(origin.numel(), device="cpu"), [], vectorised)
        for index, origin in enumerate(objective.point)
    ]


def sample(objective: Objective, faint: float, generator: torch.Generator) -> list[Probes]:
    """For each parameter: its steepest coordinate, random ones, and random directions."""
    each = min(4, max(1, SAMPLED_PROBES // (2 * len(objective.point))))
    plan = every_coordinate(objective, vectorised=False)
    for probes, gradient in zip(plan, objective.first_gradient, strict=True):
        size = probes.origin.numel()
        if size <= 2 * each:
            continue
        chosen = torch.randint(size, (each,), generator=generator, device="cpu")
        if gradient is not None:
            chosen[0] = int(gradient.abs().argmax())
        probes.coordinates = chosen.unique()
        # Shifted windows on one draw are uncorrelated, and a draw can cost more than the loss.
        pool = uniform(probes.origin, size + each, generator).mul_((3 / size) ** 0.5)
        probes.directions = [pool[start : start + size] for start in range(each)]
        if gradient is not None and 0 < root_mean_square(gradient) < faint:
            probes.directions.append(gradient / gradient.norm())  # the steepest line there is
    return plan
