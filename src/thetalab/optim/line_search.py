"""Plain torch optimizers that search along a direction: L-BFGS, conjugate gradient and Newton.

Like `torch.optim.LBFGS`, each takes a closure that clears the gradients, computes the loss, calls
`backward` and returns the loss. They work on all parameters as one float64 vector.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import ParamsT

from thetalab.linalg.precision import widest_float

Closure = Callable[[], Any]

_TRIALS = 25  # of the loss in one search
LONG = 2**20  # parameters, past which L-BFGS finds its direction in float32
_DECREASE = 1e-4  # Armijo's share of the fall that the slope promises


class Variables(Protocol):
    """A change of variables θ = R⁻¹z, in which the loss looks rounder."""

    #: Whether RᵀR is near the Hessian, so that a step of length 1 is Newton's.
    is_hessian: bool

    def whiten(self, gradient: Tensor) -> Tensor:
        """R⁻ᵀ gradient."""

    def unwhiten(self, step: Tensor) -> Tensor:
        """R⁻¹ step."""


class Unchanged:
    is_hessian = False

    def whiten(self, gradient: Tensor) -> Tensor:
        return gradient

    def unwhiten(self, step: Tensor) -> Tensor:
        return step


class Eigenbasis:
    """From a whole Hessian, with negative curvature taken as positive."""

    is_hessian = True

    def __init__(self, hessian: Tensor, precision: torch.dtype) -> None:
        scale = hessian.diagonal().abs().sqrt()
        scale = scale.where(scale > 0, 1)
        bends, directions = torch.linalg.eigh(hessian / scale / scale[:, None])
        rounding = 10 * torch.finfo(precision).eps
        self.convex = bool(bends[0] > -(rounding**0.5))
        self.root = directions / bends.abs().clamp(min=rounding).sqrt() / scale[:, None]  # R⁻¹

    def whiten(self, gradient: Tensor) -> Tensor:
        return gradient @ self.root

    def unwhiten(self, step: Tensor) -> Tensor:
        return self.root @ step


def unrolled(tensors: Sequence[Tensor]) -> Tensor:
    """A copy, made in one piece whatever their layout."""
    device, sizes = tensors[0].device, [tensor.numel() for tensor in tensors]
    vector = torch.empty(sum(sizes), dtype=widest_float(device), device=device)
    for tensor, piece in zip(tensors, vector.split_with_sizes(sizes), strict=True):
        piece.view_as(tensor).copy_(tensor.detach())
    return vector


@torch.no_grad()
def assign(parameters: Sequence[Tensor], vector: Tensor) -> None:
    pieces = vector.split_with_sizes([p.numel() for p in parameters])
    for parameter, piece in zip(parameters, pieces, strict=True):
        parameter.copy_(piece.view_as(parameter))


class Point:
    """The parameters, with the closure's loss and gradient where they stand."""

    def __init__(self, parameters: list[Tensor], closure: Closure, loss: Closure | None) -> None:
        self.parameters, self._closure, self._loss = parameters, closure, loss or closure
        self.precision = parameters[0].dtype

    @property
    def theta(self) -> Tensor:
        return unrolled(self.parameters)

    @torch.enable_grad()
    def evaluate(self) -> Any:
        if (loss := self._closure()) is not None:  # Lightning's way to skip a batch
            self.cost, self.gradient = _number(loss), torch.empty(0)  # free the old one first
            slopes = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
            self.gradient = unrolled(slopes)
        return loss

    def move_to(self, theta: Tensor) -> float:
        assign(self.parameters, theta)
        del theta  # a long vector, which nothing else may be holding
        self.evaluate()
        return self.cost

    @torch.enable_grad()
    def probe(self, theta: Tensor) -> float:
        """The loss alone. `move_to` or `evaluate` must follow."""
        assign(self.parameters, theta)
        return _number(self._loss())


class Descent(Optimizer):
    """A `step` makes up to `max_iter` iterations, and fewer if none can lower the loss.

    The closure's last call is at the point where the parameters are left.
    """

    def __init__(self, params: ParamsT, lr: float = 1.0, max_iter: int = 100, **more: Any) -> None:
        super().__init__(params, {"lr": lr, "max_iter": max_iter, **more})
        self.variables: Variables | None = None
        #: What earlier iterations left. In `state`, loading would round it to the parameters' type.
        self.memory: dict[str, Any] = {}

    def restart(self, variables: Variables | None = None) -> None:
        """Forget the earlier iterations, and go on in these variables."""
        self.variables, self.memory = variables, {}

    def iterate(self, point: Point, variables: Variables) -> bool:
        """Move the point once, and say whether it moved."""
        raise NotImplementedError

    @torch.no_grad()
    def step(self, closure: Closure, loss: Closure | None = None) -> Any:  # type: ignore[override]
        """Returns the first loss. `loss` may give a quicker way to it, without the gradient."""
        parameters = [p for group in self.param_groups for p in group["params"] if p.requires_grad]
        point = Point(parameters, closure, loss)
        if (first := point.evaluate()) is None:
            return None
        if self.memory.get("size", len(point.gradient)) != len(point.gradient):
            self.memory = {}  # a parameter has been frozen or added
        for _ in range(self.param_groups[0]["max_iter"]):
            was_fresh = not self.memory
            if self.iterate(point, self.variables or Unchanged()):
                self.memory["size"] = len(point.gradient)
                continue
            self.memory = {}
            if was_fresh:
                break
        return first

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"memory": dict(self.memory)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        def moved(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [moved(part) for part in value]
            return value.to(device) if isinstance(value, Tensor) else value

        super().load_state_dict(state_dict)
        device = self.param_groups[0]["params"][0].device
        self.memory = {name: moved(value) for name, value in state_dict["memory"].items()}

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"variables": self.variables, "memory": self.memory}

    def _first_length(self, point: Point, slope: Tensor, variables: Variables) -> float:
        """Newton's step where that is known, and otherwise one that aims at halving the loss."""
        length = 1.0 if variables.is_hessian else natural_rate(point.cost / 2, slope)
        return self.param_groups[0]["lr"] * length


