"""A Ray cluster on loopback, as a program: a head with no CPUs, and two nodes with one each.

It prints the address and the raylets' process ids as JSON, and ends when its input does.
"""

import json
import os
import sys
import tempfile

os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")

from ray._private.node import Node
from ray.cluster_utils import Cluster

# The dashboard head would ask cloud metadata services where it runs.
Node.start_api_server = Node.start_monitor = Node.start_log_monitor = lambda *_, **__: None

with tempfile.TemporaryDirectory(prefix="gl-", dir="/tmp", ignore_cleanup_errors=True) as folder:
    os.environ["RAY_TMPDIR"] = folder
    cluster = Cluster()
    try:
        common = {"resources": {"TPU": 0}, "num_gpus": 0, "include_dashboard": False}
        cluster.add_node(num_cpus=0, **common)
        nodes = [cluster.add_node(num_cpus=1, **common) for _ in range(2)]
        raylets = [node.all_processes["raylet"][0].process.pid for node in nodes]
        print(json.dumps({"address": cluster.address, "raylets": raylets}), flush=True)
        sys.stdin.read()
    finally:
        for node in cluster.list_all_nodes()[::-1]:
            node.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)
