"""Labels as folder names, and back. Any label becomes a single path component that is safe on every system."""

import re
from urllib.parse import unquote

NO_LABEL = "none"
PARTITION_NAME = "partition.json"
# Escaped: all but letters, digits and `_.-`; a leading dot (hidden file) or dash (option); a trailing dot (Windows).
_UNSAFE = re.compile(r"[^\w.-]|^[.-]|\.$")
# Also escaped: Windows' device names, and names that could clash with partition.json or the dataset card.
_RESERVED = re.compile(rf"(?i){NO_LABEL}|(con|prn|aux|nul|com\d|lpt\d)(\..*)?|__macosx|.*\.(json|md)")
_MARK = re.compile(r"@[0-9a-f]+$")


def folder_name(label: str | None, mark: str | None = None) -> str:
    """`mark`, in hexadecimal, tells apart folders that have the same label."""
    if not label:
        name = NO_LABEL
    elif _RESERVED.fullmatch(name := _UNSAFE.sub(lambda match: _escaped(match[0]), label)):
        name = _escaped(name[0]) + name[1:]
    return f"{name}@{folder_name(mark)}" if mark else name


def label_of(name: str) -> str | None:
    name = _MARK.sub("", name)
    return None if name == NO_LABEL else unquote(name)


def _escaped(character: str) -> str:
    return "".join(f"%{byte:02X}" for byte in character.encode())
