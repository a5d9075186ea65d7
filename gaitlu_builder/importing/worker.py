"""What an import's worker process runs."""

import os
import signal

import cv2

from gaitlu.importing.finding import Found
from gaitlu.importing.reading import ReadResult, SequenceReader
from gaitlu.pipeline.signals import on_parent_exit

_reader: SequenceReader


def start(reader: SequenceReader) -> None:
    global _reader
    _reader = reader
    cv2.setNumThreads(1)  # there is a process for each core already
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    on_parent_exit(lambda: os._exit(1))


def read(sequences: list[Found]) -> ReadResult:
    return _reader.read(sequences)
