"""A walker's build, gait and clothes, and the solid shape that they give at each moment.

Lengths are fractions of the walker's height and angles are radians. The body's axes are forward, left and up.
"""

from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

Surface = Literal["skin", "top", "bottom", "shoes", "bag"]
ArmPose = Literal["swinging", "pocket", "phone"]
Load = Literal["none", "backpack", "shoulder bag", "handbag"]

_FORWARD, _LEFT, _UP = np.eye(3)
_SIDES = (1, -1)  # left, right
_ARM_ODDS: dict[ArmPose, int] = {"swinging": 6, "pocket": 1, "phone": 1}
_LOAD_ODDS: dict[Load, int] = {"none": 7, "backpack": 1, "shoulder bag": 1, "handbag": 1}
_Choice = TypeVar("_Choice")


@dataclass(frozen=True)
class Walker:
    height_m: float = 1.72
    leg: float = 0.48  # hip to ankle
    shoulders: float = 0.1  # spine to shoulder joint
    hips: float = 0.095  # half the width
    chest: float = 0.065  # half the depth
    belly: float = 0.06  # half the depth
    limbs: float = 1.0  # thickness, relative to the average
    head: float = 0.066  # half the height

    cycle_s: float = 1.08  # two steps
    stride: float = 0.36  # the hip's swing to either side
    knee: float = 1.05  # the knee's bend at mid-swing
    arm_swing: tuple[float, float] = (0.3, 0.3)
    elbow: float = 0.25
    arms_out: float = 0.1
    lean: float = 0.04
    stoop: float = 0.015  # how far the head is ahead of the shoulders
    track: float = 0.035  # sideways from the line of travel to each foot
    toes_out: float = 0.12
    sway: float = 0.01

    arms: tuple[ArmPose, ArmPose] = ("swinging", "swinging")
    jacket: float = 0.004  # thickness
    trousers: float = 0.004  # slack
    hem: float = 0.0  # how far a coat or skirt hangs: 0 is the hip, 1 the knee
    hair: float = 0.0  # how far it hangs below the head's centre
    load: Load = "none"
    load_size: float = 1.0

    @property
    def speed_m_s(self) -> float:
        """The speed at which the feet do not slide."""
        return float(4.4 * self.leg * self.height_m * np.sin(self.stride) / self.cycle_s)


def _pick(odds: dict[_Choice, int], rng: np.random.Generator) -> _Choice:
    tickets = [choice for choice, count in odds.items() for _ in range(count)]
    return tickets[rng.integers(len(tickets))]


def random_walker(rng: np.random.Generator, plain: bool = False) -> Walker:
    """Somebody from a street. A `plain` walker swings both arms and carries nothing."""
    between = rng.uniform
    weight = rng.beta(2, 4)
    swing = between(0.08, 0.5)
    return Walker(
        height_m=between(1.52, 1.92),
        leg=between(0.42, 0.5),
        shoulders=between(0.08, 0.108) + 0.012 * weight,
        hips=between(0.078, 0.098) + 0.03 * weight,
        chest=between(0.052, 0.068) + 0.03 * weight,
        belly=between(0.046, 0.06) + 0.05 * weight,
        limbs=between(0.82, 1.05) + 0.4 * weight,
        head=between(0.06, 0.078),
        cycle_s=between(0.92, 1.3),
        stride=between(0.26, 0.44),
        knee=between(0.85, 1.25),
        arm_swing=(swing * between(0.7, 1.3), swing * between(0.7, 1.3)),
        elbow=between(0.1, 0.5),
        arms_out=between(0.04, 0.2),
        lean=between(-0.04, 0.12),
        stoop=between(0, 0.035),
        track=between(0.018, 0.055),
        toes_out=between(0, 0.3),
        sway=between(0.003, 0.018),
        arms=("swinging", "swinging") if plain else (_pick(_ARM_ODDS, rng), _pick(_ARM_ODDS, rng)),
        jacket=0.022 * rng.beta(1, 2),
        trousers=0.014 * rng.beta(1, 1.5),
        hem=between(0.2, 1.2) if rng.random() < 0.2 else 0.0,
        hair=between(0.03, 0.13) if rng.random() < 0.3 else 0.0,
        load="none" if plain else _pick(_LOAD_ODDS, rng),
        load_size=between(0.7, 1.25),
    )


