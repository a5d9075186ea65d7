"""Starting a private Ray on this machine: on loopback alone, asking nothing of any other host, and quickly."""

import logging
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from gaitlu.environment import temporary_environment
from gaitlu.scratch import scratch_folder

# The dashboard head asks cloud metadata services where it runs, whatever the switches say. The other two serve an
# autoscaler and log forwarding. Ray has no option to leave them out, and they take half of its start-up time.
_UNWANTED_SERVICES = ("start_api_server", "start_monitor", "start_log_monitor")
_AGENT_PORTS = ("metrics-agent-port", "metrics_export_port", "dashboard_agent_listen_port", "runtime_env_agent_port")
_MAX_TEMP_PATH = 16  # Ray puts sockets 87 characters further down, and a socket's path holds 104


@contextmanager
def local_ray(cpus: int, gpus: int) -> Iterator[None]:
    """Ray's processes end with the thread that enters this, even if it is killed."""
    environment = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # means "loopback only" on Linux too
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # at Ray's 15, any other busy process starves the workers
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_enable_worker_prestart": "1",  # workers boot while the driver goes on
        "RAY_prestart_worker_first_driver": "0",
        "RAY_enable_metrics_collection": "0",  # nothing reads metrics or events, and flushing them delays the end
        "RAY_task_events_report_interval_ms": "0",
        "RAY_JOB_CONFIG_JSON_ENV_VAR": None,  # these two would ask for a runtime environment, which needs an agent
        "RAY_RUNTIME_ENV_HOOK": None,
    }
    import ray
    from ray._private import ray_constants, services, utils
    from ray._private.node import Node

    with ExitStack() as stack:
        stack.callback(_reread_token)
        stack.enter_context(temporary_environment(environment))
        _reread_token()
        stack.enter_context(_replaced(ray_constants, "ENABLE_RAY_CLUSTER", False))  # read from the variable on import
        for service in _UNWANTED_SERVICES:
            stack.enter_context(_replaced(Node, service, lambda *_, **__: None))
        stack.enter_context(_replaced(services, "start_ray_process", partial(_no_agents, services.start_ray_process)))
        stack.enter_context(_replaced(utils, "get_dashboard_dependency_error", ImportError))  # it loads a web server
        parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= _MAX_TEMP_PATH or os.name == "nt" else "/tmp"
        folder = stack.enter_context(scratch_folder(Path(parent), "gaitlu-ray-"))
        stack.callback(ray.shutdown, wait_for_processes=True)
        init_ray(
            "local",
            num_cpus=cpus,
            num_gpus=gpus,
            resources={"TPU": 0},  # looking for TPUs asks Google's metadata service
            include_dashboard=False,
            _temp_dir=str(folder / "r"),  # Ray opens the folder that it is given to all users
        )
        yield


def init_ray(address: str, **options: Any) -> None:
    """`ray.init`, quietly, without changing how SIGTERM is handled or where workers find modules."""
    import ray
    from ray._private import ray_constants, utils
    from ray.job_config import JobConfig

    class WithoutWorkingFolder(JobConfig):
        # Otherwise the current folder goes first on every worker's path, where a user's `av.py` would hide PyAV.
        def _runtime_env_has_working_dir(self) -> bool:
            return True

    with (
        _replaced(utils, "set_sigterm_handler", lambda _: None),
        _replaced(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
    ):
        ray.init(
            address, job_config=WithoutWorkingFolder(), log_to_driver=False, logging_level=logging.ERROR, **options
        )


def _no_agents(start: Callable[..., Any], command: list[str], kind: str, **options: Any) -> Any:
    """The agents of metrics and runtime environments take a second to start. The raylet needs stand-ins for them."""
    if kind == "raylet" and os.name != "nt":
        stand_in = subprocess.list2cmdline([sys.executable, "-I", "-S", "-c", "input()"])  # ends with the raylet's pipe
        command = [*command, *(f"--{agent}_agent_command={stand_in}" for agent in ("dashboard", "runtime_env"))]
        command += [f"--{port}=-1" for port in _AGENT_PORTS]
    return start(command, kind, **options)


def _reread_token() -> None:
    """Ray keeps the first token that it meets, and a program may start or join several clusters in turn."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
