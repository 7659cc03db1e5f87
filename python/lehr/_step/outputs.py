"""Makes the outputs of Dynamo's graph from a program's results, so that they behave as eager mode's would later on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import sympy
import torch

from lehr._symbols import Source, evaluate


@dataclass(frozen=True)
class View:
    """How a tensor lies in the memory of its base."""

    shape: tuple[sympy.Expr, ...]
    strides: tuple[sympy.Expr, ...]
    offset: sympy.Expr

    @property
    def symbols(self) -> set[sympy.Symbol]:
        return {symbol for number in (*self.shape, *self.strides, self.offset) for symbol in number.free_symbols}

    def of(self, base: torch.Tensor, values: Mapping[sympy.Symbol, int]) -> torch.Tensor:
        shape, strides = ([evaluate(number, values) for number in part] for part in (self.shape, self.strides))
        return base.as_strided(shape, strides, base.storage_offset() + evaluate(self.offset, values))


@dataclass(frozen=True)
class Output:
    """An input, a result or a view of one. So `self.c = self.weight.detach()` goes on showing the weight."""

    position: int
    is_of_input: bool = False
    view: View | None = None
    has_gradient: bool = False
    is_number: bool = False  # one of Python's, which the program gives as a scalar


class _SpentHistory(torch.autograd.Function):
    """A tensor that a model keeps from one step to the next requires a gradient, as in eager mode, until detached."""

    @staticmethod
    def forward(_: Any, anchor: torch.Tensor, held: Sequence[torch.Tensor]) -> torch.Tensor:
        return held[0].detach()

    @staticmethod
    def backward(*_: Any) -> NoReturn:
        raise RuntimeError(
            "TrainStep: the loss depends on a tensor that an earlier step computed, whose backward pass is over; "
            "detach the tensor that the model keeps"
        )


_ANCHOR = torch.zeros((), device="cpu", requires_grad=True)


def make_output(
    output: Output, inputs: Sequence[Any], results: Sequence[torch.Tensor], sources: Mapping[sympy.Symbol, Source]
) -> Any:
    x = (inputs if output.is_of_input else results)[output.position]
    if output.is_number:
        return x.item()
    if output.view:
        values = {symbol: sources[symbol].read(inputs) for symbol in output.view.symbols}
        x = output.view.of(x if output.has_gradient else x.detach(), values)
    return _SpentHistory.apply(_ANCHOR, [x]) if output.has_gradient and not output.is_of_input else x