@dataclass(frozen=True)
class Shape:
    """A body as convex parts, each the hull of three ellipsoids that lie along the body's axes."""

    centres: np.ndarray  # [T, part, 3 ellipsoids, 3] in metres, from the ground under the pelvis
    radii: np.ndarray  # [part, 3 ellipsoids, 3] in metres
    surfaces: list[Surface]


_Ellipsoid = tuple[np.ndarray, float | tuple[float, float, float]]  # centres [T, 3], and one radius or three
_Part = tuple[Surface, list[_Ellipsoid]]


def pose(walker: Walker, cycles: np.ndarray) -> Shape:
    """The shape at each of `cycles` [T], the gait cycles since the left heel struck."""
    legs = [_leg_joints(walker, cycles + (side < 0) / 2, side) for side in _SIDES]
    parts = [part for leg in legs for part in _leg_parts(walker, *leg)]
    if walker.hem:
        hems = [(hip + walker.hem * (knee - hip), (0.05, 0.06, 0.012)) for hip, knee, *_ in legs]
        belt = (_spine(walker, cycles, 0.15), (walker.belly + 0.008, walker.hips + 0.008, 0.04))
        parts.append(("top", [belt, *hems]))
    parts += _trunk_parts(walker, cycles)
    parts += _arm_parts(walker, cycles, 0) + _arm_parts(walker, cycles, 1)

    centres = np.empty((len(cycles), len(parts), 3, 3))
    radii = np.empty((len(parts), 3, 3))
    for number, (_, ellipsoids) in enumerate(parts):
        for corner in range(3):
            centres[:, number, corner], radii[number, corner] = ellipsoids[corner % len(ellipsoids)]
    centres[..., 2] -= (centres[..., 2] - radii[..., 2]).min(axis=(1, 2), keepdims=True)  # stand on the lower foot
    return Shape(centres * walker.height_m, radii * walker.height_m, [surface for surface, _ in parts])


def _bump(cycles: np.ndarray, at: float, width: float) -> np.ndarray:
    """A periodic bell curve of height one."""
    return np.asarray(np.exp(-0.5 * (((cycles - at + 0.5) % 1 - 0.5) / width) ** 2))


def _hanging(forward: np.ndarray, left: float = 0.0) -> np.ndarray:
    """The direction [T, 3] of a limb that has swung from hanging straight down."""
    return np.sin(forward)[:, None] * _FORWARD - np.cos(forward)[:, None] * _UP + left * _LEFT


def _leg_joints(walker: Walker, cycles: np.ndarray, side: int) -> tuple[np.ndarray, ...]:
    """Hip, knee, ankle, heel and toe. The curves follow the usual shape of clinical gait charts."""
    thigh = 0.08 + walker.stride * np.cos(2 * np.pi * (cycles - 0.01)) + 0.16 * _bump(cycles, 0.8, 0.1)
    shin = thigh - 0.05 - 0.22 * _bump(cycles, 0.14, 0.08) - walker.knee * _bump(cycles, 0.72, 0.11)
    foot = 0.35 * _bump(cycles, 0.98, 0.06) - 1.1 * _bump(cycles, 0.67, 0.1)
    socket = 0.52 * walker.hips
    inward = side * (walker.track - socket) / walker.leg
    twist = 0.008 * np.cos(2 * np.pi * cycles)[:, None] * _FORWARD
    hip = side * (socket + walker.sway * np.sin(2 * np.pi * cycles))[:, None] * _LEFT + twist
    knee = hip + walker.leg / 2 * _hanging(thigh, inward)
    ankle = knee + walker.leg / 2 * _hanging(shin, inward)
    sole, along = ankle + 0.022 * _hanging(foot), _hanging(foot + np.pi / 2, side * walker.toes_out)
    return hip, knee, ankle, sole - 0.015 * along, sole + 0.095 * along


def _leg_parts(walker: Walker, *joints: np.ndarray) -> list[_Part]:
    hip, knee, ankle, heel, toe = joints
    thigh, joint, calf, cuff = np.array([0.049, 0.031, 0.032, 0.019]) * walker.limbs + walker.trousers
    return [
        ("top" if walker.hem > 0.7 else "bottom", [(hip, thigh), (knee, joint)]),
        ("bottom", [(knee, joint), (0.65 * knee + 0.35 * ankle, calf), (ankle, cuff + walker.trousers / 2)]),
        ("shoes", [(ankle, 0.021), (heel, 0.021), (toe, (0.02, 0.025, 0.016))]),
    ]


