"""Compares every parameter at the given point, and nearby where that point settles nothing."""

import math
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from thetalab.errors import UserError
from thetalab.gradcheck.differences import (
    EPSILON,
    FIRST_STEP,
    SAFETY,
    Comparison,
    Level,
    Probes,
    batch_rows,
    compare,
    root_mean_square,
    uniform,
)
from thetalab.gradcheck.objective import OUT_OF_DOMAIN, Gradient, Objective

NUDGE = 1e-2  # how far a nearby point lies, relative to each parameter's size
HAIR = 1e-10  # a step that moves off a kink and changes no other slope
VANISHED = 1e-10
PLACES = [n**1.5 / 3 for n in (2, 3, 4.1, 5, 6, 7, 8.3, 10)]  # even spacing can hide a staircase


def _scatter(values: list[float]) -> float:
    """The standard deviation of `values` about the best cubic in PLACES."""
    places, heights = torch.tensor([PLACES, values], dtype=torch.float64, device="cpu")
    beyond_cubic = torch.linalg.qr(torch.linalg.vander(places, N=4), mode="complete").Q[:, 4:]
    return root_mean_square((heights - heights[0]) @ beyond_cubic)


def _shrink(parts: list[Tensor]) -> list[Tensor]:
    return [part / max(1.0, 10 * root_mean_square(part)) for part in parts]


