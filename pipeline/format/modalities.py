"""What a shard stores for each frame. Writing, reading and `gaitlu verify` all follow this one table."""

from dataclasses import dataclass

from gaitlu.pipeline.format.sequence import BITS_WIDTH, NARROW_PX
from gaitlu.pipeline.stages.normalise import SIZE_PX


@dataclass(frozen=True)
class Modality:
    name: str  # of its array in a shard
    field: str  # of `PackedSequence`
    dtype: str
    frame_shapes: tuple[tuple[int, ...], ...]  # the layouts that one frame may have; none has room for colour
    required: bool = False
    # Its frames are compressed one by one and so differ in length. A second array says where each begins.
    compressed: bool = False

    @property
    def offsets(self) -> str:
        return f"{self.name}_offsets"


SILHOUETTES = Modality(
    "silhouettes", "pixels", "u1", tuple((SIZE_PX, width) for width in (BITS_WIDTH, NARROW_PX, SIZE_PX)), required=True
)
SKELETONS = Modality("skeletons", "skeletons", "<f2", ((17, 3),))
FLOW = Modality("flow", "flow", "u1", ((),), compressed=True)
MODALITIES = (SILHOUETTES, SKELETONS, FLOW)
