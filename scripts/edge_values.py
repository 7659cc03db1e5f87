"""Refills the tensors of an OpInfo sample with the values at which ops go wrong, and judges the results.

A refilled sample keeps its shapes, strides and other arguments, so a function that is compiled once takes all of them.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils._pytree import tree_leaves, tree_map_only

RTOL, ATOL = 2e-4, 2e-5
_FLOAT = torch.finfo(torch.float32)


@dataclass(frozen=True)
class Kind:
    values: Sequence[float]  # each is used with both signs
    share: float  # of a tensor's elements that are replaced


KINDS = {
    "all zeros": Kind([0], 1),
    "some zeros": Kind([0], 0.5),
    "ties": Kind([1, 2], 1),
    "corners": Kind([0, 0.5, 1, 1.5, 2.5, 3, 6, 20], 1),  # of activations and of rounding
    "ends of domains": Kind([0, 1, 1 - _FLOAT.eps / 2, 1 + _FLOAT.eps], 0.7),
    "near zero": Kind([1e-3, 1e-5, 1e-6, 1e-8], 1),
    "near underflow": Kind([1e-19, 1e-23, _FLOAT.tiny, 1e-42], 1),
    "exp near overflow": Kind([44, 45, 87, 88.5, 89, 89.3, 104, 200], 0.7),
    "near overflow": Kind([2**23 + 1, 1e10, 1e19, 2e19, 1e30, _FLOAT.max], 0.3),
    "infinite": Kind([math.inf], 0.2),
    "not a number": Kind([math.nan], 0.1),
    "zeros and not finite": Kind([0, 1, math.inf, math.nan], 1),
}
# Whether a sum of terms just below the largest float overflows depends on their order. These stay clear of that, and
# their squares and products still overflow.
_FOR_SUMS = {"near overflow": Kind([2**23 + 1, 1e12, 1e29], 0.3)}

# The kinds that some ops do not get, by a part of their names.
_NOT_FINITE = ("infinite", "not a number", "zeros and not finite")
_LEFT_OUT = {
    "polynomial|zeta": ("near overflow", *_NOT_FINITE),  # PyTorch's loops would not end
    "grid_sample": ("near overflow", *_NOT_FINITE),  # PyTorch converts them to indices, and may crash
}


def copied(arguments: Any, dtype: torch.dtype = torch.float32, fill: Callable[[torch.Tensor], Any] = id) -> Any:
    """New leaves that lie in memory as the old ones do, with `dtype` for float32. `fill` may change each storage."""

    def copy(x: torch.Tensor) -> torch.Tensor:
        if x.layout != torch.strided:
            return x
        storage = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage()).clone()
        if x.dtype == torch.float32:
            fill(storage)
            storage = storage.to(dtype)
        return storage.as_strided(x.shape, x.stride(), x.storage_offset()).detach().requires_grad_(x.requires_grad)

    return tree_map_only(torch.Tensor, copy, arguments)


def in_other_loops(op: Any, function: Callable[..., Any]) -> list[Callable[..., Any]]:
    """The function as PyTorch's scalar loops compute it, and its vector loops. At NaN and at -0 the two may differ."""

    def with_gaps(x: torch.Tensor) -> torch.Tensor:
        return torch.stack([x, x.detach()], -1)[..., 0]

    def scalar(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = tree_map_only(torch.Tensor, with_gaps, (args, kwargs))
        return function(*args, **kwargs)

    def vector(*args: Any, **kwargs: Any) -> torch.Tensor:
        shape = torch.broadcast_shapes(*(x.shape for x in args if isinstance(x, torch.Tensor)))
        args = tree_map_only(torch.Tensor, lambda x: torch.cat([x.expand(shape).flatten(), x.new_ones(64)]), args)
        return function(*args, **kwargs)[: shape.numel()].view(shape)

    def fused(*args: Any, **kwargs: Any) -> torch.Tensor:
        """Attention takes its fused kernel only for four axes. That one skips masked scores, as lehr does."""
        batch = torch.broadcast_shapes((1,), *(x.shape[:-3] for x in args[:3]))
        y = function(*(x.expand(*batch, *x.shape[-3:]).contiguous() for x in args[:3]), *args[3:], **kwargs)
        return y if any(x.dim() > 3 for x in args[:3]) else y[0]

    if op.name.endswith("scaled_dot_product_attention"):
        return [scalar, fused]
    return [scalar, vector] if is_elementwise(op) else [] if "as_strided" in op.name else [scalar]


def _own_corners(op: Any, arguments: Any) -> list[float]:
    """The ends of the op's domain, and the numbers that it is given, such as a clamp's bounds."""
    numbers = [*(getattr(op, "domain", None) or ()), *tree_leaves(arguments)]
    return [float(x) for x in numbers if type(x) in (int, float) and abs(x) <= _FLOAT.max]


def _refilled(arguments: Any, kind: Kind, chosen: Sequence[bool], generator: torch.Generator) -> Any:
    values, is_chosen = torch.tensor([sign * float(x) for x in kind.values for sign in (1, -1)]), iter(chosen)

    def fill(storage: torch.Tensor) -> None:
        if next(is_chosen) and storage.numel():
            order = torch.randperm(storage.numel(), generator=generator)
            places = order[: math.ceil(storage.numel() * kind.share)]
            storage[places] = values[torch.randint(len(values), places.shape, generator=generator)]

    return copied(arguments, fill=fill)


def edge_cases(op: Any, arguments: Any, seed: int = 0) -> Iterator[tuple[str, Any]]:
    """A name and a copy of `arguments` for each kind of value: in all float tensors, and then in each of them alone.

    `arguments` is any tree, such as `((sample.input, *sample.args), sample.kwargs)`. Eager mode may refuse a case.
    """
    tensors = [x for x in tree_leaves(arguments) if isinstance(x, torch.Tensor) and x.layout == torch.strided]
    count = sum(x.dtype == torch.float32 for x in tensors)
    choices = {"all tensors": [True] * count} if count else {}
    if count > 1:
        choices |= {f"tensor {i}": [i == j for j in range(count)] for i in range(min(count, 3))}
    own = _own_corners(op, arguments)
    generator = torch.Generator().manual_seed(seed)
    kinds = KINDS if is_elementwise(op) else KINDS | _FOR_SUMS
    left_out = [name for pattern, names in _LEFT_OUT.items() if re.search(pattern, op.name) for name in names]
    kinds = {name: kind for name, kind in kinds.items() if name not in left_out}
    for name, kind in (kinds | ({"its own numbers": Kind(own, 0.7)} if own else {})).items():
        for where, chosen in choices.items():
            yield f"{name} in {where}", _refilled(arguments, kind, chosen, generator)


def is_elementwise(op: Any) -> bool:
    return isinstance(op, UnaryUfuncInfo | BinaryUfuncInfo)


def _agrees(found: torch.Tensor, eager: torch.Tensor, exact: torch.Tensor, elementwise: bool) -> torch.Tensor:
    """For each element, whether it is eager's, or about as near to the float64 result as eager's is."""
    rounded = exact.to(eager.dtype).double()
    found, eager, exact = found.double(), eager.double(), exact.double()
    largest, own_error = eager.abs().nan_to_num(0, 0).max().item(), (eager - exact).abs().nan_to_num(0, 0)
    if elementwise:  # it owes small results their leading digits
        atol, is_right = ATOL * min(largest, 1), torch.tensor(False)
    else:  # a sum is as exact as its largest term, and the order of its terms decides between an infinity and NaN
        atol, is_right, own_error = ATOL * max(largest, 1), ~found.isfinite() & ~eager.isfinite(), own_error.max()
    for wanted in (eager, rounded):
        is_right = is_right | torch.isclose(found, wanted, RTOL, max(atol, _FLOAT.tiny), equal_nan=True)
    return is_right | ((found - exact).abs() <= 2 * own_error)


def _plain(x: torch.Tensor) -> torch.Tensor:
    x = x.detach().to_dense().resolve_conj()
    return torch.view_as_real(x) if x.is_complex() else x


def difference(
    found: Any, eager: Any, exact: Any, *, elementwise: bool, checks_signs: bool = False, others: Sequence[Any] = ()
) -> str | None:
    """How a result or a gradient is wrong, if it is.

    `exact` is eager's in float64, or `eager` again, and `others` are eager's `in_other_loops`. With `checks_signs`, a
    zero must have the sign on which they all agree.
    """
    if not isinstance(eager, torch.Tensor) or not isinstance(found, torch.Tensor):
        is_same = type(found) is type(eager) and (found == eager or (found != found and eager != eager))
        return None if is_same else f"it is {found!r:.40}, and in eager mode {eager!r:.40}"
    if (found.dtype, found.shape) != (eager.dtype, eager.shape):
        return f"it is {found.dtype} {list(found.shape)}, and in eager mode {eager.dtype} {list(eager.shape)}"
    if not eager.numel():
        return None
    references = (x if isinstance(x, torch.Tensor) and x.shape == eager.shape else eager for x in (exact, *others))
    found, eager, exact, *others = map(_plain, (found, eager, *references))
    if eager.is_floating_point():
        is_right = torch.stack([_agrees(found, wanted, exact, elementwise) for wanted in (eager, *others)]).any(0)
        if checks_signs:
            has_a_sign = [found.signbit() == wanted.signbit() for wanted in (eager, exact, *others)]
            is_right &= (found != 0) | (eager != 0) | torch.stack(has_a_sign).any(0)
    else:
        is_right = torch.stack([found == wanted for wanted in (eager, exact, *others)]).any(0)
    if is_right.all():
        return None
    at = tuple((~is_right).nonzero()[0].tolist())
    return f"at {list(at)} it is {found[at].item():.7g}, and in eager mode {eager[at].item():.7g}"
