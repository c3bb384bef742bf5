"""Classification by a support vector machine."""

from dataclasses import asdict, replace
from functools import partial

from thetalab.data import Dataset
from thetalab.data.columns.text import Substrings
from thetalab.data.fitting import FITTERS
from thetalab.data.table import Matrix
from thetalab.errors import UserError
from thetalab.linalg.sparse import dense
from thetalab.methods.svm.calibration import calibrate
from thetalab.models import SVM
from thetalab.models.kernels import Kernel, String, check_mercer
from thetalab.optim import Rows
from thetalab.tasks.classification import Classification, decide
from thetalab.tasks.job import Job
from thetalab.tasks.pipeline import Pipeline
from thetalab.tasks.supervised import Predicted
from thetalab.tasks.task import TensorOutputs, Trained, load_table, register


@register("svm")
class LargeMargin(Classification):
    streams, score_method = False, "scores"

    def load(self, job: Job) -> Dataset:
        kernel = _kernel(job)
        if not isinstance(kernel, String):
            return super().load(job)
        counting = partial(Substrings.fit, length=kernel.options.substring_length)
        dataset = load_table(job, self.target_kind, fitters=FITTERS | {"text": counting})
        if not any(isinstance(column, Substrings) for column in dataset.encoder.columns):
            raise UserError(
                "The string kernel needs a text column, and none was read as text. "
                "Name one with data.types=[COLUMN:text], or use model.kernel=linear."
            )
        return dataset

    def start(self, job: Job, dataset: Dataset, centre: bool = True) -> tuple[Pipeline, Rows]:
        return super().start(job, dataset, centre and not _kernel(job).non_negative)

    def train(self, job: Job, dataset: Dataset) -> Trained:
        trained = super().train(job, dataset)
        model, rows = machine(trained.pipeline), trained.pipeline.rows(dataset.parts["train"])
        dataset.notes += [
            f"model.{n} has no effect on this kernel." for n in model.unused_options()
        ]
        if model.probability:
            group = dataset.parts["train"].group
            calibrate(model, rows, partial(refit, job, model), job.seed, group)
            super().finish(trained.pipeline, dataset)
        findings: dict[str, object] = {"support_vectors": len(model.support)}
        if model.landmarks is not None:
            findings |= model.kernel.settings() | {"landmarks": len(model.landmark_rows)}
            findings["mercer"] = asdict(check_mercer(model.kernel, rows.x.to(model.bias.device)))
        trained.findings |= findings
        return trained

    def finish(self, pipeline: Pipeline, dataset: Dataset) -> Pipeline:
        """Probabilities cost five more fits, so only `train` makes them."""
        return pipeline

    def has_probabilities(self, pipeline: Pipeline) -> bool:
        return machine(pipeline).probability

    def tensor_outputs(self, pipeline: Pipeline) -> TensorOutputs:
        if (landmarks := machine(pipeline).landmarks) is not None:
            landmarks.keep(dense(landmarks()))
        return super().tensor_outputs(pipeline)

    def predicted(self, pipeline: Pipeline, x: Matrix) -> Predicted:
        margins = pipeline.apply("scores", x)  # once: kernel values are the main cost
        predicted = decide(margins, pipeline.threshold, pipeline.encoder.positive)
        found = {"predicted": predicted, "margins": margins}
        if self.has_probabilities(pipeline):
            found["probabilities"] = pipeline.probabilities(x)
        return found


def machine(pipeline: Pipeline) -> SVM:
    assert isinstance(pipeline.model, SVM)
    return pipeline.model


def refit(job: Job, like: SVM, rows: Rows, **changes: float) -> SVM:
    """Another fit with the kernel that `like` settled on, out of sight of the run's logs."""
    options = job.options | like.kernel.settings() | changes
    if "sigma" in like.kernel.uses:
        options["gamma"] = None
    quiet = job.quiet(options=options, optimizer=replace(job.optimizer, early_stopping=None))
    model = quiet.new_model(like.n_features, like.n_classes)
    quiet.fit(model, rows)
    assert isinstance(model, SVM)
    return model


def _kernel(job: Job) -> Kernel:
    """The job's kernel. Building a model also checks its options before any data is read."""
    model = job.new_model(1, 2)
    assert isinstance(model, SVM)
    return model.kernel