def _spine(walker: Walker, cycles: np.ndarray, fraction: float) -> np.ndarray:
    """A point [T, 3] between the pelvis (0) and the shoulders (1)."""
    length = 0.95 - walker.leg - 2.35 * walker.head
    sway = walker.sway * np.sin(2 * np.pi * cycles)[:, None] * _LEFT
    return np.asarray(sway + fraction * length * (_UP + walker.lean * _FORWARD))


def _trunk_parts(walker: Walker, cycles: np.ndarray) -> list[_Part]:
    pelvis, waist, ribs, collar = (_spine(walker, cycles, fraction) for fraction in (0.04, 0.35, 0.72, 1))
    extra, size = walker.jacket, walker.load_size
    seat: _Ellipsoid = (pelvis - 0.008 * _FORWARD, (0.6 * walker.hips + 0.008, walker.hips, 0.06))
    belly: _Ellipsoid = (waist + 0.008 * _FORWARD, (walker.belly + extra, 0.86 * walker.hips + extra, 0.08))
    chest: _Ellipsoid = (ribs, (walker.chest + extra, 0.92 * walker.shoulders + extra, 0.085))
    yoke: _Ellipsoid = (collar - 0.012 * _UP, (0.04 + extra, walker.shoulders + 0.015, 0.032))
    nape: _Ellipsoid = (collar + 0.015 * _UP, 0.03 + extra / 2)
    head = collar + 1.35 * walker.head * _UP + walker.stoop * _FORWARD
    skull: _Ellipsoid = (head + 0.15 * walker.head * _UP, (0.9 * walker.head, 0.75 * walker.head, 0.85 * walker.head))
    chin: _Ellipsoid = (head + walker.head * (0.35 * _FORWARD - 0.55 * _UP), 0.45 * walker.head)
    parts: list[_Part] = [
        ("bottom", [seat, belly]),
        ("top", [belly, chest]),
        ("top", [chest, yoke, nape]),
        ("skin", [nape, (head, 0.03)]),
        ("skin", [skull, chin]),
    ]
    if walker.hair:
        parts.append(("shoes", [skull, (head - walker.hair * _UP - 0.035 * _FORWARD, (0.03, 0.05, 0.03))]))
    if walker.load == "backpack":
        behind, bulk = (walker.chest + 0.035 * size) * _FORWARD, (0.055 * size, 0.08 * size, 0.06)
        parts.append(("bag", [(ribs - behind, bulk), (waist - behind, bulk)]))
    if walker.load == "shoulder bag":
        parts.append(_bag(pelvis + (walker.hips + 0.025) * _LEFT + 0.04 * _UP, size))
    return parts


def _arm_parts(walker: Walker, cycles: np.ndarray, number: int) -> list[_Part]:
    side, holds = _SIDES[number], walker.arms[number]
    carries = walker.load == "handbag" and number == 1
    beat = -side * np.cos(2 * np.pi * cycles)  # against the leg of the same side
    swing = beat * walker.arm_swing[number] * (1 if holds == "swinging" and not carries else 0.2)
    upper, bend, inward = {
        "swinging": (swing - 0.06, walker.elbow + 0.5 * np.maximum(swing, 0), 0.0),
        "pocket": (swing - 0.3, 0.9, 0.45),
        "phone": (swing + 0.05, 1.8, 0.55),
    }[holds]
    shoulder = _spine(walker, cycles, 0.92) + side * walker.shoulders * _LEFT + 0.01 * beat[:, None] * _FORWARD
    elbow = shoulder + 0.17 * _hanging(upper, side * (walker.arms_out + 2 * walker.jacket))
    forearm = _hanging(upper + bend, side * (walker.arms_out / 2 - inward))
    wrist, fingers = elbow + 0.14 * forearm, elbow + 0.2 * forearm
    top, middle, cuff = np.array([0.029, 0.023, 0.016]) * walker.limbs + 0.6 * walker.jacket
    parts: list[_Part] = [
        ("top", [(shoulder, top), (elbow, middle)]),
        ("top", [(elbow, middle), (wrist, cuff)]),
        ("skin", [(wrist, 0.016), (fingers, 0.018)]),
    ]
    return [*parts, _bag(fingers - 0.07 * walker.load_size * _UP, walker.load_size)] if carries else parts


def _bag(centre: np.ndarray, size: float) -> _Part:
    """A flat bag that hangs beside the body."""
    return "bag", [(centre + end * 0.045 * size * _FORWARD, (0.04 * size, 0.03 * size, 0.07 * size)) for end in _SIDES]