class LBFGS(Descent):
    """Limited-memory BFGS with a strong Wolfe line search.

    Args:
        params: The tensors to optimize.
        lr: A factor on the length that each search tries first.
        max_iter: The most iterations in one `step`.
        history_size: How many earlier steps estimate the curvature.

    Examples:
        >>> theta = torch.zeros(2, requires_grad=True)
        >>> optimizer = LBFGS([theta])
        >>> def closure():
        ...     optimizer.zero_grad()
        ...     (loss := (theta - 3).square().sum()).backward()
        ...     return loss
        >>> optimizer.step(closure).item(), theta.round(decimals=3).tolist()
        (18.0, [3.0, 3.0])
    """

    def __init__(
        self, params: ParamsT, lr: float = 1.0, max_iter: int = 100, history_size: int = 20
    ) -> None:
        super().__init__(params, lr, max_iter, history_size=history_size)

    def iterate(self, point: Point, variables: Variables) -> bool:
        settings, slope = self.param_groups[0], variables.whiten(point.gradient)
        slope = slope.float() if len(slope) > LONG else slope
        #: Each earlier step s, the change y that it made in the gradient, and s·y.
        history = self.memory.get("history", [])
        if self.memory:
            step, change = self.memory["step"], slope - self.memory["slope"]
            if (bend := float(step @ change)) > 0:
                history = [*history, (step, change, bend)][-settings["history_size"] :]
            self.memory = {}

        direction, shares = -slope, []
        for step, change, bend in reversed(history):
            shares.append(step @ direction / bend)
            direction.addcmul_(change, shares[-1], value=-1)
        if history:
            _, change, bend = history[-1]
            direction *= bend / (change @ change)
        for (step, change, bend), share in zip(history, reversed(shares), strict=True):
            direction.addcmul_(step, share - change @ direction / bend)

        length = settings["lr"] if history else self._first_length(point, slope, variables)
        along = variables.unwhiten(direction.to(point.gradient.dtype))
        length = _wolfe_search(point, along, length, flatness=0.9)
        self.memory = {"history": history, "step": direction.mul_(length), "slope": slope}
        return length > 0


class ConjugateGradient(Descent):
    """Nonlinear conjugate gradient: Polak–Ribière directions, and a strong Wolfe line search.

    Args:
        params: The tensors to optimize.
        lr: A factor on the length that the first search tries first.
        max_iter: The most iterations in one `step`.

    Examples:
        >>> theta = torch.zeros(2, requires_grad=True)
        >>> optimizer = ConjugateGradient([theta])
        >>> def closure():
        ...     optimizer.zero_grad()
        ...     (loss := (theta - 3).square().sum()).backward()
        ...     return loss
        >>> optimizer.step(closure).item(), theta.round(decimals=3).tolist()
        (18.0, [3.0, 3.0])
    """

    def iterate(self, point: Point, variables: Variables) -> bool:
        slope, last = variables.whiten(point.gradient), self.memory
        direction = -slope
        if last:
            beta = slope @ (slope - last["slope"]) / (last["slope"] @ last["slope"])
            if beta > 0 and slope @ (direction + beta * last["direction"]) < 0:
                direction += beta * last["direction"]
        length = last["length"] if last else self._first_length(point, slope, variables)
        length = _wolfe_search(point, variables.unwhiten(direction), length, flatness=0.1)
        self.memory = {"slope": slope, "direction": direction, "length": length}
        return length > 0


