"""Score segmenters on Penn-Fudan, whose pedestrians have labelled masks, and time them on one core.

    python benchmarks/stages/segmenters.py PennFudanPed [--segmenter NAME ...] [--models DIR] [--set KEY=VALUE ...]

Each person of 100 px or more in every second picture is cut out from their true box. The score is the IoU of the two
masks after size normalisation to 64x44. SAM's settings were chosen on the other pictures, which `--tuning` scores.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import av
import cv2
import numpy as np
import yaml

from gaitlu.pipeline.config import BuildSettings
from gaitlu.pipeline.models.segmenters import prepare_segmenter
from gaitlu.pipeline.stages.mask_rules import clean_mask
from gaitlu.pipeline.stages.normalise import crop_width, normalise
from gaitlu.pipeline.video.picture import Picture

MIN_HEIGHT_PX = 100
BLOB_IOU = 0.7


def pedestrians(folder: Path, first: int) -> Iterator[tuple[Picture, np.ndarray, np.ndarray]]:
    """Each one's picture, box and mask."""
    for file in sorted(folder.glob("PNGImages/*.png"))[first::2]:
        picture = Picture(av.VideoFrame.from_ndarray(cv2.imread(str(file)), format="bgr24"))
        labels = cv2.imread(str(folder / f"PedMasks/{file.stem}_mask.png"), cv2.IMREAD_GRAYSCALE)
        for label in np.unique(labels)[1:]:
            mask = (labels == label) * np.uint8(255)
            left, top, width, height = cv2.boundingRect(mask)
            if height >= MIN_HEIGHT_PX:
                yield picture, np.array([left, top, left + width, top + height], float), mask


def silhouette(mask: np.ndarray) -> np.ndarray:
    normalised = normalise(mask)
    return crop_width(normalised[1].move_image(mask), 44) > 127 if normalised else np.zeros((64, 44), bool)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--segmenter", nargs="+", default=["mediapipe-lite", "mediapipe-full", "sam2.1-tiny"])
    parser.add_argument("--models", type=Path)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    parser.add_argument("--tuning", action="store_true")
    arguments = parser.parse_args()
    changes = {key: yaml.safe_load(value) for key, _, value in (change.partition("=") for change in arguments.set)}
    people = list(pedestrians(arguments.folder, int(arguments.tuning)))
    if not people:
        parser.error(f"no pictures in {arguments.folder / 'PNGImages'}")
    cv2.setNumThreads(0)
    print(f"{len(people)} pedestrians\n\n| Segmenter | IoU | Under {BLOB_IOU} | CPU ms a person |\n|---|---|---|---|")
    for name in arguments.segmenter:
        settings = BuildSettings().changed(changes | {"segment.model": name})
        segmenter = prepare_segmenter(settings.segment, arguments.models, for_torch=False)[0].load("cpu")
        segmenter([people[0][:2]])  # compiles
        started_s = time.process_time()
        cutouts = [segmenter([(picture, box)])[0] for picture, box, _ in people]
        ms = 1000 * (time.process_time() - started_s) / len(people)
        pairs = [(silhouette(clean_mask(cut.mask)[0]), silhouette(mask)) for cut, (*_, mask) in zip(cutouts, people)]
        ious = np.array([(ours & theirs).sum() / (ours | theirs).sum() for ours, theirs in pairs])
        print(f"| `{name}` | {ious.mean():.3f} | {(ious < BLOB_IOU).mean():.0%} | {ms:.1f} |", flush=True)


if __name__ == "__main__":
    main()
