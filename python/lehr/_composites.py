"""Keeps some composite ops whole through AOTAutograd, which would take them apart.

While it traces, each becomes an op of lehr's own namespace, and its backward pass a single `lehr.gradients`, which lehr
works out itself. These ops can only be translated: PyTorch has no kernels for them.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx

from lehr._autocast import cast_as_its_parts, current_autocast
from lehr._context import Unsupported
from lehr._internals import FunctionalTensor, at_import, tree_leaves
from lehr._rules.registry import Op, gradients_of, rule, rule_for
from lehr._symbols import hint
from lehr._tensors import check_tensor
from lehr._translate import in_schema_order
from lehr._values import Value

aten = torch.ops.aten
_library = torch.library.Library("lehr", "DEF")


def _always(_: dict[str, Any]) -> bool:
    return True


def _has_constant_weights(arguments: dict[str, Any]) -> bool:
    return arguments["weight"] is None or not arguments["weight"].requires_grad


def _has_fixed_size(arguments: dict[str, Any]) -> bool:
    return all(isinstance(size, int) for size in arguments["output_size"])


# Each with what lehr asks of a call, by the names of its arguments.
_KEPT_WHOLE: dict[torch._ops.OpOverload, Callable[[dict[str, Any]], bool]] = {
    aten.linear.default: _always,
    aten.matmul.default: _always,
    aten.scaled_dot_product_attention.default: _always,
    aten.rms_norm.default: _always,
    aten.cross_entropy_loss.default: _has_constant_weights,
    aten.dropout.default: lambda arguments: arguments["train"] and arguments["p"] != 0,
    aten.max_pool1d.default: _always,
    aten.max_pool2d.default: _always,
    aten.adaptive_avg_pool2d.default: _has_fixed_size,
}


def is_stand_in(target: object) -> bool:
    return getattr(target, "namespace", None) == "lehr"


def _example_result(original: torch._ops.OpOverload, *args: Any, **kwargs: Any) -> tuple[torch.Tensor, torch.Tensor]:
    y = original(*args, **kwargs)
    return y.new_empty_strided(y.shape, y.stride()), y.new_empty(0)


def _record(original: torch._ops.OpOverload, op: Op, *arguments: Any) -> tuple[Value, Value]:
    """The second result is a token, by which `gradients` finds the call."""
    twins = [x.op("detach") if isinstance(x, Value) else x for x in arguments]
    original_rule = rule_for(original, is_complex=False)
    assert original_rule
    y = original_rule(Op(op.graph, original, op.arguments, op.example, op.notes), *twins)
    token = op.graph.full([0], 0, op.dtype)
    op.notes[token] = (y, arguments, twins)
    return y, token


def _define(original: torch._ops.OpOverload) -> torch._ops.OpOverload:
    name, schema = original.overloadpacket.__name__, str(original._schema)
    _library.define(f"{name}{schema[schema.index('(') : schema.index(' -> ')]} -> (Tensor, Tensor)")
    torch.library.register_fake(f"lehr::{name}", functools.partial(_example_result, original), lib=_library)
    rule(f"lehr.{name}")(functools.partial(_record, original))
    return getattr(torch.ops.lehr, name).default


def _example_gradients(token: Any, dy: Any, inputs: Sequence[torch.Tensor], *_: object) -> list[torch.Tensor]:
    return [torch.empty_like(x) for x in inputs]


with at_import():
    _COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
    _STAND_INS = {original: _define(original) for original in _KEPT_WHOLE}
    _library.define("gradients(Tensor token, Tensor dy, Tensor[] inputs, int[] positions, Tensor[] saved) -> Tensor[]")
    torch.library.register_fake("lehr::gradients", _example_gradients, lib=_library)


def operands_read(node: fx.Node) -> list[fx.Node]:
    """Those whose contents eager mode would need for this node of a backward pass."""
    return list(node.args[4]) if node.target is torch.ops.lehr.gradients.default else node.all_input_nodes


def _saved_in_eager_mode(stand_in: torch._ops.OpOverload, differentiated: Sequence[int]) -> Sequence[int]:
    """The positions of the operands that eager mode is sure to save, which the caller therefore leaves as they are."""
    name = stand_in.overloadpacket.__name__
    if name in ("linear", "matmul"):
        return [1 - position for position in differentiated if position < 2]
    return [0] if name in ("rms_norm", "max_pool2d") and 0 in differentiated else []


@rule("lehr.gradients")
def _record_gradients(
    op: Op, token: Value, dy: Value, inputs: Sequence[Value], positions: Sequence[int], saved: Sequence[Value]
) -> list[Value | None]:
    y, arguments, twins = op.note(token)
    if not all(any(x is argument for argument in arguments) for x in (*inputs, *saved)):
        raise Unsupported("an operand is written to before the backward pass")  # as through .data
    return gradients_of(y, [twins[position] for position in positions], dy)


class _Whole(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stand_in: torch._ops.OpOverload, *arguments: Any) -> torch.Tensor:
        formals = stand_in._schema.arguments
        keywords = {formal.name: argument for formal, argument in zip(formals, arguments) if formal.kwarg_only}
        y, ctx.token = stand_in(*arguments[: len(arguments) - len(keywords)], **keywords)
        ctx.stand_in, ctx.arguments = stand_in, arguments
        return y

    @staticmethod
    def backward(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise Unsupported("a gradient is differentiated again")
        positions = [i for i, is_needed in enumerate(ctx.needs_input_grad[1:]) if is_needed]
        inputs = [ctx.arguments[i] for i in positions]
        saved = [ctx.arguments[i] for i in _saved_in_eager_mode(ctx.stand_in, positions)]
        found = dict(zip(positions, torch.ops.lehr.gradients(ctx.token, dy, inputs, positions, saved)))
        return None, *map(found.get, range(len(ctx.arguments)))


def _can_keep(arguments: dict[str, Any]) -> bool:
    """Whether this is AOTAutograd's own call, outside any other transform, on tensors that lehr takes."""
    tensors = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor)]
    is_transformed = torch._C._functorch.peek_interpreter_stack() or torch.autograd.forward_ad._current_level >= 0
    if is_transformed or any(type(tensor) is not FunctionalTensor or tensor.is_complex() for tensor in tensors):
        return False
    try:
        for tensor in tensors:
            check_tensor(tensor)
        return tensors[0].is_floating_point() and all(hint(size) for tensor in tensors for size in tensor.shape)
    except Unsupported:
        return False


