"""Rendered walkers: a 3-D body of varied build, gait and clothing. Needs no weights and no torch."""

from gaitlu.training.walkers.body import Walker, random_walker
from gaitlu.training.walkers.camera import Camera
from gaitlu.training.walkers.silhouettes import render_silhouettes
from gaitlu.training.walkers.video import Crossing, write_video, write_walkers_video

__all__ = ["Camera", "Crossing", "Walker", "random_walker", "render_silhouettes", "write_video", "write_walkers_video"]
