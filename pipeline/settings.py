"""Typed settings, and how `--config` and `--set` change them."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from gaitlu.pipeline.errors import SettingsError


class Settings(BaseModel):
    """Base of every settings section. Each section sits beside the code that it controls."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A validated copy. Keys are dotted (`detect.rate_hz`), or sections nest as mappings."""
        values = self.model_dump()
        for key, value in flatten(changes).items():
            *sections, name = key.split(".")
            target = values
            for section in sections:
                if target.get(section) is None:
                    target[section] = {}
                target = target[section]
                if not isinstance(target, dict):
                    raise SettingsError(f"{key}: {section} is a value, not a section")
            target[name] = value
        try:
            return self.model_validate(values)
        except ValidationError as error:
            raise SettingsError("\n".join(self._explain(problem) for problem in error.errors())) from None

    def configured(self, config: Path | None = None, assignments: Iterable[str] = ()) -> Self:
        """A copy changed by a TOML file, and then by `section.key=value` assignments."""
        changes: dict[str, Any] = {}
        if config is not None:
            try:
                changes = flatten(tomllib.loads(config.read_text(encoding="utf-8-sig")))
            except (OSError, ValueError) as error:
                raise SettingsError(f"Cannot read {config}: {error}") from None
        return self.changed(changes | dict(map(_parse_assignment, assignments)))

    def _explain(self, problem: Mapping[str, Any]) -> str:
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] != "extra_forbidden":
            return f"{key}: {problem['msg']} (got {problem['input']!r})" if key else problem["msg"]
        section: Any = self
        for name in problem["loc"][:-1]:
            section = getattr(section, name, None)
        known = ", ".join(getattr(type(section), "model_fields", ()))
        return f"Unknown setting {key}. Known there: {known}"


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} as {"a.b": 1}."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def without_folders(setting: Any) -> Any:
    """Settings as they may be passed around: a path says who made them and where."""
    if isinstance(setting, dict):
        return {key: without_folders(value) for key, value in setting.items()}
    if isinstance(setting, list):
        return [without_folders(value) for value in setting]
    return PureWindowsPath(setting).name if isinstance(setting, str) else setting  # it splits at either slash


def _parse_assignment(assignment: str) -> tuple[str, Any]:
    key, equals, text = assignment.partition("=")
    if not equals:
        raise SettingsError(f"--set takes section.key=value, not {assignment!r}")
    try:
        return key.strip(), tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), text.strip()  # a bare word: the shell has eaten any quotes
