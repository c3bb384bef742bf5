"""What model=auto saves: the models that it kept, and their blend."""

import math
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from thetalab.data.stored import from_plain
from thetalab.errors import UserError, unknown
from thetalab.linalg.sparse import Matrix
from thetalab.models import SVM, Model
from thetalab.models.base import Example, example, non_negative
from thetalab.models.blend import Blend
from thetalab.models.ensemble import MEMBERS, CrossFitted, without_folds
from thetalab.models.registry import register
from thetalab.optim import Rows
from thetalab.training.devices import beside, new_model
from thetalab.training.result import FitResult

if TYPE_CHECKING:
    from thetalab.tasks import Job

#: The values of `candidates`, from the simplest.
FAMILIES = ("linear", "svm", "trees", "mlp", "cnn")
_MODELS = ("logistic", *FAMILIES)
_LEAST_LOG_PROBABILITY = -12.0  # so that no model alone can rule a class out


@dataclass(frozen=True)
class Recipe:
    """One candidate: a model, what it learns from, and what it learns."""

    model: str
    options: dict[str, Any] = field(default_factory=dict)
    #: Whether it sees the ramps of `features.bins`, and whether it learns the target's logarithm.
    ramps: bool = False
    log: bool = False
    #: For a network, unless it is to choose them itself.
    epochs: int | None = None


@dataclass(frozen=True)
class Kept:
    """A candidate in the blend."""

    recipe: Recipe
    weight: float
    #: How many features it takes, and how many times it was fitted: once for each fold, or once.
    width: int
    fits: int


class Candidate(nn.Module):
    """A recipe's fits, one for each fold, which answer by their mean or one at a time."""

    ceiling: Tensor

    def __init__(self, recipe: Recipe, fits: Sequence[Model], ceiling: float = math.inf) -> None:
        super().__init__()
        self.recipe, self.fits = recipe, nn.ModuleList(fits)
        #: The highest logarithm that it predicts: an exponential makes a modest error absurd.
        device = next(fits[0].parameters()).device
        self.register_buffer("ceiling", torch.tensor(ceiling, dtype=torch.float64, device=device))

    def forward(self, x: Matrix, fold: int | None = None) -> Tensor:
        """(m, 1) numbers or (m, n_classes) log probabilities, by the fit that left out `fold`."""
        fits = cast(list[Model], list(self.fits))
        if fold is not None and isinstance(fits[0], CrossFitted):
            fits = [fits[0].member(fold)]
        elif fold is not None:
            fits = [fits[fold]]
        x = beside(fits[0], first_columns(x, fits[0].n_features))
        return torch.stack([self._output(model, x) for model in fits]).mean(0)

    def _output(self, model: Model, x: Matrix) -> Tensor:
        z = model(x).to(self.ceiling)
        if not model.n_classes:
            return z.minimum(self.ceiling).exp() if self.recipe.log else z
        if isinstance(model, SVM):  # how likely a class is to win each of its two-class problems
            sides = model.problems.sides.to(z)
            z = F.logsigmoid(2 * z) @ sides.relu() + F.logsigmoid(-2 * z) @ (-sides).relu()
        elif z.shape[1] == 1:
            z = F.pad(z, (1, 0))
        return z.log_softmax(1).clamp(min=_LEAST_LOG_PROBABILITY)


def first_columns(x: Matrix, count: int) -> Matrix:
    if count == x.shape[1]:
        return x
    return x[:, :count] if isinstance(x, Tensor) else x.only(torch.arange(count, device=x.device))


