"""Labels as folder names, and back. Whatever a label holds, its name is one harmless step of a path."""

import re
from urllib.parse import unquote

NO_LABEL = "none"
PARTITION_NAME = "partition.json"
# Separators, what Windows and shells treat specially, and at either end what hides a file or reads as an option.
_UNSAFE = re.compile(r"[^\w.-]|^[.-]|\.$")
# Windows' devices, and the files that lie beside the subjects' folders.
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
