"""Seeded cases whose gradients are right, chosen to be hard on finite differences."""

import random

import torch
from torch import nn
from torch.nn import functional as F

SMOOTH = [nn.Sigmoid, nn.Tanh, nn.GELU, nn.SiLU, nn.Softplus, nn.ELU]
KINKED = [nn.ReLU, nn.LeakyReLU, nn.ReLU6, nn.Hardtanh, nn.PReLU]


def network(draw, units, outputs=3):
    width, layers = 4, []
    for _ in range(draw.randint(1, 3)):
        layers += [nn.Linear(width, width := draw.randint(2, 6)), draw.choice(units)()]
    return nn.Sequential(*layers, nn.Linear(width, outputs))


def labelled(rows=8):
    return torch.randn(rows, 4), torch.randint(3, (rows,))


def integers(*shape):
    return torch.randint(-2, 3, shape).float()


def fill(module, values):
    for parameter in module.parameters():
        parameter.data = values(parameter.data)
    return module


def cross_entropy(model, x, y):
    return F.cross_entropy(model(x), y)


def smooth(draw):
    return network(draw, SMOOTH), cross_entropy, *labelled()


def kinked(draw):
    return network(draw, KINKED), cross_entropy, *labelled()


def on_relu_kinks(draw):
    model = fill(network(draw, KINKED), lambda p: integers(*p.shape) / 2)
    return model, cross_entropy, integers(8, 4), labelled()[1]


def zero_weights(draw):
    return fill(network(draw, KINKED + SMOOTH), torch.zeros_like), cross_entropy, *labelled()


def zero_first_layer(draw):
    model = network(draw, KINKED)
    fill(model[0], torch.zeros_like)
    return model, cross_entropy, *labelled()


def near_kinks(draw):
    model, loss, x, y = on_relu_kinks(draw)
    gap = 10 ** draw.uniform(-15, -3)
    return fill(model.double(), lambda p: p + gap * torch.randn_like(p)), loss, x, y


def hinge(draw):
    l2 = draw.choice([0, 0.1])

    def loss(model, x, y):
        margins = (1 - y * model(x)[:, 0]).clamp(min=0)
        return margins.mean() + l2 * model.weight.square().sum()

    model = fill(nn.Linear(4, 1), lambda p: integers(*p.shape) / 2)
    return model, loss, integers(12, 4), torch.randint(2, (12,)) * 2 - 1


def lasso(draw):
    def loss(model, x, y):
        return (model(x) - y).abs().mean() + 0.1 * model.weight.abs().sum()

    return fill(nn.Linear(4, 2), lambda p: integers(*p.shape)), loss, integers(8, 4), integers(8, 2)


def tied_maxima(draw):
    pool = draw.choice([lambda h: h.amax(1), lambda h: h.max(1).values, lambda h: h.median(1)[0]])
    model = fill(nn.Linear(4, 3), lambda p: integers(*p.shape).clamp(0, 1))
    return model, lambda model, x: (pool(model(x)) - 0.3).square().mean(), integers(8, 4)


def nearest_centroid(draw):
    def loss(model, x):
        return (x[:, None] - model["centroids"]).square().sum(2).min(1).values.mean()

    return nn.ParameterDict({"centroids": integers(3, 2)}), loss, integers(15, 2)


def saturated(draw):
    gain = 10 ** draw.uniform(1, 2.5)
    return fill(network(draw, SMOOTH[:2]), lambda p: gain * p), cross_entropy, *labelled()


def saturated_output(draw):
    """Logits of 5 to 45, on the right side or not, under the usual ways of writing the loss."""
    model, x = nn.Linear(4, 1).double(), torch.randn(8, 4).double()
    x[:, 0] = x[:, 0].sign()
    model.weight.data[0, 0] = logit = draw.uniform(5, 45)
    y = (x[:, :1] * draw.choice([1, -1]) > 0).double()
    forms = [F.binary_cross_entropy_with_logits, lambda z, y: F.mse_loss(z.sigmoid(), y)]
    if logit < 25:
        forms.append(lambda z, y: F.binary_cross_entropy(z.sigmoid(), y))
    form = draw.choice(forms)
    return model, lambda model, x, y: form(model(x), y), x, y


def unscaled(draw):
    x, y = labelled()
    units = 10 ** torch.empty(4).uniform_(-4, 5)
    model = network(draw, SMOOTH + KINKED)
    if draw.random() < 0.5:
        model[0].weight.data /= units
    return model, cross_entropy, x * units, y


def at_the_optimum(draw):
    model, x = nn.Linear(4, 1, bias=False).double(), torch.randn(9, 4).double()
    y = model(x).detach() + draw.choice([0, 1]) * torch.randn(9, 1)
    model.weight.data = torch.linalg.lstsq(x, y).solution.T
    return model, lambda model, x, y: F.mse_loss(model(x), y), x, y


def offset(draw):
    """A large constant, kept or cancelled, costs the loss most of its digits."""
    big, keep = 10 ** draw.uniform(2, 7), draw.random() < 0.5

    def loss(model, x, y):
        return cross_entropy(model, x, y) + big - (0 if keep else big)

    return network(draw, SMOOTH), loss, *labelled()


def stateful(draw):
    layers = nn.Linear(4, 5), nn.BatchNorm1d(5), nn.ReLU(), nn.Dropout(0.3), nn.Linear(5, 3)
    return nn.Sequential(*layers).train(draw.random() < 0.8), cross_entropy, *labelled()


def convolution(draw):
    layers = nn.Conv1d(1, 2, 3), nn.ReLU(), nn.MaxPool1d(2), nn.Flatten(), nn.Linear(6, 3)
    return nn.Sequential(*layers), cross_entropy, integers(8, 1, 8).clamp(min=0), labelled()[1]


def embedding(draw):
    table = nn.Embedding(9, 3, sparse=draw.random() < 0.5)
    model = nn.Sequential(table, nn.LayerNorm(3), nn.Flatten(), nn.Linear(6, 3))
    return model, cross_entropy, torch.randint(9, (8, 2)), labelled()[1]


def huber(draw):
    model = fill(nn.Linear(4, 2), lambda p: integers(*p.shape) / 2)
    return model, lambda model, x, y: F.huber_loss(model(x), y), integers(8, 4), integers(8, 2)


def large(draw):
    model = nn.Sequential(nn.Linear(80, 70), draw.choice(KINKED + SMOOTH)(), nn.Linear(70, 3))
    return model, cross_entropy, torch.randn(30, 80), labelled(30)[1]


FAMILIES = [
    smooth,
    kinked,
    on_relu_kinks,
    zero_weights,
    zero_first_layer,
    near_kinks,
    hinge,
    lasso,
    tied_maxima,
    nearest_centroid,
    saturated,
    saturated_output,
    unscaled,
    at_the_optimum,
    offset,
    stateful,
    convolution,
    embedding,
    huber,
    large,
]


def case(seed):
    """(family, arguments for `check`), with the loss scaled by 1e-6, 1 or 1e6."""
    draw, family = random.Random(seed), FAMILIES[seed % len(FAMILIES)]
    torch.manual_seed(seed)
    model, loss, *batch = family(draw)
    scale = draw.choice([1e-6, 1, 1e6])
    return family.__name__, (model, lambda *arguments: scale * loss(*arguments), *batch)
