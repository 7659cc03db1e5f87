#!/usr/bin/env python3
"""Train across several hosts over TCP, and measure how much of the exchange is hidden.

    sudo python3 hosts.py build/lehr [losses] [overlap] [parity] [--shard]

The hosts are network namespaces of this machine, which the script makes and removes again. It needs root,
iproute2 and Open MPI.

losses   trains recipes/llama.yaml on 4 hosts and in one process, and compares each step's loss.
overlap  times a step of `lehr bench` on 2 hosts and a limited link, as it is and with LEHR_OVERLAP=0.
         Keep the machine otherwise idle.
parity   runs parity.py on 4 hosts, which needs PyTorch. It runs only if it is named.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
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
ROUND = 4  # steps, as in lehr bench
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

    def bytes_sent(self) -> int:
        """By the first host, so far."""
        link = json.loads(run("ip", "-n", self.hosts[0], "-json", "-stats", "link", "show", "wire"))[0]
        return int(link["stats64"]["tx"]["bytes"])

    def mpirun(self, *command: str) -> str:
        return run(*self.launcher(), *command)

    def launcher(self) -> list[str]:
        agent = self.folder / "agent"
        agent.write_text(AGENT)
        agent.chmod(0o700)
        settings = {"pml": "ob1", "btl": "tcp,self", "plm_rsh_agent": str(agent), "plm_rsh_no_tree_spawn": "1"}
        threads = max(1, len(os.sched_getaffinity(0)) // len(self.hosts))
        return [
            *("ip", "netns", "exec", self.hosts[0], "unshare", "--uts"),
            *("sh", "-c", 'hostname "$0" && exec "$@"', self.hosts[0]),
            *("mpirun", "--allow-run-as-root", "--bind-to", "none", "--host", ",".join(self.hosts)),
            *(word for name, value in settings.items() for word in ("--mca", name, value)),
            *("env", f"OMP_NUM_THREADS={threads}", f"LEHR_CACHE_DIR={self.folder / 'cache'}"),
        ]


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


def compare_losses(lehr: str, steps: int, shards: bool) -> bool:
    train = [lehr, "train", str(RECIPE), f"max_duration={steps}ba"]
    with cluster_of(4) as cluster:
        run(*train, f"out={cluster.folder / 'alone'}")
        cluster.mpirun(*train, f"shard_parameters={str(shards).lower()}", f"out={cluster.folder / 'together'}")
        alone, together = (losses_in(cluster.folder / name) for name in ("alone", "together"))
        sent = cluster.bytes_sent()
    error = max(abs(a - b) / a for a, b in zip(alone, together, strict=True))
    print(f"losses on 4 hosts: {together[0]:.6f} to {together[steps - 1]:.6f} in {steps} steps")
    print(f"   in one process: {alone[0]:.6f} to {alone[steps - 1]:.6f}")
    print(f"largest relative difference {error:.1e}, allowed {LOSS_TOLERANCE:.0e}; host 0 sent {sent / 1e6:.0f} MB")
    return error <= LOSS_TOLERANCE


def check_parity(lehr: str, workload: str, shards: bool) -> bool:
    with cluster_of(4) as cluster:
        on_all_hosts = cluster.folder / "lehr"
        on_all_hosts.write_text(f'#!/bin/sh\nexec {shlex.join([*cluster.launcher(), lehr])} "$@"\n')
        on_all_hosts.chmod(0o700)
        parity = [sys.executable, str(Path(__file__).with_name("parity.py")), str(on_all_hosts), workload, "-n", "4"]
        return subprocess.run(parity + ["--shard"] * shards, check=False).returncode == 0


def waits_in(trace: Path, rounds: int) -> list[list[float]]:
    """For each rank, the ms of a step that it spent at each start and finish of a transfer, after the first round."""
    events = [e for e in json.loads(trace.read_text())["traceEvents"] if e["ph"] == "X"]
    waits = [
        [e["dur"] / 1000 for e in events if e["pid"] == rank and e["name"].startswith(("start ", "finish "))]
        for rank in range(2)
    ]
    return [[ms / (ROUND * rounds) for ms in own[len(own) // (rounds + 1) :]] for own in waits]


def measure_overlap(lehr: str, workload: str, megabits: float, rounds: int, shards: bool) -> bool:
    """The time that is hidden is a small difference between two steps' times, which a busy machine drowns. So it is
    read from the traces, in the way that favours overlap least: a rank's wait for a slower one counts only with it."""
    with cluster_of(2) as cluster:
        trace = cluster.folder / "trace.json"

        def step_ms(*environment: str) -> float:
            options = ["--rounds", str(rounds), "--trace", str(trace)] + ["--shard"] * shards
            return float(json.loads(cluster.mpirun(*environment, lehr, "bench", workload, *options))["step_ms"])

        cluster.limit(megabits)
        serial, exchange = step_ms("LEHR_OVERLAP=0"), sum(map(min, *waits_in(trace, rounds)))
        overlapped, exposed = step_ms(), min(map(sum, waits_in(trace, rounds)))
    share = 1 if shards else BACKWARD_SHARE  # sharded weights travel during the forward pass too
    can_hide = min(exchange, share * (overlapped - exposed))
    print(f"a step of {workload} on 2 hosts at {megabits:g} Mbit/s")
    print(f"without overlap: {serial:.1f} ms, of which the exchange takes {exchange:.1f} ms")
    print(f"with overlap: {overlapped:.1f} ms, of which a rank waits {exposed:.1f} ms")
    hidden = exchange - exposed
    print(f"hidden: {hidden:.1f} ms, or {hidden / can_hide:.0%} of the {can_hide:.1f} ms that could be")
    return hidden >= can_hide / 2


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lehr", type=os.path.abspath)
    parser.add_argument("parts", nargs="*", default=["losses", "overlap"], metavar="losses|overlap|parity")
    parser.add_argument("--steps", type=int, default=20, help="of the comparison of losses")
    parser.add_argument("--workload", default="llama", help="of the measurement, and of parity")
    parser.add_argument("--megabits", type=float, default=1000, help="the limited link's rate in each direction")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--shard", action="store_true", help="each rank keeps only its part of the weights")
    args = parser.parse_args()
    parts = {
        "losses": lambda: compare_losses(args.lehr, args.steps, args.shard),
        "overlap": lambda: measure_overlap(args.lehr, args.workload, args.megabits, args.rounds, args.shard),
        "parity": lambda: check_parity(args.lehr, args.workload, args.shard),
    }
    if unknown := set(args.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}; choose from losses, overlap and parity")
    if os.geteuid() != 0:
        parser.error("making network namespaces takes root; run it with sudo")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the namespaces are removed
    try:
        return not all([parts[name]() for name in args.parts])
    except (subprocess.CalledProcessError, FileNotFoundError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    sys.exit(main())
