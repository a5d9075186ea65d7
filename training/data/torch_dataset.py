"""A dataset as PyTorch's `DataLoader` takes it, for training loops other than ours."""

from typing import Any

import numpy as np
import torch

from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.index import text_column
from gaitlu.pipeline.format.sequence import NARROW_PX
from gaitlu.training.data.pictures import check_flow, picture_counts, read_pictures, stack_clips, unpack_clips
from gaitlu.training.data.selection import refuse_expired
from gaitlu.training.models.encoder import Pictures


class ClipDataset(torch.utils.data.Dataset):
    """Items are {"clip": float32 [T, 64, 44] in 0..1, "label": int, "id": str}.

    A clip is `frames` consecutive frames from a random place, or with None the whole sequence. A shorter sequence
    repeats its frames evenly. Pass an encoder's `pictures` to get what it reads, such as GOFI [T, 64, 64, 3].
    A label is the subject's place in `subjects`, or -1.
    """

    def __init__(self, dataset: Dataset, frames: int | None = 30, pictures: Pictures | None = None) -> None:
        if frames is not None and frames < 1:
            raise ValueError("A clip needs at least one frame")
        self.dataset, self.frames, self.pictures = dataset, frames, pictures or Pictures(width_px=NARROW_PX)
        refuse_expired(dataset)
        check_flow([dataset], self.pictures, None)
        self._lengths = picture_counts(dataset.frames, self.pictures)
        subjects = text_column(dataset.index, "subject")
        self.subjects = np.unique(subjects[subjects != ""])
        self._labels = np.where(subjects == "", -1, np.searchsorted(self.subjects, subjects))

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = range(len(self))[index]
        length = int(self._lengths[row])
        count = self.frames or length
        if count < length:
            frames = np.arange(count) + int(torch.randint(length - count + 1, ()))  # torch seeds each worker
        else:
            frames = np.arange(count) * length // count
        packed = stack_clips([read_pictures(self.dataset, row, frames, self.pictures)], self.pictures)
        return {
            "clip": unpack_clips(packed, self.pictures)[0],
            "label": int(self._labels[row]),
            "id": self.dataset.index["id"][row].as_py(),
        }
