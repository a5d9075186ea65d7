"""What the training loop runs. A `Recipe` (settings) prepares a `Job`: a `Task` (model and loss) and its batches."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from gaitlu.pipeline.errors import SettingsError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.settings import Settings
from gaitlu.training.provenance import DataRecord, Provenance
from gaitlu.training.trainer.optimiser import OptimiserSettings
from gaitlu.training.trainer.processes import World

Batch = dict[str, Tensor]


class LoopSettings(Settings):
    steps: int = Field(default=1000, ge=0, le=10**9)  # also the length of the learning-rate schedule
    seed: int = Field(default=0, ge=0, lt=2**63)
    # auto: bf16 where the hardware has it, else fp16 on a GPU and fp32 on a CPU.
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    compile: bool | Literal["auto"] = "auto"  # auto: on a GPU
    # Share the backbone's batch statistics between GPUs. It costs a collective per layer, and rules out compiling.
    sync_batch_norm: bool = False
    loader_workers: Annotated[int, Field(le=256)] | Literal["auto"] = (
        "auto"  # auto: up to 8 beside a GPU, none on a CPU
    )
    log_every_steps: int = Field(default=10, ge=1)
    save_every_s: float = Field(default=300, ge=0)
    keep_every_steps: int = Field(default=0, ge=0)  # also keep numbered checkpoints; 0 keeps the latest alone
    max_bad_steps: int = Field(default=20, ge=1)  # in a row, with a loss or gradient that is not finite
    allow_changed_data: bool = False  # resume although sequences were added or forgotten


class Task(nn.Module):
    """A model with its loss. `forward(batch)` returns scalars to log, of which "loss" is minimised.

    It may draw from torch's default generators: the loop seeds them from the step, so a resumed run repeats itself.
    """

    may_leave_parameters_unused = False  # several processes then look for those in every step

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Optimiser groups. One with an "lr" starts from that rate in place of the recipe's."""
        return [{"params": [parameter for parameter in self.parameters() if parameter.requires_grad]}]

    def begin(self, init: Path | None) -> Provenance | None:
        """Called for a new run, not a resumed one, with the checkpoint given as `--init`. Returns its provenance."""
        if init is not None:
            raise SettingsError("This recipe does not take --init")
        return None

    def use_channels_last(self) -> None:
        """Convolutions are faster in this memory format."""
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.Conv3d):
                layout = torch.channels_last if isinstance(module, nn.Conv2d) else torch.channels_last_3d
                module.to(memory_format=layout)

    def memory_savings(self) -> list[tuple[str, Callable[[], None]]]:
        """Ways to use less memory with the same result, cheapest first: what each does, and a function to start it."""
        return []

    def compile_hot_path(self) -> None:
        """Apply `torch.compile` where it pays."""


@dataclass
class Job:
    """A recipe applied to its data: all that the loop needs for one run."""

    task: Task
    # This process's share of a step's batch, on the CPU. It depends on the step alone, and can be pickled.
    batches: Callable[[int], Batch]
    facts: dict[str, Any] = field(default_factory=dict)  # plain values about the data, kept in checkpoints
    notes: list[str] = field(default_factory=list)  # told to the user before the first step
    evaluate: Callable[[torch.device], dict[str, float]] | None = None
    evaluate_every_steps: int = 0  # it also runs after the last step
    evaluated_subjects: tuple[str, ...] = ()  # their labels, to warn if the weights have been trained on them
    finish: Callable[[Path], None] | None = None  # rank 0 calls it with the run's folder, after the last save
    records: tuple[DataRecord, ...] | None = None  # of what it trains on; None: the whole of every dataset given
    split: str = ""  # how that was chosen, in words


class Recipe(Settings):
    """Everything that decides a run. Subclasses add their sections."""

    needs_data: ClassVar[bool] = True  # whether `gaitlu train` opens ./dataset when given no --data

    name: str
    about: str = ""
    loop: LoopSettings = LoopSettings()
    optimiser: OptimiserSettings = OptimiserSettings()

    def prepare(self, datasets: list[Dataset], world: World) -> Job:
        """Build the task, on the CPU, and its batches. torch's generator is seeded before the call."""
        raise NotImplementedError

    def prepare_again(self, datasets: list[Dataset], world: World, facts: dict[str, Any]) -> Job:
        """`prepare` for a resumed run, given the `facts` of the job that was saved."""
        return self.prepare(datasets, world)

    def portable(self) -> dict[str, Any]:
        """The settings as a run stores them. Runs are passed around, so a subclass leaves out what is private."""
        return self.model_dump(mode="json")
