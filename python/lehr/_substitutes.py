"""Lets Dynamo capture the layers that it would leave out, or unroll: LSTM, GRU, RNN and CTC.

Dynamo decides on these before any backend sees a graph. So while it compiles a frame for lehr, and only then, it admits
recurrent modules, and PyTorch's composites for them become ops of lehr's own, which hold for all lengths.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from lehr._assertions import keeping_assertions_on_floats
from lehr._checkpoints import allowing_side_effects
from lehr._composites import intercepting
from lehr._context import count_fallback, warn
from lehr._idle_flags import drop_idle_flags
from lehr._internals import InstructionTranslator, VariableBuilder, at_import
from lehr._library import lib
from lehr._sharded_layers import report_sharded_layers

aten = torch.ops.aten
_library = torch.library.Library("lehr", "FRAGMENT")
# The attributes by which Dynamo's wrappers hold a backend.
_WRAPPED = ("_torchdynamo_orig_backend", "_torchdynamo_orig_callable", "compiler_fn", "backend_compile_fn")
_MEAN, _SUM = 1, 2  # ATen's reductions


def _define(name: str, formals: str, float_count: int, example: Callable[..., Tensor]) -> None:
    """An op and its gradient, by the first operands. Neither has a kernel, so they can only be translated."""
    _library.define(f"{name}({formals}) -> Tensor")
    _library.define(f"{name}_backward(Tensor dy, {formals}) -> Tensor[]")

    def example_gradients(dy: Tensor, *arguments: Any) -> list[Tensor]:
        return [x.new_empty(x.shape) for x in arguments[:float_count]]

    def save(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        ctx.save_for_backward(*(x for x in inputs if isinstance(x, Tensor)))
        ctx.settings = [x for x in inputs if not isinstance(x, Tensor)]

    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        arguments = (*ctx.saved_tensors, *ctx.settings)
        return *getattr(torch.ops.lehr, f"{name}_backward")(dy, *arguments), *[None] * (len(arguments) - float_count)

    torch.library.register_fake(f"lehr::{name}", example, lib=_library)
    torch.library.register_fake(f"lehr::{name}_backward", example_gradients, lib=_library)
    torch.library.register_autograd(f"lehr::{name}", backward, setup_context=save, lib=_library)


# Recurrent layers


def _example_states(inputs: Tensor, weight: Tensor, bias: Tensor, initial: Tensor, *_: object) -> Tensor:
    return inputs.new_empty(initial.shape[0], inputs.shape[0] + 1, *initial.shape[1:])


def _run_direction(cell: int, x: Tensor, weights: Sequence[Tensor], initial: Tensor, reverse: bool) -> Sequence[Tensor]:
    """The outputs, and the final states. Their dtype under autocast is eager's."""
    weight_ih, weight_hh, *biases = weights
    if biases and cell != lib.LEHR_CELL_GRU:  # whose reset gate scales only one of the two
        biases = [biases[0] + biases[1]]  # which spares a pass over the inputs
    inputs = torch.nn.functional.linear(x, weight_ih, *biases[:-1])
    bias = biases[-1] if biases else weight_hh.new_zeros(weight_hh.shape[0])
    dtype = weight_hh.dtype
    states = torch.ops.lehr.recurrence(inputs.to(dtype), weight_hh, bias, initial.to(dtype), cell, reverse)
    states = states.to(torch.promote_types(inputs.dtype, initial.dtype) if cell == lib.LEHR_CELL_GRU else inputs.dtype)
    outputs = states[0].narrow(0, 0 if reverse else 1, x.shape[0])
    return outputs, states[:, 0 if reverse else -1]


def _recurrent_layers(cell: int, usual: Callable[..., Any], x: Tensor, hidden: Any, *rest: Any) -> Any:
    parameters, has_biases, layers, dropout, is_training, is_bidirectional, is_batch_first = rest
    directions, count = 1 + is_bidirectional, 4 if has_biases else 2
    if len(parameters) != layers * directions * count:  # it has projections
        return usual(x, hidden, *rest)
    initial, final = torch.stack(hidden if cell == lib.LEHR_CELL_LSTM else [hidden], 1), []
    x = x.transpose(0, 1) if is_batch_first else x
    for layer in range(layers):
        x = torch.dropout(x, dropout, True) if layer and dropout and is_training else x
        outputs = []
        for i in range(layer * directions, (layer + 1) * directions):
            y, states = _run_direction(
                cell, x, parameters[i * count : (i + 1) * count], initial[i], i % directions == 1
            )
            outputs.append(y)
            final.append(states)
        x = torch.cat(outputs, 2)
    return x.transpose(0, 1) if is_batch_first else x, *(torch.stack(states) for states in zip(*final))


