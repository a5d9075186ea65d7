"""Keep left and right consistent over a sequence. A pose model decides them anew in each frame, and often errs."""

import math

import numpy as np

_PAIRS = (np.arange(1, 11), np.arange(11, 17))  # face and arms, then legs; in COCO's order left comes before right
_STRIDE_S = 1.1
_MEMORY_S = 0.1  # over which a joint's speed is judged
_HYPOTHESES = 8


def steady_sides(skeletons: np.ndarray, fps: float) -> np.ndarray:
    """[T, 17, (x, y, visibility)] with left and right exchanged wherever that makes the limbs swing smoothly."""
    steady = skeletons.copy()
    for joints in _PAIRS:
        left, right = joints[::2], joints[1::2]
        apart = skeletons[:, left, :2] - skeletons[:, right, :2]
        swapped = np.flatnonzero(_swaps(apart.reshape(len(apart), -1), fps))[:, None]
        steady[swapped, left], steady[swapped, right] = skeletons[swapped, right], skeletons[swapped, left]
    return steady


def _swaps(apart: np.ndarray, fps: float) -> np.ndarray:
    """The frames in which left minus right [T, N] has the wrong sign, by a beam search.

    Nearness to the last frame is not enough: legs that pass each other would bounce back. So each hypothesis follows
    the limbs as pendulums, which carry on through the crossing.
    """
    gain = 1 - math.exp(-2 / (_MEMORY_S * fps))
    speed_gain, pull = gain**2 / (2 - gain), min((2 * math.pi / (_STRIDE_S * fps)) ** 2, 0.5)
    place, speed, costs = apart[:1], np.zeros_like(apart[:1]), np.zeros(1)
    choices = []
    for seen in apart[1:]:
        speed = speed - pull * place
        place = place + speed
        misses = np.concatenate([seen - place, -seen - place])
        totals = np.tile(costs, 2) + np.linalg.norm(misses, axis=1)
        best = np.argsort(totals, kind="stable")[:_HYPOTHESES]
        is_swapped, parents = np.divmod(best, len(costs))
        place, speed = place[parents] + gain * misses[best], speed[parents] + speed_gain * misses[best]
        costs = totals[best]
        choices.append((is_swapped, parents))
    swaps, row = np.zeros(len(apart), bool), 0
    for t in range(len(apart) - 1, 0, -1):
        swaps[t], row = (values[row] for values in choices[t - 1])
    return ~swaps if swaps.mean() > 0.5 else swaps  # the model is right more often than not
