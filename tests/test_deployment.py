"""The cluster file and the images, as far as they can be checked without a cloud or a Docker engine."""

import importlib.util
import json
import os
import re
import subprocess
import tomllib
from pathlib import Path

import jsonschema
import pytest
import yaml
from packaging.requirements import Requirement

from support import ROOT

CLUSTER = yaml.safe_load((ROOT / "ray_cluster.yaml").read_text())
DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
AUTOSCALER = Path(importlib.util.find_spec("ray").origin).parent / "autoscaler"


def test_cluster_file_passes_rays_schema():
    schema = json.loads((AUTOSCALER / "ray-schema.json").read_text())
    jsonschema.validate(CLUSTER, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(CLUSTER | {"max_worker": 1}, schema)


def test_no_command_is_left_to_rays_defaults():
    defaults = yaml.safe_load((AUTOSCALER / "aws/defaults.yaml").read_text())
    assert {key for key in defaults if key.endswith("_commands")} <= CLUSTER.keys()


def test_cpu_head_and_gpu_workers_that_scale_from_nothing():
    workers = dict(CLUSTER["available_node_types"])
    assert not workers.pop(CLUSTER["head_node_type"])["resources"].get("GPU")
    (worker,) = workers.values()
    assert worker["resources"]["GPU"] and worker["min_workers"] == 0 < worker["max_workers"] <= CLUSTER["max_workers"]


def test_no_node_is_left_to_rays_default_machine_image():
    assert all("REPLACE_ME" in node["node_config"]["ImageId"] for node in CLUSTER["available_node_types"].values())


@pytest.mark.parametrize(
    ("nvidia_smi", "launches"),
    [
        ("echo 580.65.06; echo 580.65.06", True),
        ("echo 535.183.01", False),
        ("echo No devices were found; exit 6", True),
    ],
)
def test_a_gpu_node_with_an_old_driver_does_not_launch(tmp_path, nvidia_smi, launches):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{nvidia_smi}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    (command,) = CLUSTER["initialization_commands"]
    result = subprocess.run(["bash", "-c", command], env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert (result.returncode == 0) == launches


def test_no_port_is_open_to_the_world():
    assert "0.0.0.0" not in str(CLUSTER) and "::/0" not in str(CLUSTER)
    assert all(node["node_config"]["SecurityGroupIds"] for node in CLUSTER["available_node_types"].values())
    assert CLUSTER["provider"]["use_internal_ips"] and CLUSTER["auth_mode"] == "token"


@pytest.mark.parametrize("role", ["head_image", "worker_image"])
def test_each_image_is_a_target_that_ends_as_a_plain_user(role):
    target = CLUSTER["docker"][role].rpartition(":")[2]
    (stage,) = re.findall(rf"^FROM \S+ AS {target}\n(.*?)(?=^FROM|\Z)", DOCKERFILE, re.MULTILINE | re.DOTALL)
    assert "install.sh" in stage and stage.strip().endswith("\nUSER gaitlu")


def test_build_context_holds_the_package_and_nothing_else():
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert rules[0] == "*"
    needed = ["docker", "pyproject.toml", PROJECT["project"]["readme"]]
    assert {f"!{name}" for name in [*needed, *PROJECT["tool"]["setuptools"]["package-dir"].values()]} <= set(rules)


def test_pinned_versions_meet_the_projects_requirements():
    pins = dict(re.findall(r"^(\S+)==(\S+)$", (ROOT / "docker/constraints.txt").read_text(), re.MULTILINE))
    pinned = [wanted for wanted in map(Requirement, PROJECT["project"]["dependencies"]) if wanted.name in pins]
    assert pinned and all(pins[wanted.name] in wanted.specifier for wanted in pinned)


@pytest.mark.parametrize("index", ["", "file:///index"])
def test_install_script_takes_torch_from_the_given_index_and_names_real_extras(tmp_path, index):
    (tmp_path / "gaitlu-1-py3-none-any.whl").touch()
    (tmp_path / "python").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "python").chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TORCH_INDEX_URL": index}
    calls = subprocess.check_output(["bash", ROOT / "docker/install.sh", tmp_path], env=environment, text=True)
    assert re.findall(r"--index-url (\S+) torch", calls) == ([index] if index else [])
    (extras,) = re.findall(r"any\.whl\[(.*?)\]", calls)
    assert set(extras.split(",")) <= PROJECT["project"]["optional-dependencies"].keys()
