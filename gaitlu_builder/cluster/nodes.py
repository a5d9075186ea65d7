"""What a Ray cluster has, and what its autoscaler could add."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

Resources = Mapping[str, float]


@dataclass(frozen=True)
class Nodes:
    up: list[Resources]
    # The autoscaler's node types, and the most that it runs of each. None: it has limits that cannot be read here.
    obtainable: list[tuple[Resources, int]] | None

    def total(self, resource: str) -> float:
        """The most that the cluster is known to be able to have."""
        now = sum(node.get(resource, 0) for node in self.up)
        return max(now, sum(node.get(resource, 0) * count for node, count in self.obtainable or ()))


def nodes_up() -> list[Resources]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def read_nodes() -> Nodes:
    """Ray does not publish an autoscaler's limits. On the head of a `ray up` cluster they are in its YAML file."""
    import ray

    if config := _autoscaler_config(ray.get_runtime_context().gcs_address):
        return Nodes(nodes_up(), node_types(config))
    # `ray up` and KubeRay give each node a type. Nodes that were started by hand have none.
    has_types = any("ray.io/node-group" in node["Labels"] for node in ray.nodes())
    return Nodes(nodes_up(), None if has_types else [])


def node_types(config: Mapping[str, Any]) -> list[tuple[Resources, int]] | None:
    kinds, most = config.get("available_node_types", {}), config.get("max_workers", 2)
    if not kinds or not all("CPU" in kind.get("resources", {}) for kind in kinds.values()):
        return None  # the autoscaler asks its cloud what these instance types have
    return [
        (kind["resources"], min(most, kind.get("max_workers", most)) + (name == config.get("head_node_type")))
        for name, kind in kinds.items()
    ]


def _autoscaler_config(gcs_address: str) -> Any:
    import yaml

    for process in psutil.process_iter(["cmdline"]):
        options = dict(word.partition("=")[::2] for word in process.info["cmdline"] or ())
        if options.get("--gcs-address") == gcs_address and "--autoscaling-config" in options:
            with suppress(OSError, yaml.YAMLError):
                return yaml.safe_load(Path(options["--autoscaling-config"]).expanduser().read_bytes())
    return None