def _obstacle_of(layer: nn.RNNBase, frame_values: Iterable[Any]) -> str | None:
    """Packing breaks the graph, so a PackedSequence is among the values that the frame starts with."""
    if layer.proj_size:
        return "lehr lacks proj_size"
    if any(isinstance(x, nn.utils.rnn.PackedSequence) for x in frame_values):
        return "the sizes of a PackedSequence depend on the data"
    return None if all(p.is_cpu for p in layer.parameters()) else "cuDNN is faster than lehr's loop on the host"


def _prepare_recorded_outputs(model: nn.Module) -> None:
    """Transformers adds the hooks for outputs such as a router's logits in the first call, under a lock that Dynamo
    cannot trace. A model of images is asked for its hidden states by the heads that detect and segment."""
    capturing = sys.modules.get("transformers.utils.output_capturing")
    outputs = getattr(type(model), "_can_record_outputs", None) or ()
    if not capturing or not outputs:
        return
    is_asked = any(getattr(model.config, f"output_{name}", False) for name in outputs)
    if is_asked or model.main_input_name == "pixel_values":
        capturing.maybe_install_capturing_hooks(model)


def _wrap_module(usual: Callable[..., Any], builder: Any, module: nn.Module) -> Any:
    _prepare_recorded_outputs(module)
    report_sharded_layers(module)
    if not isinstance(module, nn.RNNBase):
        return usual(builder, module)
    if obstacle := _obstacle_of(module, builder.tx.output.root_tx.f_locals.values()):
        count_fallback(type(module).__name__)
        warn(f"{type(module).__name__} runs in PyTorch, since {obstacle}; the graph breaks around it")
    with torch._dynamo.config.patch(allow_rnn=not obstacle):
        return usual(builder, module)


# CTC


def _padded_targets(targets: Tensor, lengths: Tensor, frames: int) -> tuple[Tensor, Tensor]:
    """From those that follow one another. Of a target that is longer than the frames, only that fact counts."""
    torch._assert_async(lengths.sum() == targets.shape[0], "the targets' lengths do not add up to their count")
    width = torch.sym_min(targets.shape[0], frames + 1)
    places = (lengths.cumsum(0) - lengths).unsqueeze(1) + torch.arange(width, device=targets.device)
    return targets[places.clamp(max=targets.shape[0] - 1)], lengths.clamp(max=width)


def _ctc_loss(usual: Callable[..., Any], log_p: Tensor, targets: Tensor, frames: Any, lengths: Any, *rest: Any) -> Any:
    settings: list[Any] = [*rest, *(0, _MEAN, False)[len(rest) :]]
    blank, reduction, zero_infinity = settings
    if not all(isinstance(x, Tensor) or all(isinstance(n, int) for n in x) for x in (frames, lengths)):
        return usual(log_p, targets, frames, lengths, *rest)
    frames, lengths = (
        (x if isinstance(x, Tensor) else torch.tensor(x)).reshape(-1).to(log_p.device) for x in (frames, lengths)
    )
    batch, targets = log_p if log_p.dim() == 3 else log_p.unsqueeze(1), targets.to(log_p.device)
    padded, used = _padded_targets(targets, lengths, log_p.shape[0]) if targets.dim() == 1 else (targets, lengths)
    losses = torch.ops.lehr.ctc_loss(batch, padded, frames, used, blank, zero_infinity)
    if reduction == _MEAN:
        return (losses / lengths.clamp(min=1)).mean()
    return losses.sum() if reduction == _SUM or log_p.dim() == 2 else losses


def _cumprod_backward(usual: Callable[..., Any], dy: Tensor, x: Tensor, dim: int, y: Tensor) -> Tensor:
    """PyTorch's traced formula has a loop over the length."""
    is_plain = x.dim() > 0 and x.is_floating_point() and not torch.is_grad_enabled()
    return torch.ops.lehr.cumprod_backward(dy, x, dim) if is_plain else usual(dy, x, dim, y)


