"""Helpers that several test modules share."""

import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from gaitlu.cli import main
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.index import index_table, write_index
from gaitlu.pipeline.format.manifest import Manifest
from gaitlu.pipeline.format.sequence import GaitSequence, SequenceInfo
from gaitlu.pipeline.format.shard import SHARD_BYTES, ShardWriter
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.stages.flow import compute_flow

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="real data in ../shared is absent")


def invoke(*arguments, **options):
    """Run a command in this process. The result has exit_code, stdout and stderr."""
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False, **options)


def command_line(*arguments):
    return [sys.executable, "-P", "-m", "gaitlu", *map(str, arguments)]


def run(*arguments, env=None, timeout=300, **options):
    """Run a command in a process of its own."""
    environment = os.environ | (env or {})
    return subprocess.run(
        command_line(*arguments), capture_output=True, text=True, env=environment, timeout=timeout, **options
    )


def stick_walker(frames, girth=6, stride=12, period=20, phase=0.0):
    """Binary silhouettes [frames, 64, 64] of a figure who swings two legs."""
    silhouettes = np.zeros((frames, 64, 64), np.uint8)
    for t, frame in enumerate(silhouettes):
        swing = round(stride * np.sin(2 * np.pi * t / period + phase))
        cv2.circle(frame, (32, 5), 5, 255, -1)
        cv2.rectangle(frame, (32 - girth, 11), (32 + girth, 34), 255, -1)
        cv2.line(frame, (32, 34), (32 + swing, 63), 255, 5)
        cv2.line(frame, (32, 34), (32 - swing, 63), 255, 5)
    return silhouettes


def make_sequence(silhouettes, flow=True, skeletons=None, **info):
    return GaitSequence(silhouettes, skeletons, compute_flow(silhouettes) if flow else None, SequenceInfo(**info))


def write_dataset(folder, sequences, shard_bytes=SHARD_BYTES, **manifest):
    store = Store(folder)
    writer = ShardWriter(store, shard_bytes)
    flow_source = None
    for sequence in sequences:
        writer.add(sequence.pack())
        flow_source = None if sequence.flow is None else "mask"
    write_index(store, index_table(writer.finish()))
    Manifest(**{"kind": "imported", "flow_source": flow_source} | manifest).write(store)
    return Dataset(folder)