@register("auto")
class Auto(CrossFitted):
    """Its `search` fits the `candidates`, within `budget_seconds`, and blends the best of them.

    `blend` is what an earlier search kept. It is fitted again as it is, with no search.
    """

    tasks = ("classification", "regression")
    members, takes_many_features = MEMBERS, True

    def __init__(
        self,
        n_features: int,
        n_classes: int | None = None,
        *,
        candidates: str | Sequence[str] | None = None,
        budget_seconds: float | None = None,
        blend: Sequence[dict[str, Any]] | None = None,
        image_shape: Sequence[int] | None = None,
    ) -> None:
        super().__init__(n_features, n_classes)
        if budget_seconds is not None and not non_negative("budget_seconds", budget_seconds):
            raise UserError("budget_seconds must be above 0. Leave it out for no limit.")
        self.budget_seconds = budget_seconds
        are_pixels = image_shape is not None and math.prod(image_shape) == n_features
        self.image_shape = list(image_shape or ()) if are_pixels else None
        self.divides_rows = not are_pixels  # a convolutional network is too dear to fit five times
        self.families, self.are_named = self._families(candidates), candidates is not None
        self.ramp_scale = torch.empty(0)
        self.findings: dict[str, Any] = {}
        self._fold: int | None = None

        self.kept = _read_blend(blend or [])
        self.blend = Blend(len(self.kept) * (n_classes or 1), n_classes)
        self.candidates = nn.ModuleList(map(self._unfitted, self.kept))

    def outputs(self, x: Matrix, fold: int | None = None) -> Tensor:
        """What the blend takes: each candidate's outputs, side by side."""
        if not self.candidates:
            raise UserError(
                "model=auto has no weights until its search is done. Name one model here, or "
                "train it with thetalab train, AutoClassifier or AutoRegressor."
            )
        return torch.cat([candidate(x, fold) for candidate in self.candidates], 1)

    def forward(self, x: Matrix) -> Tensor:
        return self.blend(self.outputs(x, self._fold))

    def loss(self, x: Matrix, y: Tensor) -> Tensor:
        """A row with a fold is judged by the fits that left it out."""
        target, fold = without_folds(y)
        if fold is None:
            return self.blend.loss(self.outputs(x, self._fold), target)
        by_fold = [self.member(k).loss(x, target) * (fold == k) for k in range(self.members)]
        return torch.stack(by_fold).sum(0)

    def penalty(self) -> Tensor:
        return self.blend.penalty()

    def predict(self, x: Matrix) -> Tensor:
        return self.blend.predict(self.outputs(x, self._fold))

    def probabilities(self, x: Matrix) -> Tensor | None:
        return self.blend.probabilities(self.outputs(x, self._fold)) if self.n_classes else None

    def member(self, k: int) -> Self:
        alone = copy(self)
        alone._fold = k
        return alone

    def weigh_ramps(self, scale: Tensor) -> None:
        self.ramp_scale = scale

    def working_width(self, x: Matrix) -> int:
        models = (module for module in self.candidates.modules() if isinstance(module, Model))
        return self.n_features + max((model.working_width(x) for model in models), default=0)

    def search(self, job: "Job", train: Rows, validation: Rows | None, positive: int) -> FitResult:
        from thetalab.methods.auto.search import Search  # prediction must not wait for Lightning

        return Search(self, job, train, validation, positive).run()

    def keep(self, candidates: Sequence[Candidate], blend: Blend) -> None:
        self.blend, self.candidates = blend, nn.ModuleList(candidates)
        self.kept = [
            Kept(one.recipe, weight, cast(Model, one.fits[0]).n_features, len(one.fits))
            for one, weight in zip(candidates, blend.weights.tolist(), strict=True)
        ]
        self.to(blend.theta.device).eval()

    def chosen(self) -> dict[str, Any]:
        return {"blend": [asdict(kept) for kept in self.kept]}

    def _families(self, given: str | Sequence[str] | None) -> list[str]:
        lacks = {"svm": "a class to predict"} if not self.n_classes else {}
        if not (self.image_shape and self.n_classes):
            lacks["cnn"] = "pixels, and a class to predict"
        if given is None:
            return [family for family in FAMILIES if family not in lacks]
        names = given if isinstance(given, list | tuple) else [given]
        for name in names or ["[]"]:
            if name not in _MODELS:
                raise unknown("candidate", name, _MODELS)
        wanted = dict.fromkeys("linear" if name == "logistic" else str(name) for name in names)
        if not (possible := [name for name in wanted if name not in lacks]):
            raise UserError(f"The candidate {names[0]} needs {lacks[str(names[0])]}. Name another.")
        return possible

    def _unfitted(self, kept: Kept) -> Candidate:
        recipe, shape = kept.recipe, (kept.width, self.n_classes)
        fits = [new_model(recipe.model, *shape, 0, **recipe.options) for _ in range(kept.fits)]
        return Candidate(recipe, fits)

    @classmethod
    def examples(cls) -> Iterator[Example]:
        network = Recipe("mlp", {"members": 2, "hidden_layer_sizes": [3], "activation": "tanh"})
        for n_classes, linear in ((None, Recipe("linear", log=True)), (2, Recipe("logistic"))):
            blend = [asdict(Kept(linear, 0.5, 3, 2)), asdict(Kept(network, 0.5, 4, 1))]
            yield example(cls(4, n_classes, blend=blend), f"{n_classes or 'no'} classes")


def _read_blend(stored: Sequence[dict[str, Any]]) -> list[Kept]:
    try:
        blend: list[Kept] = from_plain(list(stored), list[Kept])
    except (TypeError, ValueError) as error:
        raise UserError(f"model.blend is not what a search keeps: {error}.") from error
    for kept in blend:
        if kept.recipe.model not in _MODELS or not 1 <= kept.fits <= MEMBERS or kept.weight < 0:
            raise UserError(f"model.blend is not what a search keeps: it has {kept}.")
    return blend
