"""Tables of any size, with curves, steps and interactions, as real ones have."""

import numpy as np
import pandas as pd


def long_table(rows: int, columns: int, has_classes: bool = True) -> pd.DataFrame:
    """Numbers, some of them skewed, rounded or of no use, and a noisy target `y`."""
    random = np.random.default_rng(0)
    z = random.normal(size=(rows, columns)) + 0.5 * random.normal(size=(rows, 1))
    a, b, c, d, e, f, g, h = z[:, :8].T
    signal = np.sin(2 * a) + b * np.tanh(c) + (d > 0.5) * (e < 0) + np.abs(f - g) - h / 2 - 1.3
    z[:, 1::4], z[:, 2::4] = np.exp(z[:, 1::4]), (4 * z[:, 2::4]).round()
    y = signal + random.logistic(size=rows) / 2
    table = pd.DataFrame(z.round(4)).add_prefix("x")
    return table.assign(y=np.where(y > 0, "yes", "no") if has_classes else y.round(4))
