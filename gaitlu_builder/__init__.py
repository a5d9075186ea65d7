"""Build gait datasets from walking videos, then train and score models on them.

Each name is imported when it is first used, so `import gaitlu` loads neither torch nor Ray.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gaitlu.building.build import build
    from gaitlu.export import export_dataset
    from gaitlu.importing.importer import import_dataset
    from gaitlu.pipeline.errors import GaitluError
    from gaitlu.pipeline.format.dataset import Dataset
    from gaitlu.pipeline.format.sequence import GaitSequence
    from gaitlu.pipeline.stages.flow import gofi
    from gaitlu.training.data.torch_dataset import ClipDataset
    from gaitlu.training.embedding import embed
    from gaitlu.training.evaluation import Embeddings, Partition, evaluate, split
    from gaitlu.training.launch import train
    from gaitlu.training.trainer.checkpoint import load_encoder

_MODULES = {
    "ClipDataset": "training.data.torch_dataset",
    "Dataset": "pipeline.format.dataset",
    "Embeddings": "training.evaluation",
    "GaitSequence": "pipeline.format.sequence",
    "GaitluError": "pipeline.errors",
    "Partition": "training.evaluation",
    "build": "building.build",
    "embed": "training.embedding",
    "evaluate": "training.evaluation",
    "export_dataset": "export",
    "gofi": "pipeline.stages.flow",
    "import_dataset": "importing.importer",
    "load_encoder": "training.trainer.checkpoint",
    "split": "training.evaluation",
    "train": "training.launch",
}
__all__ = [
    "ClipDataset",
    "Dataset",
    "Embeddings",
    "GaitSequence",
    "GaitluError",
    "Partition",
    "build",
    "embed",
    "evaluate",
    "export_dataset",
    "gofi",
    "import_dataset",
    "load_encoder",
    "split",
    "train",
]

if not TYPE_CHECKING:  # a type checker that saw this would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
