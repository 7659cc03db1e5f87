#!/usr/bin/env python3
"""Train across several hosts over TCP, and measure how much of the exchange is hidden.

    sudo python3 hosts.py build/lehr [losses] [overlap]

The hosts are network namespaces of this machine, which the script makes and removes again. It needs root,
iproute2 and Open MPI.

losses   trains recipes/llama.yaml on 4 hosts and in one process, and compares each step's loss.
overlap  times a step of `lehr bench` on 2 hosts: on a link with no limit, on a limited one, and on that with
         LEHR_OVERLAP=0. Keep the machine otherwise idle.
"""

from __future__ import annotations

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

RECIPE = Path(__file__).resolve().parent.parent / "recipes" / "llama.yaml"
NETWORK = "10.0.0"  # seen only within the namespaces
LOSS_TOLERANCE = 1e-4  # relative
TURNS = 3
BACKWARD_SHARE = 2 / 3  # of a step's compute; no gradient exists before it

# What mpirun calls in place of ssh.
AGENT = """#!/bin/sh
host=$1
shift
exec ip netns exec "$host" unshare --uts sh -c "hostname $host; $*"
"""


def run(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@dataclass
class Cluster:
    """Each host has one link, "wire", to a bridge. The bridge's end of it has the host's number: "port0"."""

    switch: str
    hosts: list[str]
    folder: Path

    def connect(self) -> None:
        run("ip", "-n", self.switch, "link", "add", "name", "bridge0", "up", "type", "bridge")
        for number, host in enumerate(self.hosts):
            port = f"port{number}"
            run("ip", "-n", self.switch, "link", "add", port, "type", "veth", "peer", "name", "wire", "netns", host)
            run("ip", "-n", self.switch, "link", "set", port, "master", "bridge0", "up")
            run("ip", "-n", host, "address", "add", f"{NETWORK}.{number + 1}/24", "dev", "wire")
            run("ip", "-n", host, "link", "set", "wire", "up")
            run("ip", "-n", host, "link", "set", "lo", "up")

    def limit(self, megabits: float) -> None:
        bucket = ["root", "tbf", "rate", f"{megabits}mbit", "burst", "256kb", "latency", "100ms"]
        for number, host in enumerate(self.hosts):
            run("tc", "-n", host, "qdisc", "replace", "dev", "wire", *bucket)
            run("tc", "-n", self.switch, "qdisc", "replace", "dev", f"port{number}", *bucket)

    def lift_limit(self) -> None:
        for number, host in enumerate(self.hosts):
            run("tc", "-n", host, "qdisc", "delete", "dev", "wire", "root")
            run("tc", "-n", self.switch, "qdisc", "delete", "dev", f"port{number}", "root")

    def bytes_sent(self) -> int:
        """By the first host, so far."""
        link = json.loads(run("ip", "-n", self.hosts[0], "-json", "-stats", "link", "show", "wire"))[0]
        return int(link["stats64"]["tx"]["bytes"])

    def mpirun(self, *command: str) -> str:
        agent = self.folder / "agent"
        agent.write_text(AGENT)
        agent.chmod(0o700)
        settings = {"pml": "ob1", "btl": "tcp,self", "plm_rsh_agent": str(agent), "plm_rsh_no_tree_spawn": "1"}
        threads = max(1, len(os.sched_getaffinity(0)) // len(self.hosts))
        return run(
            *("ip", "netns", "exec", self.hosts[0], "unshare", "--uts"),
            *("sh", "-c", 'hostname "$0" && exec "$@"', self.hosts[0]),
            *("mpirun", "--allow-run-as-root", "--bind-to", "none", "--host", ",".join(self.hosts)),
            *(word for name, value in settings.items() for word in ("--mca", name, value)),
            *("env", f"OMP_NUM_THREADS={threads}", f"LEHR_CACHE_DIR={self.folder / 'cache'}", *command),
        )


@contextmanager
def cluster_of(count: int) -> Iterator[Cluster]:
    switch, *hosts = (f"lehr{os.getpid()}-{name}" for name in ("switch", *range(count)))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name in (switch, *hosts):
            run("ip", "netns", "add", name)
            stack.callback(remove_namespace, name)
        cluster = Cluster(switch, hosts, folder)
        cluster.connect()
        yield cluster


def remove_namespace(name: str) -> None:
    """After an interruption, ranks may still be running in it."""
    for process in run("ip", "netns", "pids", name).split():
        subprocess.run(["kill", "-KILL", process], check=False, stderr=subprocess.DEVNULL)
    run("ip", "netns", "delete", name)


def losses_in(out: Path) -> list[float]:
    records = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    return [record[key] for record in records for key in ("loss/train", "loss/eval") if key in record]


def compare_losses(lehr: str, steps: int) -> bool:
    train = [lehr, "train", str(RECIPE), f"max_duration={steps}ba"]
    with cluster_of(4) as cluster:
        run(*train, f"out={cluster.folder / 'alone'}")
        cluster.mpirun(*train, f"out={cluster.folder / 'together'}")
        alone, together = (losses_in(cluster.folder / name) for name in ("alone", "together"))
        sent = cluster.bytes_sent()
    error = max(abs(a - b) / a for a, b in zip(alone, together, strict=True))
    print(f"losses on 4 hosts: {together[0]:.6f} to {together[steps - 1]:.6f} in {steps} steps")
    print(f"   in one process: {alone[0]:.6f} to {alone[steps - 1]:.6f}")
    print(f"largest relative difference {error:.1e}, allowed {LOSS_TOLERANCE:.0e}; host 0 sent {sent / 1e6:.0f} MB")
    return error <= LOSS_TOLERANCE


def measure_overlap(lehr: str, workload: str, megabits: float, rounds: int) -> bool:
    with cluster_of(2) as cluster:

        def step_ms(*environment: str) -> float:
            line = cluster.mpirun(*environment, lehr, "bench", workload, "--rounds", str(rounds))
            return float(json.loads(line)["step_ms"])

        def one_turn() -> tuple[float, float, float]:
            free = step_ms()
            cluster.limit(megabits)
            limited = step_ms("LEHR_OVERLAP=0"), step_ms()
            cluster.lift_limit()
            return free, *limited

        # The result is a small difference of large times, so each is the best of several that were taken in turn.
        compute, serial, overlapped = map(min, *(one_turn() for _ in range(TURNS)))
    exchange, hidden = serial - compute, serial - overlapped
    print(f"a step of {workload} on 2 hosts, with no limit: {compute:.1f} ms")
    print(f"at {megabits:g} Mbit/s: {serial:.1f} ms without overlap, and {overlapped:.1f} ms with it")
    if exchange < compute / 10:
        print("the limit costs too little to tell; lower --megabits")
        return False
    can_hide = min(exchange, BACKWARD_SHARE * compute)
    print(f"the exchange takes {exchange:.1f} ms, of which backward could hide {can_hide:.1f} ms")
    print(f"hidden: {hidden:.1f} ms, or {hidden / can_hide:.0%} of that")
    return hidden >= can_hide / 2


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lehr", type=os.path.abspath)
    parser.add_argument("parts", nargs="*", default=["losses", "overlap"], metavar="losses|overlap")
    parser.add_argument("--steps", type=int, default=20, help="of the comparison of losses")
    parser.add_argument("--workload", default="llama", help="of the measurement")
    parser.add_argument("--megabits", type=float, default=1000, help="the limited link's rate in each direction")
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    parts = {
        "losses": lambda: compare_losses(args.lehr, args.steps),
        "overlap": lambda: measure_overlap(args.lehr, args.workload, args.megabits, args.rounds),
    }
    if unknown := set(args.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}; choose from losses and overlap")
    if os.geteuid() != 0:
        parser.error("making network namespaces takes root; run it with sudo")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the namespaces are removed
    try:
        return not all([parts[name]() for name in args.parts])
    except (subprocess.CalledProcessError, FileNotFoundError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    sys.exit(main())
