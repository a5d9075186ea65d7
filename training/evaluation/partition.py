"""Who trains and who is tested: OpenGait's partition file, with two more keys for splits of one's own."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from gaitlu.pipeline.errors import SettingsError

_FIELDS = {
    "TRAIN_SET": "train",
    "TEST_SET": "test",
    "PROBE_SET": "probe_sequences",
    "GALLERY": "gallery",
    "PROBES": "probes",
}


@dataclass(frozen=True)
class Partition:
    """Each entry is a label, a range (`025-050`) or a glob (`nm-*`). None leaves the choice to the protocol."""

    train: tuple[str, ...] | None = None  # subjects
    test: tuple[str, ...] | None = None
    probe_sequences: tuple[str, ...] | None = None  # subject-condition-view, as Gait3D lists them
    gallery: tuple[str, ...] | None = None  # conditions
    probes: tuple[str, ...] | None = None  # conditions, each scored separately

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        try:
            text = Path(path).read_text(encoding="utf-8-sig")
            # An object becomes a tuple of its pairs, since a dict would hide a repeated key.
            content = json.loads(text, parse_int=str, parse_float=str, object_pairs_hook=tuple)
        except (OSError, ValueError, RecursionError) as error:
            raise SettingsError(f"Cannot read the partition {path} as UTF-8 JSON: {error}") from None
        if not isinstance(content, tuple) or not content:
            raise SettingsError(
                f'The partition {path} must be an object like {{"TRAIN_SET": [...], "TEST_SET": [...]}}'
            )
        values = {}
        for key, entries in content:
            if (name := _FIELDS.get(key.strip().upper())) is None:
                raise SettingsError(f"The partition {path} has an unknown key {key!r}. Known: {', '.join(_FIELDS)}")
            if name in values:
                raise SettingsError(f"The partition {path} has {key} twice. Join the two lists.")
            values[name] = _entries(entries, f"{key} in {path}")
        return cls(**values)

    def as_json(self) -> dict[str, list[str]]:
        return {key: list(getattr(self, name)) for key, name in _FIELDS.items() if getattr(self, name) is not None}


def _entries(value: Any, where: str) -> tuple[str, ...] | None:
    if value is None:
        return None
    entries = value if isinstance(value, list) else [value]
    if not all(isinstance(entry, str) for entry in entries):
        raise SettingsError(f"{where} must be a list of labels")
    return tuple(entry for entry in entries if entry.strip())
