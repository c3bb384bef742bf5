"""The table of methods: what each one consists of, and in which module each part lies.

A new method is a file in models/, a folder in methods/, and an entry here. Modules are given by
name and imported on first use, so that help needs no torch and prediction no Lightning.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Method:
    """Each mapping goes from a name to the module of thetalab that registers or defines it."""

    #: Values of `model=`.
    models: dict[str, str] = field(default_factory=dict)
    #: Values of `optimizer=`.
    solvers: dict[str, str] = field(default_factory=dict)
    #: Kinds of problem, which a model names in its `tasks`.
    tasks: dict[str, str] = field(default_factory=dict)
    #: scikit-learn estimators, each of which `thetalab` exports.
    estimators: dict[str, str] = field(default_factory=dict)
    #: Sections of report.html, under the name of the task, model or kind of column that gets them.
    reports: dict[str, str] = field(default_factory=dict)
    #: Subclasses of `Tuning`: what `diagnose` and `select` try.
    remedies: dict[str, str] = field(default_factory=dict)
    #: Subclasses of `Source`: rows that are neither plain tables nor images.
    sources: dict[str, str] = field(default_factory=dict)
    #: Kinds of `Column`, by the name that a run stores.
    columns: dict[str, str] = field(default_factory=dict)


#: What serves any model.
SHARED = Method(
    solvers={
        "full_batch": "optim.full_batch",
        "mini_batch": "optim.mini_batch",
        "sgd": "optim.sgd",
        "adam": "optim.mini_batch",
        "muon": "optim.muon",
        "lbfgs": "optim.full_batch",
        "cg": "optim.full_batch",
        "newton": "optim.full_batch",
        "proximal": "optim.proximal",
    },
    tasks={"regression": "tasks.regression", "classification": "tasks.classification"},
    reports={"regression": "report.regression", "classification": "report.classification"},
    columns={
        "number": "data.columns.numbers",
        "boolean": "data.columns.numbers",
        "category": "data.columns.categories",
        "date": "data.columns.dates",
        "duration": "data.columns.dates",
        "time": "data.columns.dates",
        "tags": "data.columns.tags",
        "text": "data.columns.text",
        "substrings": "data.columns.text",
        "derived": "data.columns.numbers",
        "image": "data.columns.matrices",
        "pretrained": "data.embedding",
        "sparse": "data.columns.matrices",
    },
)

METHODS = {
    "linear": Method(
        models={"linear": "models.linear"},
        solvers={"normal_equation": "methods.linear.solver"},
        estimators={"LinearRegression": "methods.linear.estimator"},
        remedies={"LinearTuning": "methods.linear.remedies"},
    ),
    "logistic": Method(
        models={"logistic": "models.logistic"},
        solvers={"stacked_lbfgs": "methods.logistic.stack"},
        estimators={"LogisticRegression": "methods.logistic.estimator"},
        remedies={"LogisticTuning": "methods.logistic.remedies"},
    ),
    "mlp": Method(
        models={"mlp": "models.mlp"},
        solvers=dict.fromkeys(["averaged_adam", "averaged_muon"], "methods.mlp.solver"),
        estimators={
            "MLPClassifier": "methods.mlp.estimator",
            "MLPRegressor": "methods.mlp.estimator",
        },
        reports={"mlp": "methods.mlp.report"},
        remedies={"NetworkTuning": "methods.mlp.report"},
    ),
    "cnn": Method(
        models={"cnn": "models.cnn"},
        estimators={"CNNClassifier": "methods.cnn.estimator"},
        reports={"cnn": "methods.cnn.report"},
        remedies={"CNNTuning": "methods.cnn.report"},
    ),
    "svm": Method(
        models={"svm": "models.svm"},
        solvers={"dual_newton": "methods.svm.solver", "primal_newton": "methods.svm.solver"},
        tasks={"svm": "methods.svm.task"},
        estimators={"SVM": "methods.svm.estimator"},
        reports={"svm": "methods.svm.report"},
        remedies={"SVMTuning": "methods.svm.report"},
    ),
    "trees": Method(
        models={"trees": "models.trees"},
        solvers={"boosting": "methods.trees.solver"},
        remedies={"TreesTuning": "methods.trees.remedies"},
    ),
    "auto": Method(
        models={"auto": "methods.auto.model"},
        estimators={
            "AutoClassifier": "methods.auto.estimator",
            "AutoRegressor": "methods.auto.estimator",
        },
        reports={"auto": "methods.auto.report"},
    ),
    "kmeans": Method(
        models={"kmeans": "models.kmeans"},
        solvers={"lloyd": "methods.kmeans.solver"},
        tasks={"clustering": "methods.kmeans.task"},
        estimators={"KMeans": "methods.kmeans.estimator"},
        reports={"clustering": "methods.kmeans.report"},
    ),
    "palette": Method(
        models={"palette": "models.kmeans"},
        tasks={"palette": "methods.palette.task"},
        reports={"palette": "methods.palette.report"},
    ),
    "pca": Method(
        models={"pca": "models.pca"},
        solvers={"eigen": "methods.pca.solver"},
        tasks={"projection": "methods.pca.task"},
        estimators={"PCA": "methods.pca.estimator"},
        reports={"projection": "methods.pca.report"},
    ),
    "anomaly": Method(
        models={"anomaly": "models.anomaly"},
        solvers={"moments": "methods.anomaly.solver"},
        tasks={"anomaly": "methods.anomaly.task"},
        estimators={"GaussianAnomalyDetector": "methods.anomaly.estimator"},
        reports={"anomaly": "methods.anomaly.report"},
    ),
    "collaborative": Method(
        models={"collaborative": "models.collaborative", "ranking": "models.ranking"},
        solvers={"als": "methods.collaborative.solver"},
        tasks={"ratings": "methods.collaborative.task"},
        estimators={"CollaborativeFilter": "methods.collaborative.estimator"},
        reports={"ratings": "methods.collaborative.report"},
        remedies=dict.fromkeys(["RatingsTuning", "LogTuning"], "methods.collaborative.tuning"),
        sources={"RatingSets": "methods.collaborative.source"},
    ),
    # The applications.
    "spam": Method(
        reports={"message": "apps.spam.report"},
        remedies={"Normalisation": "apps.spam.report"},
        sources={"MailSource": "apps.spam.source"},
        columns={"message": "apps.spam.column"},
    ),
    "ocr": Method(
        models={"ocr": "apps.ocr.model"},
        tasks={"ocr": "apps.ocr.task"},
        reports={"ocr": "apps.ocr.report"},
    ),
}


def modules_of(part: str) -> dict[str, str]:
    """One column of the table: every name under a field of `Method`, with its module in full."""
    entries = (getattr(method, part).items() for method in (SHARED, *METHODS.values()))
    return {name: f"thetalab.{module}" for entry in entries for name, module in entry}
