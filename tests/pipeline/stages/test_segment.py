"""What MediaPipe is shown, and where its answer lands in the picture. A stand-in calls everything white a person."""

import numpy as np
import pytest

from footage import box, picture_of
from gaitlu.pipeline.stages.segment import Segmenter, SegmenterSpec


def white_is_person(crops):
    logits = [np.where(crop.draw()[None, ::2, ::2, 0] > 200, 30.0, -30.0) for crop in crops]
    return np.stack(logits), np.tile([64.0, 128, 0, 5], (len(crops), 17, 1)), np.ones((len(crops), 1))


def cut(painted, person, neighbours=()):
    """The bounds of the mask, in the picture."""
    image = np.zeros((480, 640, 3), np.uint8)
    for left, top, right, bottom in np.array(painted, int):
        image[top:bottom, left:right] = 255
    segmenter = Segmenter(SegmenterSpec((128, 256), joints=tuple(range(17))), white_is_person)
    (cutout,) = segmenter([(picture_of(image), person)], [np.reshape(neighbours, (-1, 4))])
    points = np.argwhere(cutout.mask)[:, ::-1] * (cutout.region[2:] - cutout.region[:2]) / cutout.mask.shape[::-1]
    return np.concatenate([points.min(axis=0), points.max(axis=0)]) + np.tile(cutout.region[:2], 2)


@pytest.mark.parametrize("person", [box(300), box(300, width=130), box(4, bottom=156), box(576, bottom=476)])
def test_the_mask_lies_where_the_person_is_in_mid_stride_and_near_the_edges(person):
    assert cut([person], person) == pytest.approx(person, abs=3)


def test_a_foot_may_reach_out_of_the_box_unless_a_neighbour_is_there_and_a_shoulder_never():
    person, foot, shoulder = box(300, width=40), box(340, height=20, width=20), box(280, 200, 30, 20)
    assert cut([person, foot, shoulder], person) == pytest.approx([297, 150, 360, 300], abs=3)
    assert cut([person, foot], person, [box(335)])[2] == pytest.approx(343, abs=3)
