"""Runs kernels that Triton compiled in the GPU's simulator, and prints as JSON how far each is from NumPy.

lehr's kernels and the simulator could share a misreading of the PTX ISA. Triton's are known to be right on hardware.
This is a program of its own, because a process that has loaded the simulator takes it for NVIDIA's driver.
"""

import ctypes
import json
import re
import sys

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def matmul(a, b, c, M, N, K, TILE: tl.constexpr, DEPTH: tl.constexpr, B_IS_TRANSPOSED: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, DEPTH):
        k = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows * K + k[None, :], (rows < M) & (k[None, :] < K), 0)
        places = columns * K + k[:, None] if B_IS_TRANSPOSED else k[:, None] * N + columns
        right = tl.load(b + places, (columns < N) & (k[:, None] < K), 0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * N + columns, total, (rows < M) & (columns < N))


@triton.jit
def causal_attention(q, k, v, out, length, TILE: tl.constexpr, WIDTH: tl.constexpr):
    features = tl.program_id(1) * length * WIDTH + tl.arange(0, WIDTH)[None, :]
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    queries = tl.load(q + rows[:, None] * WIDTH + features, rows[:, None] < length, 0)
    peak = tl.full((TILE,), float("-inf"), tl.float32)
    mass = tl.zeros((TILE,), tl.float32)
    total = tl.zeros((TILE, WIDTH), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * TILE, TILE):
        seen = start + tl.arange(0, TILE)
        keys = tl.load(k + seen[:, None] * WIDTH + features, seen[:, None] < length, 0)
        values = tl.load(v + seen[:, None] * WIDTH + features, seen[:, None] < length, 0)
        scores = tl.dot(queries, tl.trans(keys)) * WIDTH**-0.5
        scores = tl.where(seen[None, :] <= rows[:, None], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        mass = mass * decay + tl.sum(weights, 1)
        total = tl.dot(weights.to(values.dtype), values, total * decay[:, None])
        peak = new_peak
    tl.store(out + rows[:, None] * WIDTH + features, total / mass[:, None], rows[:, None] < length)


class Driver:
    def __init__(self, path):
        self.library = ctypes.CDLL(path)
        context = ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)

    def call(self, name, *arguments):
        if result := getattr(self.library, name)(*arguments):
            sys.exit(f"{name} gave {result}")

    def allocate(self, array):
        address = ctypes.c_uint64()
        self.call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(array.nbytes))
        return address

    def upload(self, array):
        address = self.allocate(array)
        self.call("cuMemcpyHtoD_v2", address, array.ctypes, ctypes.c_size_t(array.nbytes))
        return address

    def run(self, function, dtype, inputs, shape, sizes, constants, grid):
        """Gives the kernel's f32 result, and the kinds of matrix instructions and copies in its PTX."""
        types = [f"*{dtype}"] * len(inputs) + ["*fp32"] + ["i32"] * len(sizes)
        aligned = {(i,): [["tt.divisibility", 16]] for i in range(len(types))}  # or there would be no cp.async
        signature = dict(zip(function.arg_names, types + ["constexpr"] * len(constants)))
        source = triton.compiler.ASTSource(function, signature, constants, aligned)
        compiled = triton.compile(source, target=GPUTarget("cuda", 80, 32))  # sm_90 would give wgmma
        module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuModuleLoadData", ctypes.byref(module), compiled.asm["ptx"].encode())
        self.call("cuModuleGetFunction", ctypes.byref(kernel), module, compiled.name.encode())
        self.call("cuFuncSetAttribute", kernel, 8, compiled.metadata.shared)

        result = np.empty(shape, np.float32)
        output = self.allocate(result)
        scratch = [ctypes.c_uint64(), ctypes.c_uint64()]  # Triton adds two pointers, which these kernels do not use
        values = [*(self.upload(stored(x, dtype)) for x in inputs), output, *map(ctypes.c_int, sizes), *scratch]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        threads = 32 * compiled.metadata.num_warps
        self.call("cuLaunchKernel", kernel, *grid, 1, threads, 1, 1, compiled.metadata.shared, None, pointers, None)
        self.call("cuMemcpyDtoH_v2", result.ctypes, output, ctypes.c_size_t(result.nbytes))
        return result, sorted(set(re.findall(r"\b(?:mma|ldmatrix|cp\.async)\.[\w.]+", compiled.asm["ptx"])))


def stored(x, dtype):
    if dtype == "bf16":
        return (x.view(np.uint32) >> 16).astype(np.uint16)
    return x.astype(np.float16) if dtype == "fp16" else x


def as_multiplied(x, dtype):
    """What the tensor cores take of the stored values. Of an f32 they ignore the last 13 bits."""
    if dtype == "fp16":
        return x.astype(np.float16).astype(np.float64)
    return (x.view(np.uint32) & (0xFFFF0000 if dtype == "bf16" else 0xFFFFE000)).view(np.float32).astype(np.float64)


def outcome(result, instructions, expected):
    return {"error": float(np.abs(result - expected).max() / np.abs(expected).max()), "instructions": instructions}


def check_matmul(driver, random, dtype, transposed):
    m, n, k = 112, 80, 144
    a, b = random.standard_normal((m, k), np.float32), random.standard_normal((k, n), np.float32)
    constants = {"TILE": 64, "DEPTH": 32, "B_IS_TRANSPOSED": transposed}
    ran = driver.run(matmul, dtype, [a, b.T.copy() if transposed else b], (m, n), (m, n, k), constants, (2, 2))
    return outcome(*ran, as_multiplied(a, dtype) @ as_multiplied(b, dtype))


def check_attention(driver, random, dtype):
    heads, length, width = 2, 144, 32
    inputs = list(random.standard_normal((3, heads, length, width), np.float32))
    ran = driver.run(causal_attention, dtype, inputs, inputs[0].shape, [length], {"TILE": 64, "WIDTH": width}, (3, 2))
    q, k, v = (as_multiplied(x, dtype) for x in inputs)
    weights = np.tril(np.exp(q @ k.swapaxes(1, 2) / np.sqrt(width)))
    return outcome(*ran, weights / weights.sum(-1, keepdims=True) @ v)


if __name__ == "__main__":
    driver, random = Driver(sys.argv[1]), np.random.default_rng(0)
    outcomes = {
        "matmul bf16": check_matmul(driver, random, "bf16", False),
        "matmul f16 transposed": check_matmul(driver, random, "fp16", True),
        "matmul tf32": check_matmul(driver, random, "fp32", False),
        "matmul tf32 transposed": check_matmul(driver, random, "fp32", True),
        "attention bf16": check_attention(driver, random, "bf16"),
        "attention tf32": check_attention(driver, random, "fp32"),
    }
    print(json.dumps(outcomes))
