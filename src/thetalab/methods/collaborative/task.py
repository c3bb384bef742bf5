"""Recommending, from ratings or from a log, and predicting the ratings."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from thetalab.data import DataOptions, Dataset, Encoder, Part, Table
from thetalab.errors import UserError, counted
from thetalab.features import FeatureOptions, Features
from thetalab.methods.collaborative import fitting
from thetalab.methods.collaborative.data.baskets import Baskets
from thetalab.methods.collaborative.data.dataset import RatingsData, as_encoder, load_ratings
from thetalab.methods.collaborative.data.encoder import RatingsEncoder
from thetalab.methods.collaborative.data.items import ItemFeatures
from thetalab.methods.collaborative.lists import NDCG, Lists, basket_metrics
from thetalab.methods.collaborative.recommender import Recommender
from thetalab.methods.collaborative.search import Options, Validated
from thetalab.models import Collaborative, Model, Ranking, model_options
from thetalab.models.factors import Factorisation
from thetalab.optim import Rows
from thetalab.tasks.job import Job
from thetalab.tasks.measures import Contest
from thetalab.tasks.pipeline import Pipeline, features_for
from thetalab.tasks.task import Metrics, Task, Trained, register


class NewBaskets(Part):
    """The known items of baskets that training did not see. `group` numbers the baskets."""


@register("ratings")
class Ratings(Task):
    target_kind, refits = "number", True

    def load(self, job: Job) -> Dataset:
        job.new_model(2, None)  # a bad option is refused before the file is read
        if not job.data.item_features and job.features not in (FeatureOptions(), _AS_GIVEN):
            raise UserError("For ratings, features.* applies to data.item_features. Leave it out.")
        return load_ratings(job.data, job.seed)

    def read(self, options: DataOptions, encoder: Encoder) -> Table:
        """data.user, data.item and data.target name the columns where this file differs."""
        table = super().read(options, encoder)
        given = {"user": options.user, "item": options.item, "target": options.target}
        if options.target and not encoder.target:
            if len(table[table.resolve(options.target, "target")].unique()) > 1:
                raise UserError(
                    "This run learned from a log, without ratings. Leave data.target out."
                )
            del given["target"]
        named = {getattr(encoder, r): table[table.resolve(n, r)] for r, n in given.items() if n}
        if not named:
            return table
        layout = replace(table.layout, has_header=True)
        return replace(table, columns=table.columns | named, layout=layout)

    def restore_encoder(self, stored: object) -> Encoder:
        return as_encoder(RatingsEncoder.from_json(stored))

    def start(self, job: Job, dataset: Dataset, centre: bool = True) -> tuple[Pipeline, Rows]:
        train = fitting.rows_of(dataset.parts["train"])
        return _pipeline(job, dataset, *_fitter(job, dataset).start(train)), train

    def train(self, job: Job, dataset: Dataset) -> Trained:
        assert isinstance(dataset, RatingsData)
        fitter = _fitter(job, dataset)
        fitted = fitter.fit(dataset.parts, dataset.spare_rows())
        if dataset.first_fit is None:
            fitter.report_repeats()
        dataset.validated = fitter.validated
        dataset.notes += [*fitter.choices, *fitter.warnings]
        return Trained(
            _pipeline(job, dataset, fitted.model, fitted.options),
            fitted.result,
            fitter.findings,
            metrics={"val": fitted.scores} if fitted.scores else {},
        )

    def outputs(self, pipeline: Pipeline, x: np.ndarray) -> dict[str, np.ndarray]:
        return recommender(pipeline).predictions(x)

    def scored_rows(self, pipeline: Pipeline, table: Table) -> Part:
        part = super().scored_rows(pipeline, table)
        if not isinstance(table, Baskets):
            return part
        known = part.x[:, 1] >= 0
        table.note("One item of each basket is hidden, and looked for in the list for the others.")
        if strangers := int((~known).sum()):
            table.note(f"Left out {counted(strangers, 'item')} that training did not see.")
        rows = part.rows[known]
        return NewBaskets(part.x[known], None, None, rows, group=table.row_numbers[rows])

    def metrics(self, pipeline: Pipeline, part: Part) -> Metrics:
        model = recommender(pipeline).model
        if isinstance(part, NewBaskets) and isinstance(model, Ranking):
            return basket_metrics(model, np.asarray(part.group), part.x[:, 1])
        return fitting.metrics(model, part)

    def baselines(self, pipeline: Pipeline, dataset: Dataset, part: Part) -> dict[str, Metrics]:
        """The training mean, and the items that most users have outside this part."""
        model = recommender(pipeline).model
        is_learned = part is dataset.parts["train"]
        counts = model.items.counts if is_learned else _counts_outside(model, part)
        found = {"popularity": fitting.relevance(model, part).metrics(Lists(model), counts)}
        if isinstance(model, Collaborative):
            mean = np.full(len(part.rows), float(model.mean))
            return {"mean": fitting.errors(model, part, mean)} | found
        return found

    def contest(
        self, job: Job, pipeline: Pipeline, dataset: Dataset, part: Part, metric: str | None
    ) -> Contest | None:
        """Each user errs as one."""
        assert isinstance(dataset, RatingsData)
        model = recommender(pipeline).model
        if part is dataset.parts.get("val") and (
            dataset.validated.errors or fitting.took_validation(model, dataset.parts)
        ):
            own = dataset.validated.errors
        else:
            own = fitting.row_errors(model, part)
        if isinstance(model, Collaborative):
            metric, name = "rmse", "mean"
            plain = fitting.row_errors(model, part, np.full(len(part.rows), float(model.mean)))
        else:
            metric, name = NDCG, "popularity"
            counts = _counts_outside(model, part)
            plain = fitting.relevance(model, part).errors(Lists(model), counts)
        return (metric, own, {name: plain}) if own and plain else None

    def methods(self, pipeline: Pipeline) -> dict[str, Callable[..., object]]:
        own = recommender(pipeline)
        return {"recommend": own.recommend, "similar_items": own.similar_items}


_AS_GIVEN = FeatureOptions(scale="none")


def recommender(pipeline: Pipeline) -> Recommender:
    assert isinstance(pipeline.encoder, RatingsEncoder)
    assert isinstance(pipeline.model, Factorisation)
    return Recommender(pipeline.encoder, pipeline.model)


def _counts_outside(model: Factorisation, part: Part) -> Tensor:
    """How many users have each item in the other parts."""
    counts = model.items.counts
    pairs = model.held_out, torch.from_numpy(part.x).to(counts.device)
    held, own = (torch.bincount(x[:, 1], minlength=len(counts)) for x in pairs)
    return counts + held - own


def _pipeline(job: Job, dataset: Dataset, model: Model, options: Options) -> Pipeline:
    name = "ranking" if isinstance(model, Ranking) else job.model
    features = features_for(dataset.encoder, _AS_GIVEN)
    return Pipeline(name, model_options(name, options), dataset.encoder, features, model)


def _fitter(job: Job, dataset: Dataset) -> fitting.Fitter:
    assert isinstance(dataset, RatingsData) and isinstance(dataset.encoder, RatingsEncoder)
    encoder, given = dataset.encoder, dataset.item_features
    n_users, n_items = len(encoder.users), len(encoder.items)
    features = given and _item_vectors(given, n_items, job.features)
    validated = replace(dataset.first_fit or Validated(), errors=None)
    rated = encoder.target is not None
    return fitting.Fitter(job, n_users, n_items, rated, features, validated, dataset.history)


def _item_vectors(given: ItemFeatures, n_items: int, options: FeatureOptions) -> Tensor:
    """Scaled as any table is. An item that the file lacks has features of 0."""
    features = Features(
        replace(options, scale=options.scale or "standard"), given.quantities, lambda: given.names
    )
    x = features.fit_transform(torch.from_numpy(given.x)).to_dense()
    return x.new_zeros(n_items, x.shape[1]).index_copy_(0, torch.from_numpy(given.items).long(), x)
