"""Threads that make a process's first inference together must not deadlock."""

import subprocess
import sys

# The barrier and the switch interval force the race: unguarded, it hangs every time.
PROGRAM = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from gaitlu.pipeline.models.network import CpuNetwork, Graph
import numpy as np, openvino, openvino.opset13 as ops

image = ops.parameter([1, 8, 8, 3], openvino.Type.f32)
network = CpuNetwork(Graph.of(openvino.Model([ops.relu(image)], [image]), False, [0] * 3, [1] * 3))
together = threading.Barrier(8)

def draw():
    together.wait()
    return np.full((8, 8, 3), 255, np.uint8)

sys.setswitchinterval(1e-6)
with ThreadPoolExecutor(8) as pool:
    outputs = pool.map(network, [[SimpleNamespace(canvas=(8, 8), draw=draw)]] * 8)
    print(sum(round(float(output.mean())) for output, in outputs))
"""


def test_eight_threads_start_inferring_at_once():
    result = subprocess.run([sys.executable, "-P", "-c", PROGRAM], capture_output=True, text=True, timeout=120)
    assert result.stdout.strip() == "8", result.stderr
