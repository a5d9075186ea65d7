"""Every setting that changes what a build stores."""

from typing import Literal

from gaitlu.pipeline.settings import Settings
from gaitlu.pipeline.stages.background import BackgroundSettings
from gaitlu.pipeline.stages.box_rules import FilterSettings
from gaitlu.pipeline.stages.detect import DetectSettings
from gaitlu.pipeline.stages.flow import FlowSettings
from gaitlu.pipeline.stages.mask_rules import MaskSettings
from gaitlu.pipeline.stages.segment import SegmentSettings
from gaitlu.pipeline.stages.sequence_rules import SequenceSettings
from gaitlu.pipeline.stages.track import TrackSettings
from gaitlu.pipeline.video.decode import VideoSettings

# Raise this with any change that makes the same video and settings give other sequences. A dataset records it, and a
# build refuses to add to one made under other rules.
RULES_VERSION = 3


class ViewSettings(Settings):
    model: str | None = None  # a classifier's file; by default the one trained on rendered walkers


class BuildSettings(Settings):
    preset: Literal["street", "static-camera"] = "street"
    video: VideoSettings = VideoSettings()
    detect: DetectSettings = DetectSettings()  # street only
    background: BackgroundSettings = BackgroundSettings()  # static-camera only
    track: TrackSettings = TrackSettings()
    filter: FilterSettings = FilterSettings()
    segment: SegmentSettings = SegmentSettings()  # street only
    mask: MaskSettings = MaskSettings()
    sequence: SequenceSettings = SequenceSettings()
    view: ViewSettings = ViewSettings()
    flow: FlowSettings = FlowSettings()


PRESETS = {
    "street": BuildSettings(),
    "static-camera": BuildSettings(preset="static-camera", filter=FilterSettings(min_height_px=48)),
}
