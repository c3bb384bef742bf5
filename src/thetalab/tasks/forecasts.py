"""The naive forecasts that a model has to beat: the last value, and last season's.

Both know only the rows before those that they forecast. Where several rows share a time, its value
is their mean.
"""

import numpy as np

from thetalab.data import Part
from thetalab.data.columns.dates import CYCLE_DAYS

#: For a time that is a plain number, the lengths of a season that are tried, in its steps.
_USUAL_STEPS = (4, 7, 12, 24, 52, 168, 365)
_MOST_SHARES = 2**24  # times × classes


def naive_forecasts(
    known: list[Part], part: Part, n_classes: int, are_dates: bool
) -> dict[str, np.ndarray]:
    """By name, a number or a class for each row of `part`. Nothing where the rows have no times."""
    if any(rows.time is None for rows in (*known, part)):
        return {}
    times, moment = np.unique(np.concatenate([rows.time for rows in known]), return_inverse=True)
    y, later = np.concatenate([rows.y for rows in known]), np.asarray(part.time)
    weight = np.concatenate([np.ones(len(p.rows)) if p.weight is None else p.weight for p in known])
    if np.isnan(later).any() or later.min() < times[-1] or len(times) * n_classes > _MOST_SHARES:
        return {}
    sums = np.zeros((len(times), n_classes or 1))
    np.add.at(sums, (moment, y if n_classes else 0 * moment), weight if n_classes else weight * y)
    means = sums / np.bincount(moment, weight)[:, None]

    values = means.argmax(1) if n_classes else means[:, 0]
    forecasts = {"last_value": np.full(len(later), values[-1])}
    if (season := _season(times, means, are_dates)) is not None:
        forecasts["seasonal"] = values[_last_season(times, later, season)]
    return forecasts


def _season(times: np.ndarray, means: np.ndarray, are_dates: bool) -> float | None:
    """Of the lengths that fit, the one that best forecasts the last stretch from the rest."""
    if len(times) < 4:
        return None
    step, span = float(np.median(np.diff(times))), times[-1] - times[0]
    lengths = CYCLE_DAYS.values() if are_dates else (count * step for count in _USUAL_STEPS)
    if not (fitting := [length for length in lengths if 1.5 * step < length <= span + step]):
        return None
    # A length that the rest cannot show is judged on the times from one season after the first.
    cut = int(
        np.clip(times.searchsorted(times[0] + max(fitting)), len(times) * 3 // 4, len(times) - 1)
    )

    def error(length: float) -> float:
        forecast = means[_last_season(times[:cut], times[cut:], length)]
        return float(np.square(forecast - means[cut:]).mean())

    return min(fitting, key=error)


def _last_season(times: np.ndarray, later: np.ndarray, length: float) -> np.ndarray:
    """For each later time, the known one that is nearest to whole seasons before it."""
    end = times[-1] + np.median(np.diff(times)) / 2
    earlier = later - length * np.ceil((later - end) / length).clip(min=1)
    return np.searchsorted((times[1:] + times[:-1]) / 2, earlier)
