"""Every model under every torch.func transform and torch.compile, against plain autograd."""

from functools import partial

import pytest
import torch
from scipy import sparse
from torch import func, nn
from torch.autograd import forward_ad

from thetalab import models
from thetalab.optim.rows import as_matrix
from thetalab.randomness import drawing_from

#: Rows × features. The large ones take oneDNN and the tall product, and lie in several blocks.
SMALL, LARGE = (12, 6), (2000, 128)


def svm(kernel):
    return lambda n: models.SVM(n, 3, kernel=kernel, n_landmarks=5, memory_megabytes=0.3)


MODELS = {
    "linear": partial(models.Linear, l2=1, l1=0.5),
    "logistic": models.Logistic,
    "softmax": partial(models.Logistic, n_classes=3),
    "one_vs_all": partial(models.Logistic, n_classes=3, multiclass="one_vs_all"),
    "mlp": partial(models.MLP, n_classes=3, hidden_layer_sizes=(4,)),
    "regressor": partial(models.MLP, hidden_layer_sizes=(4, 3), activation="tanh"),
    "ensemble": partial(models.Ensemble, n_classes=3, members=2, hidden_layer_sizes=3, l2=1),
    "trees": partial(models.Trees, n_classes=3, n_trees=3, depth=2),
    "cnn": lambda n: models.CNN(n, 3, channels=[2], l2=1, image_shape=(2, n // 2)),
    "custom": lambda n: models.Custom(nn.Linear(n, 1), lambda f, x, y: (f(x) - 1).pow(4).mean()),
    "svm": partial(models.SVM, n_classes=3, loss="squared_hinge"),
    **{name: svm(name) for name in ("gaussian", "polynomial", "chi_square", "intersection")},
    "own_kernel": svm(lambda a, b: (a @ b.T / 50).exp()),
    "kmeans": partial(models.KMeans, n_clusters=3),
    "pca": partial(models.PCA, n_components=2),
    "anomaly": models.Anomaly,
    "diagonal_anomaly": partial(models.Anomaly, covariance_type="diag"),
    "collaborative": lambda n: models.Collaborative(n_factors=2),
    "implicit": lambda n: models.Collaborative(n_factors=2, implicit=0.7),
    "ranking": lambda n: models.Ranking(n_factors=2),
}
PAIRS = ("collaborative", "implicit", "ranking")


class Method(nn.Module):
    """functional_call runs `forward`, so this makes any method one."""

    def __init__(self, model, name):
        super().__init__()
        self.model, self.name = model, name

    def forward(self, x, y):
        return self.model(x) if self.name == "forward" else self.model.objective(x, y)


def problem(name, shape, dtype, form):
    source, (m, n) = torch.Generator().manual_seed(0), shape
    x = torch.rand(m, n, generator=source, dtype=dtype) + 0.1
    if form == "sparse":
        x = x * (torch.rand(m, n, generator=source) < 3 / n)
        x = as_matrix(sparse.csr_array(x.numpy()))
    if name in PAIRS:
        x = torch.randint(m // 3, (m, 2), generator=source)
    with torch.no_grad(), drawing_from(source), torch.random.fork_rng():
        model = MODELS[name](n).eval()
        y = torch.arange(m) % (model.n_classes or 5)
        y = y if model.n_classes else y.to(dtype) + 1
        model.place(x).prepare(x, y, None)
        for parameter in model.parameters():
            if name == "custom":
                parameter.zero_()
            parameter.add_(0.3 / n**0.5 * torch.randn(parameter.shape, generator=source))
    return model, x, y


def on_a_plane(module, x, y):
    """The module's output as a function of two numbers, which move every parameter and x."""
    source = torch.Generator().manual_seed(1)

    def axes(tensor):
        return 0.01 * torch.randn(*tensor.shape, 2, generator=source).to(tensor.dtype)

    point = {name: (p.detach(), axes(p)) for name, p in module.named_parameters()}
    x_axes = axes(x) if isinstance(x, torch.Tensor) and x.is_floating_point() else None

    def output(t, moves_x):
        moved = {name: p + along @ t.to(p.dtype) for name, (p, along) in point.items()}
        rows = x + x_axes @ t.to(x.dtype) if moves_x and x_axes is not None else x
        return func.functional_call(module, moved, (rows, y)).double().flatten()

    return output


def close(found, expected, dtype):
    tolerance = 1e-9 if dtype == torch.float64 else 1e-3
    assert found.shape == expected.shape
    assert (found - expected).double().norm() <= tolerance * expected.double().norm() + 1e-15


def cases():
    for name in MODELS:
        for shape in (SMALL, LARGE):
            for dtype in (torch.float32, torch.float64):
                for form in ("dense", "sparse")[: 1 if name in (*PAIRS, "custom") else 2]:
                    label = f"{name}-{shape[0]}-{str(dtype)[6:]}-{form}"
                    marks = () if is_quick(name, shape, dtype, form) else pytest.mark.slow
                    yield pytest.param(name, shape, dtype, form, id=label, marks=marks)


def is_quick(name, shape, dtype, form):
    if shape == SMALL:
        return dtype == torch.float64
    return dtype == torch.float32 and form == "dense" and name in ("softmax", "mlp", "kmeans")


@pytest.mark.filterwarnings("error:There is a performance drop")
@pytest.mark.parametrize(("name", "shape", "dtype", "form"), list(cases()))
def test_transforms_agree_with_plain_autograd(name, shape, dtype, form):
    model, x, y = problem(name, shape, dtype, form)
    t, v = torch.zeros(2).double(), torch.tensor([0.6, -0.8]).double()
    for method in ("forward", "objective"):
        module = Method(model, method)
        output = on_a_plane(module, x, y)
        for moves_x in (False, True)[: 1 + (form == "dense" and name not in PAIRS)]:

            def f(t, output=output, moves_x=moves_x):
                h = output(t, moves_x)
                return (h * torch.arange(len(h)).cos()).sum() + t @ t / 1e6

            def slope(t, f=f):
                return torch.autograd.functional.jacobian(f, t)

            gradient = slope(t)
            close(func.grad(f)(t), gradient, dtype)
            close(func.vjp(f, t)[1](t.new_ones(()))[0], gradient, dtype)
            close(func.jvp(f, (t,), (v,))[1], gradient @ v, dtype)
            close(func.jacrev(f)(t), gradient, dtype)
            close(func.jacfwd(f)(t), gradient, dtype)
            with forward_ad.dual_level():
                close(forward_ad.unpack_dual(f(forward_ad.make_dual(t, v)))[1], gradient @ v, dtype)
            if name == "implicit":
                # embedding_bag has no second derivative. The slope is a cubic, for which this
                # difference is exact.
                axes = torch.eye(2).double()
                near, far = (torch.stack([slope(a) - slope(-a) for a in s * axes]) for s in (1, 2))
                hessian = (8 * near - far) / 12
            else:
                hessian = torch.autograd.functional.hessian(f, t)
            close(func.hessian(f)(t), hessian, dtype)
            close(func.jacfwd(func.jacfwd(f))(t), hessian, dtype)
            points = torch.stack([t, v])
            close(func.vmap(f)(points), torch.stack([f(point) for point in points]), dtype)
        if form == "dense":
            xs, ys = x[:3, None], y[:3, None]
            close(func.vmap(module)(xs, ys), torch.stack(list(map(module, xs, ys))), dtype)


@pytest.mark.parametrize("kernel", ["gaussian", "polynomial", "chi_square"])
def test_a_kernel_machine_has_the_derivatives_of_its_formula_in_x(kernel):
    """At the landmarks too, where a distance of 0 may round to either side."""
    model, x, _ = problem(kernel, SMALL, torch.float64, "dense")
    assert torch.autograd.gradcheck(model, x.clone().requires_grad_())
    assert torch.autograd.gradgradcheck(model, x.clone().requires_grad_(), fast_mode=True)


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "form"), [(LARGE, "dense"), (SMALL, "sparse")])
@pytest.mark.parametrize("name", MODELS)
def test_compiling_changes_nothing(name, shape, form):
    dtype = torch.float32
    model, x, y = problem(name, shape, dtype, "dense" if name == "custom" else form)
    torch.compiler.reset()
    close(torch.compile(model, backend="aot_eager")(x), model(x), dtype)
    costs = torch.compile(model.objective, backend="aot_eager")(x, y), model.objective(x, y)
    close(*costs, dtype)
    slopes = (torch.autograd.grad(cost, list(model.parameters())) for cost in costs)
    close(*(nn.utils.parameters_to_vector(p.contiguous() for p in s) for s in slopes), dtype)
