"""How videos are read."""

from typing import Literal

from pydantic import Field

from gaitlu.pipeline.settings import Settings

MIN_FPS = 3  # people take two steps a second


class VideoSettings(Settings):
    target_fps: float = Field(default=30, ge=2 * MIN_FPS, le=240)  # faster video keeps every second, third, ... frame
    # The rate of inputs without timestamps: folders of frames, and raw streams such as .h264.
    fps: float | None = Field(default=None, ge=MIN_FPS, le=1000)
    # A pixel's width over its height, for files that state none or square ones. 2 for a recorder's 960x1080.
    pixel_aspect: float | None = Field(default=None, ge=0.2, le=5)
    deinterlace: Literal["auto", "always", "never"] = "auto"  # auto: frames that are flagged, or visibly combed
    # A frame repeats the one before if it differs by under this share of what its neighbours do. 0 keeps repeats.
    max_repeat_change: float = Field(default=0.15, ge=0, le=0.5)
    crop_bars: bool = True  # letterboxes and pillarboxes
    nobody_s: float = Field(default=0, ge=0)  # skip a video that shows nobody for this long from its start; 0: never
    span_s: float = Field(default=120, ge=2)  # the unit of work
