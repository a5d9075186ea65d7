"""However a segmenter wrote its masks, an import gives the clean result or names the cause."""

import io
import pickle

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gaitlu.importing.masks import infer_coding
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.stages.normalise import normalise
from support import invoke, stick_walker

WALK = stick_walker(7)
BODY = np.pad(WALK.repeat(2, 1).repeat(2, 2), ((0, 0), (21, 12), (30, 9))) > 0
CLEAN = BODY * np.uint8(255)
EXPECTED = np.array([normalise(mask)[0] for mask in CLEAN])
PARTS = (BODY * (1 + np.arange(BODY.shape[1])[:, None] // 16)).astype(np.uint8)
NOISE = np.random.default_rng(0).integers(0, 256, BODY.shape, np.uint8)


def encoded(suffix, *options):
    return lambda image: (suffix, cv2.imencode(suffix, image, options)[1].tobytes())


def paletted(*colours):
    def save(indices):
        image, file = Image.fromarray(indices), io.BytesIO()
        image.putpalette(np.ravel(colours).tolist())
        image.save(file, "png")
        return ".png", file.getvalue()

    return save


def coloured(background, body):
    return np.where(BODY[..., None], np.uint8(body), np.uint8(background))


PNG = encoded(".png")
RAINBOW = np.random.default_rng(1).integers(0, 256, (12, 3))
IMAGES = {
    "PaddleSeg's palette": (BODY.view(np.uint8), paletted((128, 0, 0), (0, 128, 0))),
    "Pascal VOC's palette": (BODY.view(np.uint8), paletted((0, 0, 0), (128, 0, 0))),
    "a palette of parts": (PARTS, paletted(*RAINBOW)),
    "colours of equal grey": (coloured((0, 0, 196), (0, 100, 0)), PNG),
    "black on white": (~CLEAN, PNG),
    "one bit, black on white": (~CLEAN, encoded(".png", cv2.IMWRITE_PNG_BILEVEL, 1)),
    "0 and 1": (BODY.view(np.uint8), PNG),
    "0 and 1 in 16 bits": (BODY.astype(np.uint16), PNG),
    "video levels": (coloured([16], [235]), PNG),
    "part labels": (PARTS, PNG),
    "spread part labels": (PARTS * np.uint8(25), PNG),
    "black on transparent": (coloured((0, 0, 0, 0), (0, 0, 0, 255)), PNG),
    "a cut-out": (np.stack([NOISE, NOISE.T.reshape(NOISE.shape), ~NOISE, CLEAN], axis=3), PNG),
    "a hazy matte": (np.maximum(CLEAN, NOISE // 32), PNG),
    "fractions": (BODY.astype(np.float32), encoded(".tiff")),
    "JPEG saved again as PNG": (np.array([cv2.imdecode(cv2.imencode(".jpg", m)[1], -1) for m in CLEAN]), PNG),
    "JPEG": (CLEAN, encoded(".jpg", cv2.IMWRITE_JPEG_QUALITY, 85)),
    "JPEG, black on white": (~CLEAN, encoded(".jpg", cv2.IMWRITE_JPEG_QUALITY, 85)),
}


def run_import(tmp_path, masks, save=None):
    folder = tmp_path / "download/ann/nm/090"
    folder.mkdir(parents=True)
    if save is None:
        (folder / "090.pkl").write_bytes(pickle.dumps(masks))
    else:
        for number, (suffix, content) in enumerate(map(save, masks)):
            (folder / f"{number}{suffix}").write_bytes(content)
    return invoke("import", "png" if save else "opengait", tmp_path / "download", "-o", tmp_path / "out")


@pytest.mark.parametrize("kind", IMAGES)
def test_images_of_any_coding_give_the_clean_silhouettes(tmp_path, kind):
    result = run_import(tmp_path, *IMAGES[kind])
    assert result.exit_code == 0, result.output
    np.testing.assert_array_equal(Dataset(tmp_path / "out").silhouettes(0), EXPECTED)


SMALL_PARTS = (WALK > 0) * (1 + np.arange(64)[:, None] // 6)
PICKLES = {
    "0 and 1": (WALK // 255, WALK),
    "0.0 and 1.0": (WALK / 255, WALK),
    "1 and 0": (1 - WALK // 255, WALK),
    "part labels": (SMALL_PARTS.astype(np.uint8), WALK),
    "wide part labels": (SMALL_PARTS[..., 10:54], WALK),
    "three channels": (np.stack([WALK] * 3, axis=1), WALK),
    "grey edges": (EXPECTED, EXPECTED),
    "grey edges as fractions": (EXPECTED / np.float32(255), EXPECTED),
    "grey edges on white": (~EXPECTED, EXPECTED),
    "large part labels": (PARTS, EXPECTED),
}


@pytest.mark.parametrize("kind", PICKLES)
def test_pickles_of_any_coding_give_the_clean_silhouettes(tmp_path, kind):
    masks, expected = PICKLES[kind]
    assert run_import(tmp_path, masks).exit_code == 0
    np.testing.assert_array_equal(Dataset(tmp_path / "out").silhouettes(0), expected)


def test_a_blank_frame_is_blank_in_any_coding_and_the_coding_is_named(tmp_path):
    masks = ~CLEAN
    masks[2], masks[3] = 255, 0
    result = run_import(tmp_path, masks, PNG)
    assert "1 sequence had a dark body on a light background" in result.stderr
    np.testing.assert_array_equal(Dataset(tmp_path / "out").silhouettes(0), np.delete(EXPECTED, [2, 3], axis=0))


@pytest.mark.parametrize("save", [PNG, None])
@pytest.mark.parametrize(
    ("masks", "cause"),
    [
        (np.array([cv2.resize(frame[:9, :9], (90, 120)) for frame in NOISE]), "not masks"),
        (np.minimum(CLEAN, NOISE | 32), "not masks"),
        (np.concatenate([BODY * np.uint8(1), BODY * np.uint8(2)], axis=2), "several separate people"),
        (np.maximum(BODY, np.roll(BODY, 22, axis=2) * np.uint8(2)), "several separate people"),
        (np.maximum(CLEAN, np.roll(BODY, 9, axis=2) * np.uint8(127)), "shadow"),
        (np.pad(CLEAN, ((0, 0), (4, 4), (4, 4)), constant_values=255), "a border or bars"),
        (np.pad(CLEAN, ((0, 0), (9, 9), (0, 0)), constant_values=255), "a border or bars"),
        (np.pad(~CLEAN, ((0, 0), (0, 0), (20, 20))), "a border or bars"),
        (np.full_like(CLEAN, 255), "every frame is blank"),
    ],
)
def test_what_is_not_one_persons_mask_is_refused(tmp_path, masks, cause, save):
    result = run_import(tmp_path, masks, save)
    assert (result.exit_code, cause in result.stderr) == (1, True), result.output


def test_logits_are_refused(tmp_path):
    assert "run from -6 to 6" in run_import(tmp_path, np.where(BODY, 6.0, -6.0)).stderr


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(*[st.integers(0, 255)] * 3), min_size=2, max_size=2, unique=True))
def test_any_two_colours_are_background_and_body(colours):
    frames = coloured(*colours)[:2]
    np.testing.assert_array_equal(infer_coding(list(frames)).decode(frames[1]), CLEAN[1])
