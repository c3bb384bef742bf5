"""Slopes by central differences, each with a bound on its own error."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from thetalab.gradcheck.objective import OUT_OF_DOMAIN, Objective

SAMPLED_PROBES = 48  # shared among the parameters of a large model; each gets two at least
BATCH_ELEMENTS = 2**21  # of all tensors in one vectorised evaluation
EPSILON = torch.finfo(torch.float64).eps
TINY = torch.finfo(torch.float64).tiny
RATIO, RUNGS = 4, 20  # the ladder of steps runs from the parameter's scale to 4e-12 of it
FEW_RUNGS = 5  # of the short ladder that a large model tries first
FIRST_STEP = 1e-3  # at most, relative to the parameter's scale
SAFETY = 4  # from an estimate of an error to a bound on it
PRECISE = 1e-4  # a slope known less well than this is measured again, on the whole ladder
RESOLVED = 1e-2  # a slope known less well than this confirms nothing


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
    def numbers(self) -> Tensor:
        return torch.arange(len(self), device="cpu")

    @property
    def shape(self) -> tuple[int, ...]:
        """As the user knows it: without the axis of real and imaginary parts."""
        return tuple(self.origin.shape[: -1 if self.index in self.objective.complex else None])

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

    def claims(self, which: Tensor, gradient: Tensor | None) -> Tensor:
        """The slopes under test: the gradient's components, or those that forward mode gives."""
        if self.objective.derivative != "forward":
            return self.project(gradient)[which]
        slopes = [self.objective.forward_slope(self.index, self._line(p)) for p in which.tolist()]
        return torch.tensor(slopes, dtype=torch.float64, device="cpu")

    def _line(self, probe: int) -> Tensor:
        if probe >= len(self.coordinates):
            return self.directions[probe - len(self.coordinates)].clone()
        line = self.origin.new_zeros(self.origin.numel())
        line[int(self.coordinates[probe])] = 1
        return line

    def label(self, probe: int) -> str:
        if probe >= len(self.coordinates):
            return f"direction {probe - len(self.coordinates) + 1}"
        position, flat = [], int(self.coordinates[probe])
        for length in reversed(self.origin.shape):
            flat, place = divmod(flat, length)
            position.append(place)
        if self.index in self.objective.complex:
            return f"{position[:0:-1]}.{'imag' if position[0] else 'real'}"
        return str(position[::-1])

    def either_side(self, probes: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        """J(θ + εd) and J(θ − εd), for a row of steps ε per probe d."""
        signed = torch.stack([steps, -steps])
        repeated = probes[None, :, None].expand_as(signed)
        ahead, behind = self._evaluate(repeated.flatten(), signed.flatten()).view_as(signed)
        return ahead, behind

    def _evaluate(self, probes: Tensor, steps: Tensor) -> Tensor:
        if self.vectorised:
            with suppress(*OUT_OF_DOMAIN):  # one step too long spoils its whole batch
                return self._in_batches(probes, steps)
        return self._one_by_one(probes, steps)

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
            values.append(self.objective.trial_value())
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
    """With infinite entries, as in an attention mask, counted as zero."""
    norm = float(tensor.norm())
    if not math.isfinite(norm):
        norm = float(tensor.nan_to_num(0, 0, 0).norm())
    return float(norm / max(1, tensor.numel()) ** 0.5)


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


class Level(NamedTuple):
    """J at the point being checked, and a bound on the rounding error of J near it."""

    value: float
    noise: float

    @property
    def faint(self) -> float:
        """Slopes below this are too small for one difference to measure precisely."""
        return 10 * self.noise / FIRST_STEP / PRECISE


@dataclass
class Comparison:
    """One entry per probe."""

    claimed: Tensor
    measured: Tensor
    uncertainty: Tensor
    kink: Tensor
    floor: float  # entries below this are lost in the rounding of the parameter's larger ones
    tolerance: float

    @property
    def size(self) -> Tensor:
        return torch.maximum(self.claimed.abs(), self.measured.abs()).clamp(min=self.floor)

    @property
    def error(self) -> Tensor:
        """The relative error, discounted so that it passes the tolerance only beyond doubt."""
        allowed = self.size + self.uncertainty / self.tolerance
        return ((self.claimed - self.measured).abs() / allowed.clamp(min=TINY)).nan_to_num(0.0)

    @property
    def wrong(self) -> Tensor:
        return self.error > self.tolerance

    @property
    def compared(self) -> Tensor:
        sharp = self.uncertainty < RESOLVED * self.measured.abs()
        return self.wrong | (sharp & (self.measured.abs() > self.floor))

    @property
    def precise(self) -> Tensor:
        return self.compared & (self.uncertainty <= PRECISE * self.size)

    def adopt(self, where: Tensor, other: "Comparison", which: Tensor) -> None:
        self.claimed[where] = other.claimed[which]
        self.measured[where] = other.measured[which]
        self.uncertainty[where] = other.uncertainty[which]


def compare(
    probes: Probes, which: Tensor, claimed: Tensor, level: Level, tolerance: float
) -> Comparison:
    """One difference settles most probes. The rest get shorter steps, then a ladder of steps.

    Only the whole ladder can find a probe wrong.
    """
    steepest = float(claimed.abs().max()) if len(claimed) else 0.0
    floor = 1e-6 * steepest
    measured, uncertainty, bend, doubt = (torch.zeros_like(claimed) for _ in range(4))
    unsettled = torch.ones_like(claimed, dtype=torch.bool)
    result = Comparison(claimed, measured, uncertainty, ~unsettled, floor, tolerance)

    # The shortest step whose rounding error is well inside the tolerance: it meets the fewest
    # kinks and the least curvature. A large model has many kinks, and gets a shorter one.
    share = 0.02 if probes.complete else 0.5
    steps = level.noise / (share * min(tolerance, PRECISE / 10) * claimed.abs())
    steps = steps.nan_to_num(torch.inf).clamp(1e-12 * probes.scale, FIRST_STEP * probes.scale)
    if not probes.complete:  # a long step makes at least the steepest slope precise
        precise = (2 * level.noise / PRECISE / claimed.abs()).clamp(max=probes.scale / RATIO)
        steps = steps.maximum(precise).where((claimed.abs() == steepest) & (claimed != 0), steps)
    for attempt in range(3):
        # A shorter step is worth taking only if it is sharp enough to remove the doubt.
        rows = (unsettled & (20 * uncertainty < doubt if attempt else True)).nonzero()[:, 0]
        if not len(rows):
            break
        steps[rows] /= 10 if attempt else 1
        measured[rows], bend[rows], uncertainty[rows] = _once(
            probes, which[rows], steps[rows], level
        )
        bent = bend.abs() > RESOLVED * steepest + SAFETY * uncertainty
        loose = result.compared & (result.error > tolerance / 10) & probes.complete
        unsettled = bent | loose | result.wrong | ~measured.isfinite()
        doubt = (measured - claimed).abs() + bend.abs() * bent

    if probes.complete:
        within_reach = claimed.abs() > max(level.noise / probes.scale / RESOLVED, floor)
        rest = unsettled | (within_reach & (uncertainty > PRECISE * result.size))
    else:  # the whole ladder is slow in a large model, so cheaper tests come first
        crossed = _crossed_kinks(probes, which, steps, level, result, bend, unsettled)
        uncertainty[crossed] += SAFETY * (measured - claimed).abs()[crossed]
        rest = unsettled & ~crossed
        # Shorter steps than the last would only add rounding error.
        longest = (steps * RATIO ** (FEW_RUNGS - 1)).clamp(max=probes.scale)
        _climb(probes, which, _ladder(longest, FEW_RUNGS), level, result, rest)
        rest &= result.wrong | ~uncertainty.isfinite()
    whole = _ladder(torch.full_like(claimed, probes.scale), RUNGS)
    _climb(probes, which, whole, level, result, rest)
    uncertainty[result.kink & result.wrong] = torch.inf  # to be decided beside the kink
    return result


def _ladder(longest: Tensor, rungs: int) -> Tensor:
    return longest[:, None] / RATIO ** torch.arange(rungs, dtype=torch.float64, device="cpu")


def _crossed_kinks(
    probes: Probes,
    which: Tensor,
    steps: Tensor,
    level: Level,
    result: Comparison,
    bend: Tensor,
    unsettled: Tensor,
) -> Tensor:
    """The probes that missed only because their step reached over some unit's kink.

    The claim then lies between the left and right slopes, and the miss changes with the step.
    A wrong gradient misses by the same amount at half the step.
    """
    miss = (result.measured - result.claimed).abs()
    crossed = unsettled & (miss <= bend.abs())
    rows = crossed.nonzero()[:, 0]
    if len(rows):
        slope, half_bend, _ = _once(probes, which[rows], steps[rows] / 2, level)
        same_miss = (slope - result.measured[rows]).abs() < miss[rows] / 4
        on_kink = (half_bend - bend[rows]).abs() < bend[rows].abs() / 10
        crossed[rows] = ~same_miss & ~on_kink
    return crossed


def _once(probes: Probes, which: Tensor, steps: Tensor, level: Level) -> list[Tensor]:
    return [column[:, 0] for column in _central(probes, which, steps[:, None], level)]


def _central(
    probes: Probes, which: Tensor, steps: Tensor, level: Level
) -> tuple[Tensor, Tensor, Tensor]:
    """The central slope, the right slope less the left, and the rounding error of either."""
    ahead, behind = probes.either_side(which, steps)
    rise, fall = ahead - level.value, behind - level.value
    noise = level.noise + EPSILON * (rise.abs() + fall.abs())
    return (ahead - behind) / (2 * steps), (rise + fall) / steps, noise / steps


def _climb(
    probes: Probes, which: Tensor, ladder: Tensor, level: Level, result: Comparison, rows: Tensor
) -> None:
    """Gives these rows their best slope on the ladder, its uncertainty, and any kink in its way."""
    if not rows.any():
        return
    claimed, steps = result.claimed[rows], ladder[rows]
    central, bend, noise = _central(probes, which[rows], steps, level)

    # Richardson's extrapolation to ε = 0. A smooth bend vanishes with ε; a kink's stays.
    slopes = central[:, 1:] + central.diff() / (RATIO**2 - 1)
    jumps = bend[:, 1:] + bend.diff() / (RATIO - 1)
    scatter = slopes.diff().abs() + torch.maximum(jumps[:, :-1].abs(), jumps[:, 1:].abs())
    slopes, steps = slopes[:, 1:], steps[:, 2:]
    # Scatter in J that shows at a short step is there at the longer ones too, if hidden by chance.
    in_loss = (scatter * steps).nan_to_num(torch.inf, torch.inf)
    worst = in_loss.flip(1).cummax(1).values.flip(1)
    bounds = (SAFETY * worst / steps + 2 * noise[:, 2:]).nan_to_num(torch.inf, torch.inf)
    best = bounds.argmin(1, keepdim=True)

    # Rounding inside the loss, as in log(1 − sigmoid), makes J a staircase: short steps miss the
    # slope and still agree with each other. A longer step that confirms the claim is believed.
    miss = (slopes - claimed[:, None]).abs()
    sharp_enough = torch.minimum(miss.gather(1, best), claimed.abs()[:, None]) / SAFETY
    confirms = (miss <= bounds) & (bounds < sharp_enough) & (steps < 0.02 * probes.scale)
    second = bounds.masked_fill(~confirms, torch.inf).argmin(1, keepdim=True)
    best = torch.where(confirms.any(1, keepdim=True), second, best)
    slope, bound = slopes.gather(1, best), bounds.gather(1, best)

    steady = (bend.diff().abs() < 0.1 * bend[:, 1:].abs()) & (bend.abs() > 10 * noise)[:, 1:]
    result.kink[rows] = (steady[:, 1:] & steady[:, :-1] & (bend[:, 2:].abs() < bound)).any(1)
    result.measured[rows], result.uncertainty[rows] = slope[:, 0], bound[:, 0]
