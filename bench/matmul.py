#!/usr/bin/env python3
"""Time lehr's matmul beside OpenBLAS, MKL and oneDNN, in the three forms that training uses. Above 1, lehr is ahead.

    python matmul.py build/liblehr.so

For X [m, k], W [n, k] and dY [m, n], the forms are X W', dY W and dY' X. OpenBLAS is NumPy's, and the other two are
PyTorch's. Each library has a process of its own. They take turns on each shape, so that a drift in the machine's speed
meets all alike, and each keeps its best time.
"""

from __future__ import annotations

import argparse
import ctypes
import json
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

SQUARE = [(side, side, side) for side in (64, 128, 256, 384, 512, 768, 1024, 1536)]
LAYERS = [(2048, 256, 704), (2048, 704, 256), (1024, 768, 3072), (512, 768, 768), (1024, 256, 8192), (256, 4096, 1024)]
THIN = [(8, 2048, 2048), (32, 1024, 1024), (1, 2048, 2048), (2048, 2048, 16), (4096, 16, 1024), (32768, 96, 96)]
THIN += [(16384, 64, 10), (128, 8192, 32)]
ODD = [(127, 129, 131), (255, 257, 253), (509, 503, 499), (1000, 333, 777), (77, 1025, 513), (1999, 99, 201)]
ODD += [(33, 65, 1023), (1023, 1021, 1019)]
SHAPES = SQUARE + LAYERS + THIN + ODD
FORMS = ["X W'", "dY W", "dY' X"]
LIBRARIES = ["lehr", "OpenBLAS", "MKL", "oneDNN"]

Products = list[Callable[[], object]]


def operands(x: Any, w: Any, dy: Any) -> list[tuple[Any, Any]]:
    return [(x, w.T), (dy, w), (dy.T, x)]


def with_openblas(m: int, k: int, n: int) -> Products:
    import numpy as np

    def product(a: Any, b: Any) -> Callable[[], object]:
        out = a @ b
        return lambda: np.matmul(a, b, out=out)

    return [product(a, b) for a, b in operands(*(np.ones(s, np.float32) for s in ((m, k), (n, k), (m, n))))]


def with_torch(library: str, m: int, k: int, n: int) -> Products:
    import torch

    def product(a: Any, b: Any) -> Callable[[], object]:
        if library == "oneDNN":
            weight = b.T
            return lambda: torch.ops.mkldnn._linear_pointwise(a, weight, None, "none", [], "")
        out = a @ b
        return lambda: torch.mm(a, b, out=out)

    return [product(a, b) for a, b in operands(*(torch.ones(s) for s in ((m, k), (n, k), (m, n))))]


class Ints(ctypes.Structure):
    _fields_ = (("count", ctypes.c_int), ("at", ctypes.POINTER(ctypes.c_int64)))


def with_lehr(path: str, m: int, k: int, n: int) -> Products:
    """Each product is a kept step, so that it is one call from Python, as it is with the other libraries."""
    lib, handle, value = ctypes.CDLL(path), ctypes.c_void_p, ctypes.c_uint64

    def function(name: str, result: Any, *arguments: Any) -> Any:
        return ctypes.CFUNCTYPE(result, *arguments)((f"lehr_{name}", lib))

    begin, keep = function("begin", handle, handle), function("keep", ctypes.c_int, handle, ctypes.POINTER(handle))
    run = function("step_run", ctypes.c_int, handle, ctypes.c_int, handle)
    read, write = function("input", value, handle, handle), function("output", None, handle, handle, value)
    matmul = function("matmul", value, handle, value, value)
    transpose = function("transpose", value, handle, value, ctypes.c_int, ctypes.c_int)

    def product(a_shape: tuple[int, int], b_shape: tuple[int, int], flipped: str) -> Callable[[], object]:
        context = function("context_create", handle)()
        a, b, out = (
            function("tensor_create", handle, handle, ctypes.c_int, Ints)(context, 0, Ints(2, (ctypes.c_int64 * 2)(*s)))
            for s in (a_shape, b_shape, (0, 0))
        )
        for tensor in (a, b):
            function("tensor_fill", None, handle, ctypes.c_double)(tensor, 1)

        g, step = begin(context), handle()
        left = transpose(g, read(g, a), 0, 1) if flipped == "a" else read(g, a)
        write(g, out, matmul(g, left, transpose(g, read(g, b), 0, 1) if flipped == "b" else read(g, b)))

        def check(status: int) -> None:
            if status:
                sys.exit(function("error_message", ctypes.c_char_p, handle)(context).decode())

        check(keep(g, ctypes.byref(step)))
        return lambda: check(run(step, 0, None))

    return [product((m, k), (n, k), "b"), product((m, n), (n, k), ""), product((m, n), (m, k), "a")]


def best_seconds(product: Callable[[], object]) -> float:
    product()
    times: list[float] = []
    while len(times) < 2 or sum(times) < 0.03:
        start = time.perf_counter()
        product()
        times.append(time.perf_counter() - start)
    return min(times)


def serve(library: str, path: str) -> None:
    """Answers each line that holds a shape with the times of its three products."""
    from bench import tune_allocator

    tune_allocator()

    @lru_cache(maxsize=1)
    def products(m: int, k: int, n: int) -> Products:
        if library == "lehr":
            return with_lehr(path, m, k, n)
        return with_openblas(m, k, n) if library == "OpenBLAS" else with_torch(library, m, k, n)

    for line in sys.stdin:
        print(json.dumps([best_seconds(product) for product in products(*json.loads(line))]), flush=True)


def ask(server: subprocess.Popen[str], shape: tuple[int, int, int]) -> list[float]:
    """A server is stopped between its turns, since idle threads spin."""
    assert server.stdin and server.stdout
    server.send_signal(signal.SIGCONT)
    print(json.dumps(shape), file=server.stdin, flush=True)
    seconds: list[float] = json.loads(server.stdout.readline())
    server.send_signal(signal.SIGSTOP)
    return seconds


def compare(servers: dict[str, subprocess.Popen[str]], turns: int) -> None:
    ratios = []
    for m, k, n in SHAPES:
        times = [{library: ask(server, (m, k, n)) for library, server in servers.items()} for _ in range(turns)]
        for i, form in enumerate(FORMS):
            rates = {library: 2e-9 * m * k * n / min(turn[library][i] for turn in times) for library in servers}
            ratios.append(rates["lehr"] / max(rates[peer] for peer in LIBRARIES[1:]))
            gflops = {library: round(rate, 1) for library, rate in rates.items()}
            print(json.dumps({"m": m, "k": k, "n": n, "form": form, "ratio": round(ratios[-1], 2)} | gflops))
    print(json.dumps({"geomean": round(statistics.geometric_mean(ratios), 2), "least": round(min(ratios), 2)}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("liblehr")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--serve", choices=LIBRARIES, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(args.serve, os.path.abspath(args.liblehr))
        return
    env = {name: text for name, text in os.environ.items() if not name.startswith("OPENBLAS_")}
    command, pipe = [sys.executable, __file__, args.liblehr, "--serve"], subprocess.PIPE
    servers = {
        name: subprocess.Popen([*command, name], stdin=pipe, stdout=pipe, text=True, env=env) for name in LIBRARIES
    }
    try:
        compare(servers, args.turns)
    finally:
        for server in servers.values():
            server.kill()
            server.wait()


if __name__ == "__main__":
    main()
