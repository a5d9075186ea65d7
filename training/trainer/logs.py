"""A run's log: JSON Lines, TensorBoard events and a progress bar."""

import json
import math
import sys
import time
from collections import defaultdict
from pathlib import Path

from tqdm import tqdm

from gaitlu.pipeline.format.store import atomic_file

LOG_NAME = "log.jsonl"
RECIPE_NAME = "recipe.json"
_PLAIN_LINE_EVERY_S = 15


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


class RunLog:
    """A line holds the means over the steps since the line before it."""

    def __init__(self, run: Path, start: int, stop: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        _drop_lines_after(run / LOG_NAME, start)
        self._file = (run / LOG_NAME).open("a", encoding="utf-8")
        self._events = SummaryWriter(str(run / "tensorboard"), purge_step=start + 1)
        self._bar = tqdm(initial=start, total=stop, unit="step", disable=None, dynamic_ncols=True)
        self._stop = stop
        self._waiting: dict[str, list[float]] = defaultdict(list)
        self._written_step = start
        self._written_s = time.monotonic()
        self._shown_s = -math.inf

    def add(self, values: dict[str, float]) -> None:
        self._bar.update()
        for name, value in values.items():
            self._waiting[name].append(value)

    def write(self, step: int, scores: dict[str, float] | None = None) -> None:
        if not self._waiting:
            return
        now = time.monotonic()
        line = {name: sum(values) / len(values) for name, values in self._waiting.items()}
        line["steps_per_s"] = (step - self._written_step) / max(now - self._written_s, 1e-9)
        line |= {f"eval/{name}": score for name, score in (scores or {}).items() if math.isfinite(score)}
        self._waiting.clear()
        self._written_step, self._written_s = step, now
        print(json.dumps({"step": step} | line), file=self._file, flush=True)
        for name, value in line.items():
            self._events.add_scalar(name, value, step)
        self._bar.set_postfix_str(f"loss {line['loss']:.3f}", refresh=False)
        if scores:
            say(f"step {step}: " + ", ".join(f"{name} {score:.1f}" for name, score in scores.items()))
        if self._bar.disable and (now - self._shown_s >= _PLAIN_LINE_EVERY_S or step == self._stop):
            self._shown_s = now
            say(f"step {step}/{self._stop}: loss {line['loss']:.3f}, {line['steps_per_s']:.2f} steps/s")

    def close(self) -> None:
        self._bar.close()
        self._events.close()
        self._file.close()


def _drop_lines_after(path: Path, step: int) -> None:
    """A killed run has logged steps that its checkpoint lacks, and perhaps half a line."""
    if path.exists():
        lines = path.read_bytes().splitlines(keepends=True)
        with atomic_file(path) as file:
            file.writelines(line for line in lines if line.endswith(b"\n") and _step_of(line) <= step)


def _step_of(line: bytes) -> float:
    """Infinite for a damaged line, which is thus dropped. The checkpoint, not the log, is what a run resumes from."""
    try:
        values = {name: float(value) for name, value in json.loads(line).items()}
        return values["step"]
    except (ValueError, KeyError, TypeError, AttributeError):
        return math.inf
