"""The GPU's simulator in the place of torch.cuda, behind the interface of lehr._gpu.Gpu.

PyTorch's tensors stay on the CPU. Each storage that lehr is given gets a twin in the simulator's memory, and lehr sees
only that. Twins are uploaded on the current stream when lehr enters, and downloaded when it leaves.

`python simulated_gpu.py SCRIPT ARGUMENT...` runs a script so, under a launcher too.
"""

import contextlib
import ctypes
import functools
import os
import runpy
import sys
import weakref
from ctypes import byref, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path

import torch

import lehr._gpu

FOLDER = Path(os.environ.get("LEHR_BUILD_DIR", Path(__file__).parents[2] / "build")) / "gpu-sim"
NON_BLOCKING = 1
WAITS = 2  # its place in gpu_sim_counters


@functools.cache
def driver():
    assert not torch.cuda.is_available()  # asked first, so that PyTorch does not meet the simulator
    assert (FOLDER / "libcuda.so.1").exists(), "run `make gpu-sim`"
    return ctypes.CDLL(FOLDER / "libcuda.so.1")


def call(name, *arguments):
    assert getattr(driver(), name)(*arguments) == 0, name


def waits():
    return (c_int64 * (WAITS + 1)).in_dll(driver(), "gpu_sim_counts")[WAITS]


class SimulatedGpu:
    device = torch.device("cpu")

    def __init__(self, index=0):
        self.index, self.stream = index, None
        self.has_scalars = True  # otherwise a tensor with no axes counts as the host's
        self.capturing, self.free_bytes = False, 1 << 40
        self.blocks = {}  # the bytes at each address that lehr has allocated
        self.waits = 0  # lehr's own
        self._twins, self._dead_twins, self._depth = weakref.WeakKeyDictionary(), [], 0
        self._context = c_void_p()
        call("cuInit", 0)
        call("cuDevicePrimaryCtxRetain", byref(self._context), index)

    def new_stream(self):
        stream = c_void_p()
        call("cuCtxSetCurrent", self._context)
        call("cuStreamCreate", byref(stream), NON_BLOCKING)
        return stream.value

    def _new_block(self, count):
        address = c_uint64()
        call("cuCtxSetCurrent", self._context)
        call("cuMemAlloc_v2", byref(address), c_size_t(count))
        return address.value

    def _upload(self, storage, twin):
        where = c_uint64(twin), c_void_p(storage.data_ptr())
        call("cuMemcpyHtoDAsync_v2", *where, c_size_t(storage.nbytes()), c_void_p(self.stream))

    def _download(self, storage, twin):
        where = c_void_p(storage.data_ptr()), c_uint64(twin)
        call("cuMemcpyDtoHAsync_v2", *where, c_size_t(storage.nbytes()), c_void_p(self.stream))

    def holds(self, tensor):
        return self.has_scalars or tensor.dim() > 0

    def address(self, tensor):
        storage = tensor.untyped_storage()
        if not self.holds(tensor) or not storage.nbytes():
            return tensor.data_ptr()
        if storage not in self._twins:
            twin = self._twins[storage] = self._new_block(storage.nbytes())
            weakref.finalize(storage, self._dead_twins.append, twin)
            self._upload(storage, twin)
        return self._twins[storage] + tensor.data_ptr() - storage.data_ptr()

    @contextlib.contextmanager
    def current(self):
        self._depth += 1
        try:
            with self._twins_in_use() if self._depth == 1 else contextlib.nullcontext():
                yield self.stream
        finally:
            self._depth -= 1

    @contextlib.contextmanager
    def _twins_in_use(self):
        call("cuCtxSetCurrent", self._context)
        while self._dead_twins:
            call("cuMemFree_v2", c_uint64(self._dead_twins.pop()))
        for pair in list(self._twins.items()):
            self._upload(*pair)
        self.waits -= waits()
        try:
            yield
        finally:
            self.waits += waits()
            for pair in list(self._twins.items()):
                self._download(*pair)

    def allocate(self, count):
        if count > self.free_bytes:
            raise torch.OutOfMemoryError("CUDA out of memory")
        address = self._new_block(count)
        self.blocks[address] = count
        return address

    def release(self, address):
        """PyTorch's allocator does not wait, as cuMemFree would."""
        del self.blocks[address]
        self._dead_twins.append(address)

    def is_capturing(self):
        return self.capturing

    def draw_seed(self):
        return torch.empty((), dtype=torch.int64).random_().item()


def install(gpu, patch=setattr):
    """From now on lehr takes the CPU's tensors for this GPU's."""
    patch(lehr._gpu, "_gpu_at", lambda _: gpu)


def install_for_rank(patch=setattr):
    """With no TF32, so that results are the CPU's. The process has NVIDIA's own NCCL loaded, by PyTorch."""
    os.environ["LEHR_NCCL"] = str(FOLDER.resolve() / "libnccl.so.2")
    patch(torch.backends.cudnn, "allow_tf32", False)
    install(SimulatedGpu(int(os.environ.get("LOCAL_RANK", "0"))), patch)


if __name__ == "__main__":
    install_for_rank()
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
