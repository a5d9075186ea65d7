"""One video in, sequences out: a module per stage, and the dataset format."""

import os

# These libraries report home or install packages unless told otherwise, and they
# read the switches on import. Every module of ours that imports one of them runs this first.
for _name, _value in {
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "YOLO_AUTOINSTALL": "0",
    "YOLO_OFFLINE": "1",
}.items():
    os.environ.setdefault(_name, _value)
