"""What `--audit` shows: where each stored silhouette came from, and samples of what each rule dropped.

None of it goes into a dataset.
"""

import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from gaitlu.pipeline.format.store import atomic_file
from gaitlu.pipeline.stages.normalise import SIZE_PX
from gaitlu.pipeline.video.frame import Frame

SAMPLES_PER_S = 6  # of each person, among which a sheet's are drawn
_SHEET_ROWS, _SHEET_COLUMNS = 4, 8
_THUMBNAIL_PX = 96
_BOX_SHARE = 0.8  # of a thumbnail's side


def take_thumbnails(frame: Frame) -> None:
    """A square around each person, with their box drawn in. Most rules decide when the picture is long gone."""
    for person in frame.people:
        centre, size = (person.box[:2] + person.box[2:]) / 2, person.box[2:] - person.box[:2]
        side = size.max() / _BOX_SHARE
        region = np.concatenate([centre - side / 2, centre + side / 2])
        person.thumbnail = frame.picture.rgb(region, _THUMBNAIL_PX, _THUMBNAIL_PX)
        corners = np.rint((person.box.reshape(2, 2) - region[:2]) * _THUMBNAIL_PX / side).astype(int).tolist()
        cv2.rectangle(person.thumbnail, corners[0], corners[1], (255, 200, 0))


@dataclass
class DroppedSamples:
    """A bounded sample for each rule. Content picks it, so the order in which spans finish changes nothing."""

    tiles: dict[str, dict[int, np.ndarray]] = field(default_factory=dict)  # RGB, by rule and then by checksum

    def add(self, rule: str, thumbnail: np.ndarray, silhouette: np.ndarray | None) -> None:
        tile = np.zeros((_THUMBNAIL_PX, _THUMBNAIL_PX + SIZE_PX, 3), np.uint8)
        tile[:, :_THUMBNAIL_PX] = thumbnail
        if silhouette is not None:
            top = (_THUMBNAIL_PX - SIZE_PX) // 2
            tile[top : top + SIZE_PX, _THUMBNAIL_PX:] = silhouette[..., None]
        self._keep(rule, {zlib.crc32(thumbnail.tobytes()): tile})

    def update(self, other: "DroppedSamples") -> None:
        for rule, tiles in other.tiles.items():
            self._keep(rule, tiles)

    def write(self, folder: Path) -> None:
        """One sheet for each rule, named after it."""
        for rule, by_checksum in self.tiles.items():
            tiles = list(by_checksum.values())
            tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % _SHEET_COLUMNS)
            rows = [np.hstack(tiles[start : start + _SHEET_COLUMNS]) for start in range(0, len(tiles), _SHEET_COLUMNS)]
            folder.mkdir(mode=0o700, exist_ok=True)
            with atomic_file(folder / f"{rule.replace(' ', '-')}.png") as file:
                file.write(cv2.imencode(".png", np.vstack(rows)[..., ::-1])[1].tobytes())

    def _keep(self, rule: str, tiles: dict[int, np.ndarray]) -> None:
        both = self.tiles.get(rule, {}) | tiles
        self.tiles[rule] = {checksum: both[checksum] for checksum in sorted(both)[: _SHEET_ROWS * _SHEET_COLUMNS]}


def audit_rows(frame_numbers: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """float32 [T, (frame number, left, top, width, height)], as the ledger keeps them."""
    return np.column_stack([frame_numbers, boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype("<f4")


def write_kept(
    table_path: Path,
    ids: Sequence[str],
    walkers: Sequence[str],
    rows: Sequence[bytes],
    silhouettes: Sequence[np.ndarray],
) -> None:
    """One video's sequences. The table has a row for each silhouette in the .npz beside it:

    frame, sequence, left, top, width, height, walker. Sequences and walkers are numbered from 1.
    """
    numbers = {walker: number for number, walker in enumerate(dict.fromkeys(walkers), 1)}
    tables = [
        np.insert(np.frombuffer(content, "<f4").reshape(-1, 5), [1, 5], [sequence, numbers[walker]], axis=1)
        for sequence, (content, walker) in enumerate(zip(rows, walkers), 1)
    ]
    with atomic_file(table_path) as file:
        np.savetxt(file, np.concatenate([np.empty((0, 7)), *tables]), "%d,%d,%.1f,%.1f,%.1f,%.1f,%d")
    stacked = np.concatenate([np.empty((0, SIZE_PX, SIZE_PX), np.uint8), *silhouettes])
    with (  # `np.savez_compressed`, at a level that is four times as fast
        atomic_file(table_path.with_suffix(".npz")) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, array in {"silhouettes": stacked, "ids": np.array(ids, str)}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array)
