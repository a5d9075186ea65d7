"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import sys
import time

from tqdm import tqdm

from gaitlu.pipeline.progress import on_terminal
from gaitlu.wording import format_duration, printable

_BAR_EVERY_S = 0.25
_LINE_EVERY_S = 30.0
_FIRST_LINE_S = 5.0


class Progress:
    def __init__(self, quiet: bool = False) -> None:
        self.notes: list[str] = []
        self._quiet = quiet
        self._bar: tqdm | None = None
        self._on_terminal = on_terminal()
        self._next_at = time.monotonic() + (0 if self._on_terminal else _FIRST_LINE_S)
        self._started_at: float | None = None

    def note(self, text: str) -> None:
        self.notes.append(text)
        self.say(text)

    def say(self, text: str) -> None:
        if not self._quiet:
            tqdm.write(printable(text), file=sys.stderr)

    def start_clock(self) -> None:
        """The rate counts from the first task, so that waiting for a cluster does not spoil the time left."""
        self._started_at = self._started_at or time.monotonic()

    def is_due(self) -> bool:
        return not self._quiet and time.monotonic() >= self._next_at

    def show(
        self, frames: int, total_frames: int, videos: int, total_videos: int, sequences: int, workers: int
    ) -> None:
        now = time.monotonic()
        self._next_at = now + (_BAR_EVERY_S if self._on_terminal else _LINE_EVERY_S)
        total_frames = max(total_frames, frames, 1)
        text = f"{videos:,}/{total_videos:,} videos, {sequences:,} sequences, "
        text += f"workers: {workers}" if workers else "waiting for workers"
        if frames and self._started_at and now > self._started_at:
            rate = frames / (now - self._started_at)
            text += f", {rate:,.0f} frames/s, {format_duration((total_frames - frames) / rate)} left"
        if not self._on_terminal:
            self.say(f"{frames / total_frames:4.0%} {text}")
            return
        if self._bar is None:
            layout = "{percentage:3.0f}%|{bar}| {desc}"
            self._bar = tqdm(total=1, bar_format=layout, leave=False, dynamic_ncols=True, file=sys.stderr)
        self._bar.n = frames / total_frames
        self._bar.set_description_str(text)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