class Newton(Descent):
    """θ ← θ − t H⁻¹∇J. H comes from differences of the gradient, one call for each parameter.

    Args:
        params: The tensors to optimize.
        lr: The length t that each search tries first.
        max_iter: The most iterations in one `step`.

    Examples:
        >>> theta = torch.zeros(2, dtype=torch.float64, requires_grad=True)
        >>> optimizer = Newton([theta], max_iter=1)
        >>> def closure():
        ...     optimizer.zero_grad()
        ...     (loss := (theta - 3).square().sum()).backward()
        ...     return loss
        >>> optimizer.step(closure).item(), theta.round(decimals=3).tolist()
        (18.0, [3.0, 3.0])
    """

    def iterate(self, point: Point, variables: Variables) -> bool:
        start, cost, gradient = point.theta, point.cost, point.gradient
        if self.variables is None:
            variables = Eigenbasis(_hessian_by_differences(point), point.precision)
        slope = variables.whiten(gradient)
        step, promised = variables.unwhiten(slope), float(slope @ slope) / 2
        rounding = torch.finfo(point.precision).eps * abs(cost)

        t = self.param_groups[0]["lr"]
        is_far = promised > abs(cost) / 100  # nearer, the whole step is usually taken, and needs ∇J
        reached = (point.probe if is_far else point.move_to)(start.sub(step, alpha=t))
        most = (1.03 if is_far else 1.1) * promised
        if promised / 2 <= cost - reached <= most and reached < cost:
            if is_far:
                point.evaluate()
            return True
        factor = 2 if cost - reached > promised else 1 / 3  # J is no parabola here
        before = (0.0, cost)
        while t * promised > rounding and 1e-100 < t < 1e12:
            other = point.probe(start.sub(step, alpha=factor * t))
            if reached < cost and not other < reached:
                between = _vertex(before, (t, reached), (factor * t, other)) if factor > 1 else t
                if between != t and point.move_to(start.sub(step, alpha=between)) <= reached:
                    return True
                break
            before, t, reached = (t, reached), factor * t, other
        point.move_to(start.sub(step, alpha=t) if reached < cost else start)
        return reached < cost


def _vertex(*points: tuple[float, float]) -> float:
    """The lowest point of the parabola through three, or the middle one if it has none."""
    (a, at_a), (b, at_b), (c, at_c) = points
    down, up = (at_b - at_a) / (b - a), (at_c - at_b) / (c - b)
    return (a + b - (c - a) * down / (up - down)) / 2 if 0 < up - down < math.inf else b


def natural_rate(cost: float, gradient: Tensor) -> float:
    """The rate at which one step would bring J to 0 if J were linear."""
    steepness = float(gradient @ gradient)
    return abs(cost) / steepness if 0 < abs(cost) < math.inf and 0 < steepness < math.inf else 1.0


def _number(loss: Tensor | float) -> float:
    return loss.item() if isinstance(loss, Tensor) else loss


def _hessian_by_differences(point: Point) -> Tensor:
    start, gradient, rows = point.theta, point.gradient, []
    moves = torch.finfo(point.precision).eps ** 0.5 * start.abs().clamp(min=1)
    for move, offset in zip(moves, moves.diag(), strict=True):
        point.move_to(start + offset)
        rows.append((point.gradient - gradient) / move)
    hessian = torch.stack(rows).nan_to_num(0, 0, 0)
    return (hessian + hessian.T) / 2


class _Trial(NamedTuple):
    t: float
    cost: float
    slope: float


def _wolfe_search(point: Point, direction: Tensor, t: float, flatness: float) -> float:
    """Move to where the loss is lower and its slope has shrunk by `flatness`, and say how far.

    It lengthens t until a minimum is bracketed, and then narrows the bracket (Nocedal and Wright,
    algorithms 3.5 and 3.6). Where no point is flat, as at a kink, it settles for the lowest.
    """
    start, origin = point.theta, _Trial(0.0, point.cost, float(point.gradient @ direction))
    if not -math.inf < origin.slope < 0:
        return 0.0
    rounding = torch.finfo(point.precision).eps * abs(origin.cost) / 100
    low, high = origin, None
    for _ in range(_TRIALS):
        cost = point.move_to(start.add(direction, alpha=t))
        trial, before = _Trial(t, cost, float(point.gradient @ direction)), low
        is_lower = cost <= origin.cost + _DECREASE * t * origin.slope and cost < low.cost
        if not (is_lower and math.isfinite(cost + trial.slope)):
            high = trial
        elif abs(trial.slope) <= -flatness * origin.slope:
            return t
        else:
            if trial.slope * (high.t - low.t if high else 1) >= 0:
                high = low
            low = trial
        if high is None:
            t = _cubic_minimum(before, low, 1.1 * t, 10 * t)
        elif abs((width := high.t - low.t) * origin.slope) > rounding:
            t = _cubic_minimum(low, high, low.t + width / 10, high.t - width / 10)
        else:
            break
    point.move_to(start.add(direction, alpha=low.t))
    return low.t


def _cubic_minimum(a: _Trial, b: _Trial, near: float, far: float) -> float:
    """Of the cubic through both trials, kept between the two bounds."""
    if not math.isfinite(b.cost + b.slope) or a.t == b.t:
        return near
    d1 = a.slope + b.slope - 3 * (a.cost - b.cost) / (a.t - b.t)
    d2 = math.copysign(max(d1 * d1 - a.slope * b.slope, 0) ** 0.5, b.t - a.t)
    if not d2 or not (divisor := b.slope - a.slope + 2 * d2):
        return (near + far) / 2
    t = b.t - (b.t - a.t) * (b.slope + d2 - d1) / divisor
    return min(max(t, min(near, far)), max(near, far)) if math.isfinite(t) else near