# The hook


def _substitutes() -> Iterator[tuple[torch._ops.OpOverload, Callable[..., Any]]]:
    for name, cell in (("lstm", "LSTM"), ("gru", "GRU"), ("rnn_tanh", "TANH"), ("rnn_relu", "RELU")):
        yield getattr(aten, name).input, functools.partial(_recurrent_layers, getattr(lib, f"LEHR_CELL_{cell}"))
    yield aten.ctc_loss.Tensor, _ctc_loss
    yield aten.ctc_loss.IntList, _ctc_loss
    yield aten.cumprod_backward.default, _cumprod_backward


def _is_lehrs(backend: Any) -> bool:
    if str(getattr(backend, "__module__", "")).startswith("lehr."):
        return True
    inner = (getattr(backend, name, None) for name in (*_WRAPPED, "__self__", "func"))
    return any(x is not None and x is not backend and _is_lehrs(x) for x in inner)


def _postponing_advice() -> contextlib.AbstractContextManager[Any]:
    """Transformers logs advice through methods that it adds to Logger. Dynamo can call them after the graph."""
    config = torch._dynamo.config
    added = [getattr(logging.Logger, method, None) for method in ("warning_once", "info_once", "warning_advice")]
    return config.patch(reorderable_logging_functions={*config.reorderable_logging_functions, *filter(None, added)})


def _dropping_idle_flags(output: Any) -> contextlib.AbstractContextManager[Any]:
    """Just before Dynamo looks for them. PyTorch 2.7 does not, as it breaks the graph at the flag itself."""
    name = "_check_requires_grad_intermediate_outputs"
    usual = getattr(output, name, None)
    if usual is None:
        return contextlib.nullcontext()

    def check(results: Sequence[Any], *rest: Any) -> None:
        drop_idle_flags(output, results)
        usual(results, *rest)

    return mock.patch.object(output, name, check)


def _formatting_floats_later() -> contextlib.AbstractContextManager[Any]:
    """As in f"{loss.item():.3f}". Dynamo would fail on that, and with no format compile again for each value."""
    converter = torch._dynamo.symbolic_convert
    translators, symbolic = converter.InstructionTranslatorBase, converter.SymNodeVariable
    usual = getattr(translators, "_format_value", None)
    if usual is None:
        return contextlib.nullcontext()

    def format_value(translator: Any, *rest: Any) -> None:
        """With no class for its special case to match, Dynamo formats the value when the frame runs."""
        value = translator.stack[-1]
        is_float = isinstance(value, symbolic) and value.python_type() is float
        with mock.patch.object(converter, "SymNodeVariable", () if is_float else symbolic):
            usual(translator, *rest)

    return mock.patch.object(translators, "_format_value", format_value)


@contextlib.contextmanager
def _compiling_frame(usual: Callable[..., Any], translator: Any) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if _is_lehrs(translator.output.compiler_fn):
            wrap_module = functools.partial(_wrap_module, VariableBuilder.wrap_module)
            stack.enter_context(mock.patch.object(VariableBuilder, "wrap_module", lambda *both: wrap_module(*both)))
            stack.enter_context(_postponing_advice())
            stack.enter_context(_formatting_floats_later())
            stack.enter_context(keeping_assertions_on_floats(translator.output))
            stack.enter_context(allowing_side_effects())
            stack.enter_context(_dropping_idle_flags(translator.output))
            for original, substitute in _substitutes():
                stack.enter_context(intercepting(original, substitute))
        stack.enter_context(usual(translator))
        yield


def register() -> None:
    with at_import():
        states = "Tensor inputs, Tensor weight, Tensor bias, Tensor initial, int cell, bool reverse"
        _define("recurrence", states, 4, _example_states)
        labels = "Tensor log_probs, Tensor targets, Tensor frames, Tensor lengths, int blank, bool zero_infinity"
        _define("ctc_loss", labels, 1, lambda log_p, *_: log_p.new_empty(log_p.shape[1]))
        _library.define("cumprod_backward(Tensor dy, Tensor x, int dim) -> Tensor")
        torch.library.register_fake("lehr::cumprod_backward", lambda dy, x, dim: x.new_empty(x.shape), lib=_library)
        usual = InstructionTranslator.set_current_tx
        InstructionTranslator.set_current_tx = lambda translator: _compiling_frame(usual, translator)
