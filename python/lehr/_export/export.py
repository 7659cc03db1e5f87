"""The public function, and the file of weights."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lehr._context import Unsupported, warn
from lehr._export.capture import capture
from lehr._export.model_file import model_text

_SOURCE, _WEIGHTS = "model.c", "model.safetensors"
_SAFETENSORS_DTYPES = {
    torch.float64: "F64",
    torch.int64: "I64",
    torch.float32: "F32",
    torch.int32: "I32",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


def _safetensors(state: Mapping[str, torch.Tensor]) -> Iterator[bytes]:
    """The widest dtypes come first, so that each tensor is aligned."""
    tensors = sorted(state.items(), key=lambda item: -item[1].element_size())
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, x in tensors:
        start, end = end, end + x.numel() * x.element_size()
        header[name] = {"dtype": _SAFETENSORS_DTYPES[x.dtype], "shape": list(x.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for _, x in tensors:
        dense = x.contiguous()
        yield bytes((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())) if dense.numel() else b""


def _write(folder: Path, files: Mapping[str, Iterable[bytes]]) -> None:
    """An earlier export stays whole until all of this one is written."""
    folder.mkdir(parents=True, exist_ok=True)
    partial = {name: folder / f".{name}.{os.getpid()}" for name in files}
    try:
        for name, pieces in files.items():
            with partial[name].open("wb") as file:
                file.writelines(pieces)
        for name, path in partial.items():
            path.replace(folder / name)
    finally:
        for path in partial.values():
            path.unlink(missing_ok=True)


def _check_tensor(name: str, x: object) -> None:
    if not isinstance(x, torch.Tensor) or x.layout != torch.strided:
        raise ValueError(f"lehr.export: {name} is a {type(x).__name__}; it must be a dense tensor")
    if not x.is_cpu or x.dtype not in _SAFETENSORS_DTYPES:
        raise ValueError(f"lehr.export: {name} is {x.dtype} on {x.device}; convert it with .float().cpu()")


def _example(example_inputs: torch.Tensor | Sequence[torch.Tensor]) -> torch.Tensor:
    inputs: list[Any] = list(example_inputs) if isinstance(example_inputs, tuple | list) else [example_inputs]
    if len(inputs) != 1:
        raise ValueError(f"lehr.export: it was given {len(inputs)} inputs; wrap the model in one that takes one tensor")
    _check_tensor("the example", inputs[0])
    x = inputs[0].detach()
    return torch.cat([x, x]) if x.shape[:1] == (1,) else x  # PyTorch never makes a size of 1 dynamic


@contextlib.contextmanager
def _restoring(model: nn.Module) -> Iterator[None]:
    """Meanwhile all parameters have gradients, as a recipe may thaw one that is frozen."""
    modes = {module: module.training for module in model.modules()}
    frozen = [p for p in model.parameters() if not p.requires_grad and p.is_floating_point()]
    try:
        for parameter in frozen:
            parameter.requires_grad_(True)
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        for parameter in frozen:
            parameter.requires_grad_(False)
        for module, is_training in modes.items():
            module.training = is_training


def export(
    model: nn.Module,
    example_inputs: torch.Tensor | Sequence[torch.Tensor],
    folder: str | os.PathLike[str],
    *,
    dynamic_axes: Sequence[int] | None = None,
) -> None:
    """Writes model.c and model.safetensors, for `lehr train RECIPE model=FOLDER/model.c`.

    The model takes one tensor. Its result is a tensor, or has one under "logits" or in first place. By default each
    axis of the input is dynamic, as far as the model allows. The model stays as it is.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"lehr.export: the model is a {type(model).__name__}; give a torch.nn.Module")
    model, x = getattr(model, "_orig_mod", model), _example(example_inputs)
    for name, tensor in model.state_dict().items():
        _check_tensor(name, tensor)
    if any(not -x.dim() <= axis < x.dim() for axis in dynamic_axes or ()):
        raise ValueError(f"lehr.export: dynamic_axes is {dynamic_axes}, and the example has {x.dim()} axes")
    axes = list(range(x.dim())) if dynamic_axes is None else sorted({axis % x.dim() for axis in dynamic_axes})
    constants: list[torch.Tensor] = []
    modes = []
    try:
        with _restoring(model):
            for is_training in (True, False):
                model.train(is_training)
                modes.append(capture(model, x, axes, constants))
    except Unsupported as why:
        raise RuntimeError(f"lehr.export: {type(model).__name__} cannot be exported, since {why}") from None
    for axis in axes[:1] if dynamic_axes is None else axes:
        if any(forward.input_sizes[axis].is_Integer for forward in modes):
            warn(f"the exported {type(model).__name__} takes only inputs of the size {x.shape[axis]} on axis {axis}")
    source = model_text(model, modes, x.dtype, constants, _WEIGHTS)
    _write(Path(folder), {_WEIGHTS: _safetensors(model.state_dict()), _SOURCE: [source.encode()]})
