"""Where the loss is, in what a loss function gives."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping, MutableMapping
from typing import Any, NamedTuple

import torch


class Score(NamedTuple):
    """A loss of `sum / weight`, such as a sum over tokens and their count.

    An update divides the sums of all its microbatches and ranks by their weights. A plain loss has the weight 1.
    """

    sum: torch.Tensor
    weight: torch.Tensor | float


def _key_of_loss(result: Any) -> str | int | None:
    if isinstance(result, Mapping) and "loss" in result:
        return "loss"
    return 0 if isinstance(result, (tuple, list)) and not isinstance(result, Score) and len(result) > 0 else None


def _loss_in(result: Any) -> Any:
    key = _key_of_loss(result)
    return result if key is None else result[key]


def _checked_score(result: Any) -> Score:
    loss = _loss_in(result)
    total, weight = (loss.sum, loss.weight) if isinstance(loss, Score) else (loss, 1)
    if not isinstance(total, torch.Tensor):
        raise TypeError(
            f"loss_fn gave a {type(total).__name__} for the loss; return a scalar tensor or a lehr.Score, alone, "
            'first in a tuple, or under "loss" in a dict'
        )
    shape = list(weight.shape) if isinstance(weight, torch.Tensor) else []
    if total.numel() != 1 or any(size != 1 for size in shape):
        raise ValueError(
            f"loss_fn gave a loss of shape {list(total.shape)} with a weight of shape {shape}; reduce each to a scalar"
        )
    return Score(total, weight)


def score_of(result: Any) -> Score:
    """As two scalar tensors. Dynamo traces this."""
    total, weight = _checked_score(result)
    if not isinstance(weight, torch.Tensor):
        weight = torch.ones((), dtype=torch.float64, device=total.device) * weight
    return Score(total.reshape(()), weight.detach().reshape(()))


def sum_and_weight(result: Any) -> tuple[torch.Tensor, float]:
    """The sum has one element, and autograd's history."""
    total, weight = _checked_score(result)
    return total, float(weight.detach() if isinstance(weight, torch.Tensor) else weight)


def _rebuilt(like: Any, parts: list[Any]) -> Any:
    """A tuple or a list of the same type."""
    return getattr(like, "_make", type(like))(parts)


def _fields_to_detach(result: Any) -> list[str]:
    if dataclasses.is_dataclass(result) and not isinstance(result, type):
        return [field.name for field in dataclasses.fields(result) if hasattr(result, field.name)]
    attributes = {} if callable(result) else getattr(result, "__dict__", {})
    return [name for name, x in attributes.items() if isinstance(x, torch.Tensor) and x.requires_grad]


def detached(result: Any) -> Any:
    """With the tensors in its tuples, lists, dicts and dataclasses detached, and those that another object holds."""
    if isinstance(result, torch.Tensor):
        return result.detach()
    if isinstance(result, tuple | list):
        return _rebuilt(result, [detached(part) for part in result])
    if isinstance(result, MutableMapping):
        result = copy.copy(result)
        for key in list(result):
            result[key] = detached(result[key])
    elif names := _fields_to_detach(result):
        result = copy.copy(result)
        for name in names:
            object.__setattr__(result, name, detached(getattr(result, name)))
    return result


def with_plain_loss(result: Any) -> Any:
    """With a Score replaced by its quotient."""
    key, loss = _key_of_loss(result), _loss_in(result)
    if not isinstance(loss, Score):
        return result
    quotient = loss.sum / loss.weight
    if key is None:
        return quotient
    if isinstance(result, tuple):
        return _rebuilt(result, [quotient, *result[1:]])
    result = copy.copy(result)
    result[key] = quotient
    return result
