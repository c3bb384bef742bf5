"""A small network, and mistakes to plant in its gradient."""

import torch
from torch import nn
from torch.nn import functional as F

L2 = 0.05


class Tamper(torch.autograd.Function):
    """The identity, with a backward of the caller's choice. vmap cannot run it."""

    @staticmethod
    def forward(ctx, value, backward):
        ctx.change, ctx.value = backward, value.detach()
        return value.clone()

    @staticmethod
    def backward(ctx, upstream):
        return ctx.change(upstream, ctx.value), None


def tamper(backward):
    return lambda value: Tamper.apply(value, backward)


def scaled(factor):
    return tamper(lambda g, _: g * factor)


def with_slope(function, slope):
    """`function`, whose derivative is claimed to be `slope`."""

    def apply(z):
        carrier = Tamper.apply(z, lambda g, z: g * slope(z))
        return function(z.detach()) + (carrier - z.detach())

    return apply


def one_entry(factor):
    def change(g, _):
        g = g.contiguous().clone()
        g.view(-1)[5] *= factor
        return g

    return tamper(change)


class Network(nn.Module):
    """`plants` replaces named steps of the computation."""

    def __init__(self, plants, scale=1.0):
        super().__init__()
        self.plants, self.scale = plants, scale
        generator = torch.Generator().manual_seed(0)
        shapes = {"w1": (4, 4), "b1": (4,), "w2": (3, 4), "b2": (3,), "skip": (3, 4), "faint": (3,)}
        for name, shape in shapes.items():
            setattr(self, name, nn.Parameter(0.7 * torch.randn(shape, generator=generator)))

    def step(self, name, value, default=lambda value: value):
        return self.plants.get(name, default)(value)

    def cost(self, x, y):
        p = {name: self.step(name, value) for name, value in self.named_parameters()}
        hidden = self.step("activation", F.linear(x, p["w1"], p["b1"]), torch.sigmoid)
        logits = F.linear(hidden, p["w2"], p["b2"]) + self.step("branch", F.linear(x, p["skip"]))
        penalty = L2 / 2 * self.step("penalty", p["w1"].square().sum() + p["w2"].square().sum())
        return self.scale * (F.cross_entropy(logits + 1e-6 * p["faint"], y) + penalty)


def rows():
    return torch.randn(10, 4, generator=torch.Generator().manual_seed(1)), torch.arange(10) % 3


def sigmoid_slope(z):
    return z.sigmoid() * (1 - z.sigmoid())


def mistakes(scale):
    """Name → (what to plant, the parameters to blame, a word of the hint)."""
    first = ["w1", "b1"]
    return {
        "0.05% off": ({"w2": scaled(1.0005)}, ["w2"], "1.0005 times"),
        "wrong sign": ({"b1": scaled(-1)}, ["b1"], "wrong sign"),
        "doubled": ({"skip": scaled(2)}, ["skip"], "2 times"),
        "sum for mean": ({"b2": scaled(10)}, ["b2"], "10 times"),
        "transposed": ({"w1": tamper(lambda g, _: g.T)}, ["w1"], "transposed"),
        "column-major": ({"w2": tamper(lambda g, _: g.T.reshape(3, 4))}, ["w2"], "transposed"),
        "one wrong entry": ({"w1": one_entry(1.5)}, ["w1"], "one wrong entry"),
        "one entry 0.05% off": ({"w2": one_entry(1.0005)}, ["w2"], "one wrong entry"),
        "detached branch": ({"branch": torch.detach}, ["skip"], "missing gradient"),
        "backward returns None": ({"b2": tamper(lambda *_: None)}, ["b2"], "missing gradient"),
        "missing penalty": ({"penalty": torch.detach}, ["w1", "w2"], "missing penalty"),
        "penalised bias": (
            {"b1": tamper(lambda g, b: g + scale * L2 * b)},
            ["b1"],
            "not in the loss",
        ),
        "off by one": ({"b1": tamper(lambda g, _: g.roll(1))}, ["b1"], ""),
        "half left out": ({"w1": tamper(lambda g, _: g.triu())}, ["w1"], "some entries"),
        "last row dropped": (
            {"branch": tamper(lambda g, _: torch.cat([g[:-1], 0 * g[-1:]]))},
            ["skip"],
            "",
        ),
        "clipped": ({"skip": tamper(lambda g, _: g.clamp(max=0.9 * g.max()))}, ["skip"], ""),
        "slope of z, not of a": (
            {"activation": with_slope(torch.sigmoid, lambda z: z * (1 - z))},
            first,
            "",
        ),
        "sigmoid's slope for tanh": (
            {"activation": with_slope(torch.tanh, sigmoid_slope)},
            first,
            "",
        ),
        "ReLU without its mask": (
            {"activation": with_slope(torch.relu, torch.ones_like)},
            first,
            "",
        ),
        "leak left out": ({"activation": with_slope(F.leaky_relu, lambda z: z > 0)}, first, ""),
        "straight through": ({"activation": with_slope(torch.sign, torch.ones_like)}, first, ""),
        "NaN": ({"b2": scaled(torch.nan)}, ["b2"], "NaN"),
        "faint parameter 0.05% off": ({"faint": scaled(1.0005)}, ["faint"], "constant factor"),
        "faint parameter detached": ({"faint": torch.detach}, ["faint"], "missing gradient"),
    }
