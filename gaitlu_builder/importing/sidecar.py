"""`sequences.json`, which an export writes beside the subjects: what the index knows and folder names cannot say."""

from pydantic import BaseModel, Field, TypeAdapter

SIDECAR_NAME = "sequences.json"


class Details(BaseModel, frozen=True):
    """The columns of one sequence that survive an export and an import. Their ranges are the index's."""

    id: str | None = None  # in the exported dataset. An import gives a new one, but honours an opt-out of this one.
    walker: str | None = Field(default=None, pattern=r"^[0-9A-Za-z_-]{1,64}$")
    fps: int | None = Field(default=None, gt=0, lt=2**15)
    height_px: int | None = Field(default=None, ge=0, lt=2**15)
    quality: float | None = Field(default=None, ge=0, le=1)


SIDECAR = TypeAdapter(dict[str, Details])  # by `subject/condition/view`, as the folders are named