class Survey:
    def __init__(self, objective: Objective, tolerance: float, generator: torch.Generator) -> None:
        self.objective, self.tolerance, self.home = objective, tolerance, objective.point
        self.drift = [
            uniform(part, part.numel(), generator).view_as(part).mul_(root_mean_square(part) or 1.0)
            for part in self.home
        ]
        for index, part in enumerate(objective.first_gradient):
            if part is None and self._jumps(index):
                self.drift[index].zero_()
        self.level = self._level(objective.first_gradient)
        self.moved: set[int] = set()  # parameters with a probe that was compared elsewhere
        self.shrunk = False

    def _jumps(self, index: int) -> bool:
        """Whether J breaks when this tensor moves by a hair, as it does for labels of ±1."""
        objective = self.objective
        value = objective.value()
        objective.parameters[index].detach().add_(self.drift[index], alpha=HAIR)
        moved = objective.trial_value()
        objective.parameters[index].detach().copy_(self.home[index])
        return not abs(moved - value) <= HAIR**0.5 * max(1.0, abs(value))

    def _along(self, start: list[Tensor], distance: float) -> list[Tensor]:
        return [part.add(d, alpha=distance) for part, d in zip(start, self.drift, strict=True)]

    def _value_along(self, distance: float) -> float:
        objective = self.objective
        for live, part, d in zip(objective.parameters, objective.point, self.drift, strict=True):
            torch.add(part, d, alpha=distance, out=live.detach())
        return objective.trial_value()

    def _level(self, gradient: Gradient) -> Level:
        """Measures J's rounding noise as its scatter about a cubic, along a very short line."""
        value = self.objective.value()
        leverage = [
            float((part * origin.view(-1)).nan_to_num_(0, 0, 0).norm())
            for part, origin in zip(gradient, self.objective.point, strict=True)
            if part is not None
        ]
        noise = EPSILON * (abs(value) + math.hypot(*leverage)) / 2
        for spacing in (1e-10, 1e-8, 1e-6, 1e-4, 1e-2):
            values = [self._value_along(spacing * place) for place in PLACES]
            if len(set(values)) > 4:  # else the spacing is too fine for J to notice
                break
        self.objective.place(self.objective.point)
        scatter = _scatter(values)
        if math.isfinite(scatter):
            noise = max(noise, scatter)
        return Level(value, SAFETY * noise)

    def require_repeatable(self) -> None:
        first, again = self.level.value, self.objective.value()
        # A GPU may add in another order each time, which moves the last few digits.
        if abs(again - first) > 1e-10 * abs(first) + min(self.level.noise, 1e-6 * abs(first)):
            raise UserError(
                f"The loss gave {first:.12g} and then {again:.12g} for the same parameters, so "
                "differences mean nothing. Pass the batch as an argument, keep changing state in "
                "buffers, and draw random numbers from torch."
            )

    def can_vectorise(self) -> bool:
        """Whether vmap runs this loss, and gives what the plain loss gives."""
        if self.objective.derivative == "second" or batch_rows(self.objective, 0) < 4:
            return False
        expected = self._value_along(NUDGE)
        self.objective.place(self.home)
        pairs = zip(self.home, self._along(self.home, NUDGE), strict=True)
        try:
            found = self.objective.values(dict(enumerate(torch.stack(pair) for pair in pairs)))
        except Exception:  # vmap has many ways to refuse, and the plain loop needs none of it
            return False
        gaps = found - found.new_tensor([self.level.value, expected])
        return bool(gaps.abs().max() <= SAFETY * (self.level.noise + EPSILON * abs(expected)))

    def run(self, plan: list[Probes], claims: list[Tensor]) -> list[Comparison]:
        gradient = self.objective.first_gradient
        results = [self._compare(*pair) for pair in zip(plan, claims, strict=True)]
        if any(r.kink.any() for r in results) and any(r.wrong.any() for r in results):
            self._excuse_kinks(plan, results)

        # The two sides of a kink are different code, so each is visited.
        kinks = [result.kink & ~result.wrong for result in results]
        blind = [
            torch.full_like(result.kink, part is not None and not result.compared.any())
            for result, part in zip(results, gradient, strict=True)
        ]
        both = [kink | unseen for kink, unseen in zip(kinks, blind, strict=True)]
        self._revisit(self.home, NUDGE, plan, results, both)
        self._revisit(self.home, -NUDGE, plan, results, kinks)

        if self._saturated(plan, results):
            for result in results:
                result.uncertainty[result.wrong] = torch.inf
            self.drift = _shrink(self.drift)
            every = [torch.ones_like(result.kink) for result in results]
            self.shrunk = self._revisit(_shrink(self.home), NUDGE, plan, results, every)
        return results

    def _compare(self, probes: Probes, claimed: Tensor) -> Comparison:
        result = compare(probes, probes.numbers, claimed[: len(probes)], self.level, self.tolerance)
        if probes.vectorised and result.wrong.any():
            # Some of vmap's rules are wrong when only one argument is batched.
            worst = result.error.argmax()[None]
            step = result.error.new_full((1, 1), FIRST_STEP * probes.scale)
            batched = torch.cat(probes.either_side(worst, step))
            plain = torch.cat(replace(probes, vectorised=False).either_side(worst, step))
            if not torch.allclose(batched, plain, SAFETY * EPSILON, SAFETY * self.level.noise):
                probes.vectorised = False
                return self._compare(probes, claimed)
        return result

    def _saturated(self, plan: list[Probes], results: list[Comparison]) -> bool:
        """Whether this point says nothing, so that smaller weights must run the same backward.

        Either no slope is sharp, or J has all but vanished and what is left of it is rounding: the
        loss then disagrees with its gradient by a few last digits of its usual size.
        """
        if not any(result.wrong.any() for result in results):
            return not any(result.precise.any() for result in results)
        self.objective.place(_shrink(self.home))
        usual = abs(self.objective.trial_value())
        self.objective.place(self.home)
        misses = [(r.claimed - r.measured)[r.wrong].abs() for r in results]
        largest = max(
            float(miss.max()) * p.scale for miss, p in zip(misses, plan, strict=True) if len(miss)
        )
        return max(abs(self.level.value), largest) < VANISHED * usual < math.inf

    def _excuse_kinks(self, plan: list[Probes], results: list[Comparison]) -> None:
        """Where kinks meet, a correct gradient need not lie between the left and right slopes.

        Such a gradient gives itself away by jumping when the point moves by a hair.
        """
        for distance in (HAIR, -HAIR):
            self.objective.place(self._along(self.home, distance))
            with suppress(*OUT_OF_DOMAIN):
                gradient = self.objective.gradient()
                for probes, result, part in zip(plan, results, gradient, strict=True):
                    jump = (probes.claims(probes.numbers, part) - result.claimed).abs()
                    miss = (result.measured - result.claimed).abs()
                    excused = result.wrong & (jump > 0.01 * miss)
                    result.kink |= excused
                    result.uncertainty[excused] = torch.inf
        self.objective.place(self.home)

    def _revisit(
        self,
        start: list[Tensor],
        distance: float,
        plan: list[Probes],
        results: list[Comparison],
        masks: list[Tensor],
    ) -> bool:
        """Repeats the masked probes at another point, and says if anything was learnt there."""
        if not any(mask.any() for mask in masks):
            return False
        learnt = False
        self.objective.move_to(self._along(start, distance))
        try:
            gradient = self.objective.gradient()
            level = self._level(gradient)
            for probes, result, mask, part in zip(plan, results, masks, gradient, strict=True):
                which = (mask & ~result.wrong).nonzero()[:, 0]
                if len(which) and math.isfinite(level.value):
                    found = compare(
                        probes, which, probes.claims(which, part), level, self.tolerance
                    )
                    keep = found.compared & ~found.kink
                    result.adopt(which[keep], found, keep)
                    if keep.any():
                        self.moved.add(probes.index)
                        learnt = True
        except OUT_OF_DOMAIN:
            pass
        finally:
            self.objective.move_to(self.home)
        return learnt
