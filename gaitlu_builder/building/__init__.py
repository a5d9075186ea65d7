"""`gaitlu build`: videos to a dataset, on Ray, with a ledger that lets any build be resumed."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gaitlu.building.estimating import Estimate, estimate
    from gaitlu.building.job import BuildResult, build

__all__ = ["BuildResult", "Estimate", "build", "estimate"]

# Imported on first use: workers and the commands that only need the ledger should not pay for the driver.
_MODULES = {"BuildResult": "job", "build": "job", "Estimate": "estimating", "estimate": "estimating"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
