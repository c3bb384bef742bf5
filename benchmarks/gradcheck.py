"""Gradient checking."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from itertools import islice, pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils._pytree import tree_flatten, tree_leaves

from benchmarks.harness import Row, Skip, Timing, contest, workload
from thetalab.gradcheck import check, check_function
from thetalab.gradcheck.objective import is_continuous

PASSES = 300
SAMPLES, MOST_ELEMENTS = 2, 200  # for each operator and number type; of a sample's inputs
#: These return memory that was never written, or take sparse inputs.
NOT_CHECKABLE = ("empty", "new_empty", "sparse.")


def problem(
    widths: list[int], unit: type[nn.Module], rows: int
) -> tuple[nn.Module, Tensor, Tensor]:
    torch.manual_seed(0)
    layers = [layer for shape in pairwise(widths) for layer in (nn.Linear(*shape), unit())]
    return nn.Sequential(*layers[:-1]), torch.rand(rows, widths[0]), torch.randint(10, (rows,))


def loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return F.cross_entropy(model(x), y)


def torch_check(model: nn.Module, x: Tensor, y: Tensor) -> bool:
    names, parameters = zip(*model.named_parameters(), strict=True)

    def cost(*values: Tensor) -> Tensor:
        swapped = dict(zip(names, values, strict=True))
        return F.cross_entropy(torch.func.functional_call(model, swapped, x), y)

    return torch.autograd.gradcheck(cost, parameters, raise_exception=False)


def passes(model: nn.Module, x: Tensor, y: Tensor) -> None:
    for _ in range(PASSES):
        model.zero_grad()
        loss(model, x, y).backward()


def passes_check(model: nn.Module, x: Tensor, y: Tensor) -> bool:
    return check(model, loss, x, y).passed


def verdict(passed: bool | None) -> str:
    return {True: "passed", False: "FAILED", None: ""}[passed]


@workload
def gradcheck_every_coordinate() -> Iterator[Row]:
    for rows in (16, 100):
        model, x, y = problem([64, 25, 10], nn.Sigmoid, rows)
        batch = model.double(), x.double(), y
        yield contest(
            f"Full gradient check, 64-25-10 MLP, {rows} rows",
            partial(passes_check, *batch),
            {"`torch.autograd.gradcheck`": partial(torch_check, *batch)},
            verdict,
            repeats=5,
        )


@workload
def gradcheck_million_parameters() -> Iterator[Row]:
    for name, widths in {
        "784-1024-256-10": [784, 1024, 256, 10],
        "17-layer": [256] * 17 + [10],
    }.items():
        model, x, y = problem(widths, nn.ReLU, 64)
        yield contest(
            f"Sampled gradient check, {name} ReLU MLP, a million parameters, 64 rows",
            partial(passes_check, model, x, y),
            {f"{PASSES} forward and backward passes": partial(passes, model, x, y)},
            verdict,
            repeats=5,
        )


@dataclass
class Case:
    """One of torch's samples for an operator, as a function of the tensors that have a gradient."""

    name: str
    fn: Callable[..., Any]
    inputs: list[Tensor]


def case_of(operator: Any, sample: Any) -> Case:
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor) and leaf.requires_grad]

    def fn(*inputs: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(places, inputs, strict=True))
        first, args, kwargs = structure.unflatten([given.get(*pair) for pair in enumerate(leaves)])
        result = operator.gradcheck_wrapper(operator.get_op(), first, *args, **kwargs)
        outputs = tree_leaves(sample.output_process_fn_grad(result))
        found = [output for output in outputs if is_continuous(output)]
        return tuple(o if o.layout == torch.strided else o.to_dense() for o in found)

    return Case(
        operator.full_name, fn, [leaves[place].detach().requires_grad_() for place in places]
    )


def tracked(case: Case) -> list[Tensor]:
    return [output for output in case.fn(*case.inputs) if output.requires_grad]


def usable(case: Case) -> bool:
    size = sum(tensor.numel() for tensor in case.inputs)
    return 0 < size <= MOST_ELEMENTS and any(o.isfinite().any() for o in tracked(case))


