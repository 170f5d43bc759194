"""A real two-node Ray cluster that listens on loopback and contacts nothing else. This file is also its program."""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

_NODE = {
    "node_ip_address": "127.0.0.1",  # Ray's servers bind to all interfaces unless this is the node's address
    "num_cpus": 1,
    "num_gpus": 0,
    "resources": {"TPU": 0},  # a TPU that Ray detects is looked up at Google's metadata server
    "object_store_memory": 80_000_000,
    "include_log_monitor": False,
    "dashboard_agent_listen_port": 0,
}


class Cluster(NamedTuple):
    address: str
    environment: dict[str, str]  # what a driver needs to be let in
    second_node: int  # the process id of its raylet, the parent of its workers
    home: Path  # of the user that the nodes run as


@contextmanager
def two_nodes():
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as home:  # short: sockets
        # Without this file Ray asks three clouds' metadata servers where it is, even when usage reporting is off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        access = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        environment = {
            **access,
            "PATH": os.environ["PATH"],
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",  # or Ray reports that reporting is off
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray takes loopback as its address, and does not look for one
            "RAY_enable_metrics_collection": "0",
        }
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
        with subprocess.Popen([sys.executable, __file__], env=environment, cwd=home, **options) as process:
            address, raylet = json.loads(process.stdout.readline())
            yield Cluster(address, access, raylet, Path(home))


def _serve():
    """Run the nodes until standard input closes, which it also does if the test is killed."""
    from ray.cluster_utils import Cluster as Nodes

    psutil = import_module("psutil")  # importing Ray provides it

    try:
        nodes = Nodes(shutdown_at_exit=False)
        quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
        nodes.add_node(**_NODE, include_dashboard=False, no_monitor=True, _system_config=quick)
        second = nodes.add_node(**_NODE)
        print(json.dumps([nodes.address, second.all_processes["raylet"][0].process.pid]), flush=True)
        sys.stdin.read()
    finally:
        for process in psutil.Process().children(recursive=True):
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)


if __name__ == "__main__":
    _serve()
