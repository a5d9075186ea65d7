"""Finding a user's model or loss from its name: `FILE.py:NAME` or `package.module:NAME`.

Only names that the user gave in this very command or call come here. A name read from a checkpoint never does.
"""

import functools
import hashlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from gaitlu.pipeline.errors import SettingsError

Code = str | Callable[..., Any]  # a name, or the class or function itself

_given: dict[str, Callable[..., Any]] = {}  # by name, since a class made in a function or a notebook has no file


def name_of(code: Code) -> str:
    """Settings hold plain values, so a class or function goes into them by name."""
    if isinstance(code, str):
        return code
    if isinstance(code, nn.Module) or not hasattr(code, "__qualname__"):
        raise SettingsError(f"Give a class or function, not an instance of {type(code).__name__}")
    name = f"{code.__module__}:{code.__qualname__}"
    _given[name] = code
    return name


def resolve(name: str) -> Callable[..., Any]:
    if name in _given:
        return _given[name]
    place, _, attribute = name.rpartition(":")
    if not place or not attribute.replace(".", "").isidentifier():
        raise SettingsError(f"Name your code as FILE.py:NAME or package.module:NAME, not {name!r}")
    module = _import_file(Path(place).expanduser()) if place.endswith(".py") else _import_module(place)
    try:
        found = functools.reduce(getattr, attribute.split("."), module)
    except AttributeError:
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise SettingsError(f"{place} defines no {attribute}. It has: {', '.join(own) or 'nothing'}") from None
    if not callable(found) or isinstance(found, nn.Module):
        raise SettingsError(f"{name} must be a class or a function, not an instance of {type(found).__name__}")
    return found


def check_arguments(name: str, section: str, *arguments: Any, **options: Any) -> None:
    """Tell a misspelt or missing option from a fault inside the user's code, which keeps its traceback."""
    try:
        inspect.signature(resolve(name)).bind(*arguments, **options)
    except TypeError as error:
        raise SettingsError(f"Cannot call {name}: {error}. Its options are set as {section}.options.NAME.") from None


def construct(
    name: str, section: str, options: Mapping[str, Any], offered: Mapping[str, Any] | None = None
) -> nn.Module:
    """Call the class or factory with its `options`, and with those `offered` values that it has arguments for."""
    factory = resolve(name)
    wanted = inspect.signature(factory).parameters
    arguments = {key: value for key, value in (offered or {}).items() if key in wanted} | dict(options)
    check_arguments(name, section, **arguments)
    module = factory(**arguments)
    if not isinstance(module, nn.Module):
        raise SettingsError(f"{name} must make a torch.nn.Module, and it made a {type(module).__name__}")
    return module


def _import_module(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise SettingsError(f"{name} is neither a .py file nor the name of a module")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise SettingsError(f"Cannot import {name}: {error}. For a file, write FILE.py:NAME.") from None


def _import_file(path: Path) -> ModuleType:
    """Runs once for each content, so a model and a loss from one file share its classes, and an edit takes effect."""
    if not path.is_file():
        raise SettingsError(f"There is no file {path}")
    path = path.resolve()
    content = path.read_bytes()
    name = f"gaitlu_user_{hashlib.sha256(bytes(path) + content).hexdigest()[:12]}"
    if name not in sys.modules:
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # it may import its neighbours, as a script can
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            exec(compile(content, path, "exec"), vars(module))  # the loader's cache would miss a same-second edit
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
