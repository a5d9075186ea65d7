"""The axes of a pickled sequence."""

import numpy as np
import pytest

from gaitlu.importing.modalities import as_frames
from support import stick_walker


@pytest.mark.parametrize("frames", [44, 64, 70])
@pytest.mark.parametrize("columns", [slice(None), slice(10, 54)])
def test_frames_on_the_last_axis_are_refused_and_on_the_first_are_not(frames, columns):
    silhouettes = stick_walker(frames)[..., columns]
    for usual in (silhouettes, 255 - silhouettes):
        assert as_frames(usual) is usual
        with pytest.raises(ValueError, match=r"is \[height, width, frames\]"):
            as_frames(np.moveaxis(usual, 0, 2))
