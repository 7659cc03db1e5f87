"""Stands in for PyTorch's CUDA kernels, beside the simulator's stand-in for CUDA's runtime.

Each op downloads its tensors' storages on the current stream, runs on the CPU, and uploads what it has written.
"""

import ctypes
import functools
import warnings

import torch
from torch.utils._pytree import tree_leaves, tree_map

UPLOAD, DOWNLOAD = 1, 2
WITHOUT_A_KERNEL = {"empty", "empty_strided", "resize_", "set_", "record_stream", "_fused_sdp_choice"}
_library = torch.library.Library("aten", "IMPL")


def _copy(to, source, direction, device):
    with torch.cuda.device(device):
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        addresses, count = (ctypes.c_void_p(x.data_ptr()) for x in (to, source)), ctypes.c_size_t(source.nbytes())
        assert ctypes.CDLL(None).cudaMemcpyAsync(*addresses, count, direction, stream) == 0


class _Call:
    def __init__(self):
        self.device, self.storages, self.originals = None, {}, {}

    def download(self, x):
        if isinstance(x, torch.device):
            self.device = x
            return torch.device("cpu")
        if not (isinstance(x, torch.Tensor) and x.is_cuda):
            return x
        self.device, storage = x.device, x.untyped_storage()
        if storage not in self.storages:
            self.storages[storage] = torch.UntypedStorage(storage.nbytes())
            _copy(self.storages[storage], storage, DOWNLOAD, x.device)
        twin = torch.empty(0, dtype=x.dtype).set_(self.storages[storage], x.storage_offset(), x.shape, x.stride())
        self.originals[twin] = x
        return twin

    def write_back(self, twin):
        if (x := self.originals.get(twin)) is not None:
            x = x if x.shape == twin.shape else x.resize_(twin.shape)
            _copy(x.untyped_storage(), twin.untyped_storage(), UPLOAD, x.device)

    def upload(self, y):
        if not isinstance(y, torch.Tensor) or y in self.originals:
            return self.originals.get(y, y)
        y = y.clone()
        x = torch.empty_strided(y.shape, y.stride(), dtype=y.dtype, device=self.device)
        _copy(x.untyped_storage(), y.untyped_storage(), UPLOAD, x.device)
        return x


def _run(op, *args, **kwargs):
    with torch._C._AutoDispatchBelowAutograd(), torch._C._DisableAutocast():
        call = _Call()
        args, kwargs = tree_map(call.download, (args, kwargs))
        results = op(*args, **kwargs)
        written = [
            args[i] if i < len(args) else kwargs.get(formal.name)
            for i, formal in enumerate(op._schema.arguments)
            if formal.alias_info and formal.alias_info.is_write
        ]
        for twin in tree_leaves(written):
            call.write_back(twin)
        return tree_map(
            lambda y: y if any(y is x for x in written) and y not in call.originals else call.upload(y), results
        )


def install():
    names = [*torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"), "aten::copy_"]
    with warnings.catch_warnings(action="ignore"):  # of each kernel that is replaced
        for name in (name.removeprefix("aten::") for name in names if name.startswith("aten::")):
            packet, _, overload = name.partition(".")
            op = getattr(getattr(torch.ops.aten, packet), overload or "default")
            if packet not in WITHOUT_A_KERNEL and not op.is_view:
                _library.impl(name, functools.partial(_run, op), "CUDA")
