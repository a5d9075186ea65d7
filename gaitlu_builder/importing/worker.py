"""What an import's worker process runs."""

import multiprocessing
import os
import signal
import threading

import cv2

from gaitlu.importing.finding import Found
from gaitlu.importing.reading import Batch, SequenceReader

_reader: SequenceReader


def start(reader: SequenceReader) -> None:
    global _reader
    _reader = reader
    cv2.setNumThreads(1)  # there is a process for each core already
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def read(sequences: list[Found]) -> Batch:
    return _reader.read(sequences)


def _exit_with_parent() -> None:
    """A pool's workers would otherwise wait for ever once the parent is killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
