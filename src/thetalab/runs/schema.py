"""What model.json and result.json hold. Both are checked against this when a run is opened.

Any change to these records, or to the encoder's, needs a step in migrations.py.
"""

from typing import Any, Literal, NotRequired, TypedDict

from thetalab.features import FeatureOptions
from thetalab.tasks.calibration import Calibration
from thetalab.tasks.intervals import HeldOutErrors
from thetalab.tasks.verdict import Verdict

FORMAT = 3
#: JSON has no NaN or infinity, so such a figure is null.
Figure = float | None
ByPart = dict[str, dict[str, Figure]]


class ModelFile(TypedDict):
    format: int
    #: Registered names, never import paths.
    task: str
    model: str
    n_features: int
    n_classes: int | None
    #: The model's keyword arguments, which its constructor checks.
    options: dict[str, Any]
    features: FeatureOptions
    threshold: float | None
    target_transform: Literal["log"] | None
    log_limits: list[float]
    held_out_errors: HeldOutErrors | None
    calibration: Calibration | None
    #: The record that the task's `restore_encoder` reads: for a table, an Encoder.
    encoder: dict[str, Any]


class RowCounts(TypedDict):
    train: int
    val: int
    test: int


class Experience(TypedDict):
    updates: int
    m: float
    costs: float
    steepness: float


class Refit(TypedDict):
    #: How many the saved model learned from.
    rows: int
    #: How the fit that `metrics` is about ended, under result.json's own keys.
    scored_fit: dict[str, Any]


class ResultFile(TypedDict):
    """An optimizer or a task may add entries of its own."""

    format: int
    status: str
    message: str
    objective: Figure
    iterations: int
    model: str
    optimizer: str
    device: str
    rows: RowCounts
    metrics: ByPart
    versions: dict[str, str]
    positive: NotRequired[str | int | float | bool | None]
    default_metric: NotRequired[str | None]
    # An online run has `experience`, and any other has the rest.
    experience: NotRequired[Experience]
    optimality: NotRequired[Figure]
    fit_seconds: NotRequired[float]
    baselines: NotRequired[dict[str, ByPart]]
    verdict: NotRequired[Verdict | None]
    other_splits: NotRequired[ByPart]
    refit: NotRequired[Refit]
    notes: NotRequired[list[str]]
    data_sha256: NotRequired[str]
