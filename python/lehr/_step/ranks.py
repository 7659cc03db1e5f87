"""The ranks of a torch.distributed group, for Python and as lehr's collectives."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from lehr._context import Context
from lehr._gpu import gpu_of
from lehr._library import lib
from lehr._step.obstacles import memory_order

_WORTH_NO_COPY = 1 << 18


def is_sharded(tensor: torch.Tensor) -> bool:
    """Whether it is a DTensor, as under FSDP2. Whatever sharded it also exchanges its gradient."""
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def local_part(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to_local() if is_sharded(tensor) else tensor


class Ranks:
    """Every method is collective."""

    def __init__(self, group: dist.ProcessGroup | None, parameter: torch.Tensor) -> None:
        """A group that takes no CPU tensors, as NCCL's, gets the host's data by way of the parameter's device."""
        self.group = group or dist.group.WORLD
        self.rank, self.count = dist.get_rank(self.group), dist.get_world_size(self.group)
        self._gpu = gpu_of([parameter])
        self._carrier = None if "cpu:" in dist.get_backend_config(self.group) else parameter.device

    def carried(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor if the group takes it, and otherwise a copy that it takes."""
        return tensor.to(self._carrier, copy=True) if self._carrier and tensor.is_cpu else tensor

    @staticmethod
    def are_several(group: dist.ProcessGroup | None) -> bool:
        return dist.is_available() and dist.is_initialized() and dist.get_world_size(group) > 1

    def check_alike(self, tensors: dict[str, torch.Tensor]) -> None:
        """lehr exchanges memory as it lies, so the order of the axes counts too."""
        mine = [f"{name} as {t.dtype} {list(t.shape)} in the order {memory_order(t)}" for name, t in tensors.items()]
        everyones: list[Any] = [None] * self.count
        with self._gpu.current() if self._gpu else contextlib.nullcontext():  # NCCL sends objects from the current one
            dist.all_gather_object(everyones, [*mine, "no more tensors"], self.group)
        for rank, theirs in enumerate(everyones):
            for first, other in zip(everyones[0], theirs):
                if first != other:
                    raise ValueError(f"rank 0 has {first}, and rank {rank} has {other}; build one model on all ranks")

    def share(self, tensors: Sequence[torch.Tensor]) -> None:
        """Gives every rank the contents that rank 0 has, of the tensors that are dense and not sharded."""
        bundles = collections.defaultdict(list)  # small tensors of one kind travel together
        for i, x in enumerate(tensors):
            if x.layout == torch.strided and not is_sharded(x):
                bundles[(x.dtype, x.device) if x.nbytes < _WORTH_NO_COPY else i].append(x.data)
        for bundle in bundles.values():
            flat = self.carried(torch.cat([x.reshape(-1) for x in bundle]))
            dist.broadcast(flat.view(torch.uint8), group=self.group, group_src=0)
            for x, part in zip(bundle, flat.split([x.numel() for x in bundle])) if self.rank else ():
                x.copy_(part.view(x.shape))

    def total(self, numbers: Sequence[float]) -> list[float]:
        tensor = self.carried(torch.tensor(numbers, dtype=torch.float64, device="cpu"))
        dist.all_reduce(tensor, group=self.group)
        return tensor.tolist()

    def add_up(self, tensors: Sequence[torch.Tensor]) -> None:
        for work in [dist.all_reduce(tensor, group=self.group, async_op=True) for tensor in tensors]:
            work.wait()


def _bytes_at(address: int, count: int) -> torch.Tensor:
    if count == 0:
        return torch.empty(0, dtype=torch.uint8, device="cpu")
    return torch.frombuffer((ctypes.c_char * count).from_address(address), dtype=torch.uint8)


class _Transfer(NamedTuple):
    works: list[dist.Work]
    received: torch.Tensor
    into: torch.Tensor  # the same, unless the group takes no CPU tensors


class Collectives:
    """A lehr_collectives. Each run of the context must be within `guard`, with Python's signal handlers held back.

    It carries the host's memory. GPUs use it to set up NCCL among the group's ranks, and to agree on errors.
    """

    def __init__(self, ranks: Ranks, context: Context) -> None:
        self._ranks = ranks
        self._transfers: collections.deque[_Transfer] = collections.deque()
        self._error: BaseException | None = None
        self._table = lib.lehr_collectives(rank=ranks.rank, rank_count=ranks.count)
        kinds = dict(self._table._fields_)
        for name in ("start_all_to_all", "start_all_gather", "finish"):  # gloo has threads to make progress
            setattr(self._table, name, kinds[name](self._catching(getattr(self, f"_{name}"))))
        context.check(lib.lehr_set_collectives(context.pointer, self._table))

    def _catching(self, function: Callable[..., None]) -> Callable[..., bool]:
        """ctypes would print an exception, and go on."""

        def callback(_: int, *arguments: int) -> bool:
            try:
                function(*arguments)
            except BaseException as error:
                self._error = self._error or error
                return False
            return True

        return callback

    def _shard_sizes(self, count: int, shard: int) -> list[int]:
        return [max(0, min(shard, count - rank * shard)) for rank in range(self._ranks.count)]

    def _exchange(self, into: torch.Tensor, source: torch.Tensor, coming: list[int], going: list[int]) -> None:
        received, sent = self._ranks.carried(into), self._ranks.carried(source)
        work = dist.all_to_all_single(received, sent, coming, going, self._ranks.group, async_op=True)
        self._transfers.append(_Transfer([work], received, into))

    def _start_all_to_all(self, whole: int, shards: int, count: int, shard: int) -> None:
        sizes = self._shard_sizes(count, shard)
        mine = [sizes[self._ranks.rank]] * self._ranks.count
        self._exchange(_bytes_at(shards, sum(mine)), _bytes_at(whole, count), mine, sizes)

    def _start_all_gather(self, whole: int, count: int, shard: int) -> None:
        """gloo's own takes equal shards only, and copies them twice."""
        sizes, tensor = self._shard_sizes(count, shard), _bytes_at(whole, count)
        if count < _WORTH_NO_COPY:
            mine = tensor.split(sizes)[self._ranks.rank]
            self._exchange(tensor, mine.repeat(len(sizes)), sizes, [len(mine)] * len(sizes))
            return
        group, carried = self._ranks.group, self._ranks.carried(tensor)
        works = [dist.broadcast(x, group=group, async_op=True, group_src=i) for i, x in enumerate(carried.split(sizes))]
        self._transfers.append(_Transfer(works, carried, tensor))

    def _finish(self) -> None:
        works, received, into = self._transfers.popleft()
        for work in works:
            work.wait()
        if received is not into:
            into.copy_(received)

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """Raises what a callback has caught, in place of lehr's report of it."""
        try:
            yield
        finally:
            error, self._error = self._error, None
            self._transfers.clear()
            if error:
                raise error from None