def catalogue(every: int = 1) -> Iterator[Case]:
    """The first usable samples of each differentiable operator, in float64 and complex128."""
    from torch.testing._internal.common_methods_invocations import op_db

    for operator in op_db[::every]:
        if not operator.supports_autograd or operator.name.startswith(NOT_CHECKABLE):
            continue
        for dtype in (torch.float64, torch.complex128):
            if dtype in operator.supported_backward_dtypes("cpu"):
                samples = operator.sample_inputs("cpu", dtype, requires_grad=True)
                cases = (case_of(operator, sample) for sample in samples)
                yield from islice(filter(usable, cases), SAMPLES if dtype.is_floating_point else 1)


class Scaled(torch.autograd.Function):
    """The identity, with a backward that is multiplied by `factors`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, factors: Tensor) -> Tensor:
        return x.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.factors = inputs[1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * ctx.factors, None


def planted(case: Case, factor: float) -> Case | None:
    """The case with one element's derivatives multiplied, if some element has any."""
    outputs = tracked(case)
    weights = [torch.randn_like(output) for output in outputs]
    parts = torch.autograd.grad(outputs, case.inputs, weights, materialize_grads=True)
    sloped = [(i, e) for i, p in enumerate(parts) for e in (p.abs() > 1e-8).flatten().nonzero()]
    if not sloped:
        return None
    which, element = sloped[int(torch.randint(len(sloped), ()))]
    factors = torch.ones(parts[which].shape, dtype=torch.float64)
    factors.view(-1)[element] = factor

    def fn(*inputs: Tensor) -> Any:
        return case.fn(
            *(Scaled.apply(x, factors) if i == which else x for i, x in enumerate(inputs))
        )

    return Case(case.name, fn, case.inputs)


@dataclass
class Verdicts:
    """The cases that a checker judged wrongly, and the CPU time that it took for all."""

    check: Callable[[Case], bool]
    mistakes: list[str] = field(default_factory=list)
    seconds: float = 0.0

    def judge(self, case: Case, right: bool) -> None:
        started = time.process_time()
        try:
            passed = self.check(case)
        except Exception:  # which is how torch's check fails, and an alarm from either
            passed = False
        self.seconds += time.process_time() - started
        if passed != right:
            self.mistakes.append(case.name)


def our_verdict(case: Case) -> bool:
    return check_function(case.fn, *case.inputs).passed


def torch_verdict(case: Case) -> bool:
    # Its test of undefined gradients is no part of the comparison with differences.
    return torch.autograd.gradcheck(case.fn, case.inputs, check_undefined_grad=False)


def judged(work: str, cases: list[Case], right: bool) -> Row:
    both = Verdicts(our_verdict), Verdicts(torch_verdict)
    for case in cases:
        for verdicts in both:
            verdicts.judge(case, right)
    ours, theirs = (Timing([v.seconds], math.nan, v.mistakes) for v in both)
    mistake = "false alarms" if right else "misses"
    peers = {"`torch.autograd.gradcheck`": theirs}
    return Row(f"{work}, {len(cases):,} samples", ours, peers, lambda m: f"{len(m)} {mistake}")


@workload
def gradcheck_operators(every: int = 1) -> Iterator[Row]:
    if not find_spec("expecttest"):
        raise Skip("torch's catalogue of operators needs expecttest, from the bench extra")
    with warnings.catch_warnings(action="ignore"):
        cases = list(catalogue(every))
        operators = len({case.name for case in cases})
        yield judged(f"{operators} operators of torch's `OpInfo` catalogue", cases, right=True)
        torch.manual_seed(0)
        errors = {"0.05% off": 1.0005, "of the wrong sign": -1.0}
        for start, (error, factor) in enumerate(errors.items()):
            wrong = [planted(case, factor) for case in cases[start :: len(errors)]]
            work = f"Half of them, with one element's derivative {error}"
            yield judged(work, list(filter(None, wrong)), right=False)
