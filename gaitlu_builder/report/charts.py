"""The numbers behind the page's charts. They are drawn with HTML and SVG, so their text is legible at any width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gaitlu.report.page import compact

MAX_POINTS = 300


@dataclass(frozen=True)
class Bar:
    label: str
    count: int
    muted: bool = False


@dataclass(frozen=True)
class Histogram:
    title: str
    axis: str
    bars: list[Bar]
    note: str
    edge_labels: bool = False  # each label is its bar's lower edge, and not its name
    unit: str = "sequences"  # what the bars count


def binned(values: np.ndarray, width: float, bins: int, start: float = 0.0, open_ended: bool = True) -> list[Bar]:
    """Bins that include their lower edge. The last takes all that is above it."""
    # float32(0.9) is slightly under 0.9. Adding 1e-5 keeps such a value in the bin that starts at 0.9.
    numbers = np.floor((values - start) / width + 1e-5).clip(0, bins - 1).astype(np.int64)
    labels = [f"{start + number * width:g}" for number in range(bins)]
    labels[-1] += "+" * open_ended
    return [Bar(label, count) for label, count in zip(labels, np.bincount(numbers, minlength=bins).tolist())]


def round_step(at_least: float, steps: Sequence[float] = (1, 2, 5, 10)) -> float:
    """The smallest of `steps` times a power of ten that is at least `at_least`."""
    power = 10.0 ** math.floor(math.log10(at_least))
    return next(step * power for step in steps if step * power >= at_least * (1 - 1e-9))


@dataclass(frozen=True)
class Curve:
    """Places are percentages of the plot, from its top left corner."""

    title: str
    last: str
    line: str  # SVG points: the mean of each run of steps
    band: str  # and the outline of their range
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def curve(title: str, steps: np.ndarray, values: np.ndarray) -> Curve:
    """A curve through finite values, thinned to a size that does not grow with the run."""
    starts = np.arange(0, len(steps), math.ceil(len(steps) / MAX_POINTS))
    sizes = np.diff(starts, append=len(steps))
    x, y = np.add.reduceat(steps, starts) / sizes, np.add.reduceat(values, starts) / sizes
    low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)

    tick = round_step(max(float(high.max() - low.min()), 1e-3 * float(np.abs(values).max()), 1e-12) / 4)
    if low.min() == high.max():
        tick = round_step(abs(float(values[0])) / 2 or 1)
    first = math.floor(low.min() / tick)
    count = max(math.ceil(high.max() / tick) - first, 1)
    end = max(float(steps.max()), 1.0)

    def points(across: np.ndarray, up: np.ndarray) -> str:
        heights = (up / tick - first) / count
        return " ".join(f"{100 * a / end:.2f},{100 - 100 * h:.2f}" for a, h in zip(across, heights))

    return Curve(
        title,
        f"{values[-1]:.4g}",
        points(np.append(x, x[-1]), np.append(y, y[-1])),  # repeating the end makes a lone point show as a dot
        points(np.concatenate([x, x[::-1]]), np.concatenate([high, low[::-1]])),
        [(100 * step / end, compact(step)) for step in np.arange(0, end + 0.5, round_step(max(end / 5, 1))).tolist()],
        [(100 - 100 * number / count, f"{(first + number) * tick:.6g}") for number in range(count + 1)],
    )
