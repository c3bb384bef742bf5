"""Seeded problems whose fault is known by construction.

Each family draws rows from a known function, and pairs them with a model that is too simple for
it, too flexible for so few rows, both, or right. The rule was developed on DEVELOPMENT alone.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from thetalab.data import DataOptions
from thetalab.diagnostics.changes import changed
from thetalab.tasks import Job

TEST_ROWS = 3000


@dataclass
class Problem:
    name: str
    verdict: str
    model: str
    #: Training and validation rows, and features.
    m: int
    n: int
    signal: object
    #: The standard deviation of a number's noise. None draws classes, with the signal as log odds.
    noise: float | None
    changes: dict = field(default_factory=dict)

    def write(self, folder, seed):
        """Write train.csv and test.csv, and return the job."""
        random = np.random.default_rng(seed)
        x = random.uniform(-1.7, 1.7, (self.m + TEST_ROWS, self.n))
        signal = self.signal(x, random.choice([-1, 1], self.n) * random.uniform(0.6, 1.4, self.n))
        if self.noise is not None:
            y = signal + self.noise * random.normal(size=len(x))
        elif signal.ndim == 2:
            y = (signal + random.gumbel(size=signal.shape)).argmax(1)
        else:
            y = (signal + random.logistic(size=len(x)) > 0).astype(int)
        frame = pd.DataFrame(x).add_prefix("x").assign(y=y)
        frame[: self.m].to_csv(folder / "train.csv", index=False)
        frame[self.m :].to_csv(folder / "test.csv", index=False)
        data = DataOptions(path=folder / "train.csv", test_path=folder / "test.csv", target="y")
        return changed(Job("", data=data, device="cpu"), {"model": self.model} | self.changes)


def plane(scale, used=None):
    return lambda x, w: scale * x[:, :used] @ w[:used] / np.linalg.norm(w[:used])


def ring(x, w):
    return 5 * (x[:, 0] ** 2 + x[:, 1] ** 2 - 1.8)


def three_planes(x, w):
    return 2.5 * x[:, :3] * w[:3]


BIAS, VARIANCE, BOTH, GOOD = "high_bias", "high_variance", "both", "good_fit"
GAUSSIAN = {"model.kernel": "gaussian"}

DEVELOPMENT = [
    Problem("parabola", BIAS, "linear", 200, 1, lambda x, w: x[:, 0] ** 2, 0.3),
    Problem("product", BIAS, "linear", 300, 4, lambda x, w: x[:, 0] * x[:, 1] + x[:, 2], 0.5),
    Problem("heavy ridge", BIAS, "linear", 200, 5, plane(2), 0.5, {"model.l2": 2000}),
    Problem("ring", BIAS, "logistic", 300, 2, ring, None),
    Problem("wide plane", VARIANCE, "linear", 60, 35, plane(2, 4), 1.0),
    Problem("degree 12", VARIANCE, "linear", 24, 1, plane(1), 0.5, {"features.degree": 12}),
    Problem("wide classes", VARIANCE, "logistic", 100, 50, plane(3, 3), None, {"model.l2": 0.01}),
    Problem("wide parabola", BOTH, "linear", 100, 30, lambda x, w: 3 * x[:, 0] ** 2, 0.3),
    Problem("clean plane", GOOD, "linear", 300, 4, plane(2), 0.2),
    Problem("noisy plane", GOOD, "linear", 400, 4, plane(1), 2.0),
    Problem("clean classes", GOOD, "logistic", 400, 3, plane(8), None),
    Problem("noisy classes", GOOD, "logistic", 500, 4, plane(1), None),
]

FRESH = [
    Problem("wave", BIAS, "linear", 250, 2, lambda x, w: np.sin(3 * x[:, 0]) + x[:, 1] / 2, 0.3),
    Problem("crease", BIAS, "linear", 400, 3, lambda x, w: 2 * np.abs(x @ w), 1.0),
    Problem(
        "cubic at degree 2",
        BIAS,
        "linear",
        200,
        1,
        lambda x, w: x[:, 0] ** 3 - 2 * x[:, 0],
        0.4,
        {"features.degree": 2},
    ),
    Problem("exclusive or", BIAS, "logistic", 300, 3, lambda x, w: 6 * x[:, 0] * x[:, 1], None),
    Problem("stripes", BIAS, "svm", 300, 2, lambda x, w: 6 * np.cos(2.5 * x[:, 0] + x[:, 1]), None),
    Problem("wide kernel", BIAS, "svm", 250, 2, ring, None, GAUSSIAN | {"model.sigma": 30}),
    Problem(
        "surface at degree 7", VARIANCE, "linear", 70, 2, plane(2), 0.7, {"features.degree": 7}
    ),
    Problem("dense wide plane", VARIANCE, "linear", 80, 50, plane(2), 1.5),
    Problem(
        "narrow kernel",
        VARIANCE,
        "svm",
        160,
        3,
        plane(3),
        None,
        GAUSSIAN | {"model.sigma": 0.1, "model.C": 100},
    ),
    Problem(
        "cubic boundary",
        VARIANCE,
        "logistic",
        120,
        5,
        plane(2),
        None,
        {"features.degree": 3, "model.l2": 0.01},
    ),
    Problem(
        "three wide classes", VARIANCE, "logistic", 120, 40, three_planes, None, {"model.l2": 0.03}
    ),
    Problem("wide product", BOTH, "linear", 120, 40, lambda x, w: 3 * x[:, 0] * x[:, 1], 0.5),
    Problem("wide ring", BOTH, "logistic", 200, 30, ring, None, {"model.l2": 0.1}),
    Problem(
        "noisy parabola at degree 2",
        GOOD,
        "linear",
        400,
        2,
        lambda x, w: x[:, 0] ** 2,
        2.0,
        {"features.degree": 2},
    ),
    Problem("mostly noise", GOOD, "linear", 600, 8, plane(1), 4.0),
    Problem(
        "three noisy classes", GOOD, "logistic", 600, 3, lambda x, w: three_planes(x, w) / 3, None
    ),
    Problem(
        "noisy ring, Gaussian kernel",
        GOOD,
        "svm",
        400,
        2,
        lambda x, w: ring(x, w) / 4,
        None,
        GAUSSIAN,
    ),
    Problem("noisy margin", GOOD, "svm", 400, 3, plane(1.5), None),
    Problem(
        "tiny network",
        BIAS,
        "mlp",
        600,
        2,
        lambda x, w: 2 * x[:, 0] * x[:, 1],
        0.3,
        {"model.hidden_layer_sizes": [1], "optimizer.max_iter": 30},
    ),
    Problem(
        "stiff logistic",
        BIAS,
        "logistic",
        300,
        3,
        lambda x, w: 6 * x[:, 0] - 4,
        None,
        {"model.l2": 5000},
    ),
]
