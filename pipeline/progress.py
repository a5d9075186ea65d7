"""Progress on standard error: a bar on a terminal, and a plain line now and then in a log."""

import os
import sys
from typing import Any

from tqdm import tqdm

LOG_LINE_EVERY_S = 10.0
_COUNT = "{desc}: {n:,}{unit} in {elapsed}"
_SHARE = "{desc}: {n:,} of {total:,}{unit} ({percentage:.0f}%) in {elapsed}, {remaining} to go"


def on_terminal() -> bool:
    """tqdm draws nothing on a terminal that states no size, as some in containers do."""
    return sys.stderr.isatty() and os.get_terminal_size(sys.stderr.fileno()).lines > 0


def progress_bar(title: str, total: int | None, unit: str, shown: bool = True, delay_s: float = 1) -> "tqdm[Any]":
    """Work that ends within `delay_s` shows nothing."""
    options: dict[str, Any] = {"desc": title, "total": total, "unit": f" {unit}", "leave": False, "delay": delay_s}
    if not shown or on_terminal():
        return tqdm(disable=not shown, unit_scale=(total or 0) >= 10**6, **options)
    return _LogLines(bar_format=_SHARE if total else _COUNT, miniters=1, **options)


class _LogLines(tqdm):
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:  # tqdm passes "" to wipe the bar
            print(self, file=sys.stderr, flush=True)
            self.mininterval = self.maxinterval = LOG_LINE_EVERY_S
