"""Filling the page's templates. Every value is escaped, so labels and settings stay text."""

import json
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2

from gaitlu.pipeline.settings import flatten, without_folders

_SIGNATURE = b'<meta name="generator" content="gaitlu'


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"commas": "{:,}".format, "percent": percent}
    return environment.get_template(template).render(version=version("gaitlu"), **values)


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _SIGNATURE in file.read(1024)


def percent(share: float) -> str:
    """A share that is not exactly 0 or 1 is never shown as 0% or 100%."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{100 * share:.1f}".removesuffix(".0") + "%"


def compact(number: float, gap: str = "") -> str:
    """1234567 as 1.23M."""
    for size, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(number) >= 0.9995 * size:
            return f"{number / size:.3g}{gap}{suffix}"
    return f"{number:.3g}{gap}"


def settings_by_section(settings: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """Values as `--set` takes them, by their first section. Those in no section come first, under ""."""
    sections: dict[str, dict[str, str]] = {"": {}}
    for key, value in flatten(settings).items():
        section, dot, name = key.partition(".")
        shown = without_folders(value)
        text = shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)
        sections.setdefault(section if dot else "", {})[name or key] = text
    return {section: values for section, values in sections.items() if values}