def _intercept(original: torch._ops.OpOverload, usual: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    arguments = in_schema_order(original, args, kwargs)
    if _can_keep(arguments) and _KEPT_WHOLE[original](arguments):
        return _Whole.apply(_STAND_INS[original], *cast_as_its_parts(original, arguments, current_autocast()).values())
    return usual(*args, **kwargs)


@contextlib.contextmanager
def intercepting(original: torch._ops.OpOverload, function: Callable[..., Any]) -> Iterator[None]:
    """Calls of a composite go to `function`, behind its usual kernel as a first argument.

    Only tracing consults an op's Python kernels, so eager code is not affected.
    """
    kernels = dict(original.py_kernels)
    usual = kernels.get(_COMPOSITE) or functools.partial(original._op_dk, _COMPOSITE)
    for key in {_COMPOSITE} | ({torch._C.DispatchKey.Autograd} & kernels.keys()):
        original.py_kernels[key] = functools.partial(function, kernels.get(key, usual))
    original._dispatch_cache.clear()
    try:
        yield
    finally:
        original.py_kernels.clear()
        original.py_kernels.update(kernels)
        original._dispatch_cache.clear()


@contextlib.contextmanager
def composites_kept_whole() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for original in _KEPT_WHOLE:
            stack.enter_context(intercepting(original, functools.partial(_intercept, original)))
        yield


def drop_unused_attention_weights(module: fx.GraphModule) -> None:
    """In Dynamo's graph. MultiheadAttention gives its weights by default, and only without them is it one op."""
    function = torch.nn.functional.multi_head_attention_forward
    for node in module.graph.find_nodes(op="call_function", target=function):
        call = inspect.signature(function).bind(*node.args, **node.kwargs)
        is_unused = all(
            user.target is operator.getitem and (user.args[1] == 0 or not user.users) for user in node.users
        )
        # With the weights, a row that is wholly masked gives NaN, and without them zeros.
        has_mask = any(call.arguments.get(name) is not None for name in ("attn_mask", "key_padding_mask"))
        if is_unused and not has_mask and call.arguments.get("need_weights", True):
            call.arguments.update(need_weights=False)
            node.args, node.kwargs = call.args, call.kwargs
    module.recompile()
