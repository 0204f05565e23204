"""Hosts on one Linux machine: each has its own network namespace, processes and writable directory.

The hosts' bridge is in a namespace too, and no host has a route beyond it, so no packet reaches a real network.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import dtex

REQUIRED_PROGRAMS = ("ip", "nft", "bwrap")
TIMEOUT_SECONDS = 600  # only a hang takes this long
#: The path at which each host sees its own directory.
HOST_DIRECTORY = "/tmp"
_SUBNET = "10.77.0"
_INHERITED_VARIABLES = ("PATH", "PYTHONPATH", "LANG", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def run_command(*arguments: object) -> str:
    """Run a command that must succeed, and return its output."""
    return subprocess.run(list(map(str, arguments)), check=True, stdout=subprocess.PIPE, text=True).stdout


def wait_until(condition: Callable[[], object], description: str) -> None:
    """Poll `condition` until it is true."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {TIMEOUT_SECONDS} s for {description}.")
        time.sleep(0.05)


def find_missing_requirement(programs: Sequence[str] = ()) -> str | None:
    """Return why this machine cannot run a `Network` with `programs`, or None."""
    for program in (*REQUIRED_PROGRAMS, *programs):
        if not shutil.which(program):
            return f"{program} is not on PATH"
    name = f"dtex-{uuid.uuid4().hex[:8]}"
    if subprocess.run(["ip", "netns", "add", name], capture_output=True).returncode:
        return "creating network namespaces is not permitted"
    run_command("ip", "netns", "delete", name)
    return None


class Network(contextlib.ExitStack):
    """A bridge and its hosts, whose processes and namespaces are removed on exit."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.directory = directory
        self._prefix = f"dtex-{uuid.uuid4().hex[:8]}"
        self._host_count = 0

    def __enter__(self) -> Self:
        self.namespace = self._add_namespace("bridge")
        self.configure_link("add", "bridge0", "up", "type", "bridge")
        return self

    def _add_namespace(self, name: str) -> str:
        namespace = f"{self._prefix}-{name}"
        run_command("ip", "netns", "add", namespace)
        self.callback(run_command, "ip", "netns", "delete", namespace)
        return namespace

    def configure_link(self, *arguments: object) -> str:
        """Run ``ip link`` in the bridge's namespace."""
        return run_command("ip", "-netns", self.namespace, "-json", "-statistics", "link", *arguments)

    def add_host(self, name: str) -> Host:
        """Connect a new host to the bridge."""
        self._host_count += 1
        host = Host(self, name, self._add_namespace(name), f"{_SUBNET}.{self._host_count}")
        self.configure_link("add", name, "up", "type", "veth", "peer", "eth0", "netns", host.namespace)
        self.configure_link("set", name, "master", "bridge0")
        run_command("ip", "-netns", host.namespace, "address", "add", f"{host.address}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            run_command("ip", "-netns", host.namespace, "link", "set", device, "up")
        return host

    def start_process(self, namespace: str, command: Sequence[object], log_path: Path, **options: Any) -> Process:
        """Start `command` in `namespace`. Its output is appended to `log_path`, and it is killed on exit."""
        with log_path.open("a") as log:
            arguments = ["ip", "netns", "exec", namespace, *map(str, command)]
            process = self.enter_context(subprocess.Popen(arguments, stdout=log, stderr=log, **options))
        self.callback(process.kill)
        return process


type Process = subprocess.Popen[bytes]


class Host:
    """One host of a `Network`. `directory` is its `HOST_DIRECTORY`, which no other host can see."""

    def __init__(self, network: Network, name: str, namespace: str, address: str) -> None:
        self.name = name
        self.namespace = namespace
        self.address = address
        self.directory = network.directory / name
        self.log_path = network.directory / f"{name}.log"
        self._network = network
        self.directory.mkdir()

    def start_process(self, command: Sequence[object], environment: Mapping[str, str]) -> Process:
        """Start a program. Of the rest of the file system it can write only dtex's cache of compiled kernels."""
        package_directory = Path(dtex.__file__).parent
        sandbox: list[object] = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
        sandbox += ["--tmpfs", self._network.directory, "--bind", self.directory, HOST_DIRECTORY]
        # A virtual environment's interpreter is a symbolic link, on which nothing can be mounted.
        for path in (sys.prefix, sys.base_prefix, os.path.realpath(str(shutil.which(str(command[0]))))):
            if Path(path).is_relative_to(HOST_DIRECTORY):
                sandbox += ["--ro-bind", path, path]
        sandbox += ["--bind", package_directory, package_directory, "--chdir", HOST_DIRECTORY]
        sandbox += ["--unshare-pid", "--unshare-ipc", "--unshare-uts", "--hostname", self.name, "--die-with-parent"]
        variables = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
        variables |= {"HOME": HOST_DIRECTORY, **environment}
        return self._network.start_process(self.namespace, [*sandbox, *command], self.log_path, env=variables)

    def count_received_bytes(self) -> int:
        """Return the bytes that the bridge has sent to this host."""
        [link] = json.loads(self._network.configure_link("show", self.name))
        return link["stats64"]["tx"]["bytes"]

    def drop_packets(self) -> None:
        """Silently drop every packet to and from this host."""
        chains = (
            f"chain {hook} {{ type filter hook {hook} priority 0; {interface} eth0 drop; }};"
            for hook, interface in (("input", "iif"), ("output", "oif"))
        )
        self._run_nft(f"table inet partition {{ {' '.join(chains)} }}")

    def accept_packets(self) -> None:
        """Undo `drop_packets`."""
        self._run_nft("flush ruleset")

    def _run_nft(self, script: str) -> None:
        run_command("ip", "netns", "exec", self.namespace, "nft", script)

    def add_delay(self, milliseconds: float) -> None:
        """Delay each direction of this host's link, through VDE's wirefilter, which needs no netem in the kernel."""
        network = self._network
        host_tap = f"{self.name}-a"
        network_tap = f"{self.name}-b"
        host_bridge = f"{self.name}-br"
        socket_directory = network.directory / f"{self.name}.vde"
        log_path = network.directory / "delay.log"
        for tap in (host_tap, network_tap):
            run_command("ip", "-netns", network.namespace, "tuntap", "add", tap, "mode", "tap")
        network.configure_link("add", host_bridge, "up", "type", "bridge")
        # Both programs exit at the end of their standard input.
        switch_command = ["vde_switch", "--hub", "--tap", host_tap, "--sock", socket_directory]
        network.start_process(network.namespace, switch_command, log_path, stdin=subprocess.PIPE)
        wait_until((socket_directory / "ctl").exists, "vde_switch")
        filter_command = ["wirefilter", "-v", f"{socket_directory}:tap://{network_tap}", "-d", milliseconds]
        network.start_process(network.namespace, filter_command, log_path, stdin=subprocess.PIPE)
        for device, bridge in ((host_tap, host_bridge), (network_tap, "bridge0"), (self.name, host_bridge)):
            network.configure_link("set", device, "up", "master", bridge)
