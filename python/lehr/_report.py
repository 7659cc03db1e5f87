"""What lehr.explain gives: a copy of the C library's reports, with the keys of `lehr explain --json`."""

from __future__ import annotations

import ctypes
import shutil
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lehr._library import lib
from lehr._replay import Step

_NO_LIMIT = (1 << 63) - 1
_LABEL_COLUMNS = 13
_TOTALS = ("flops", "bytes", "peak_bytes", "tensor_bytes", "sharded_bytes", "sent_bytes")
_OF_PROFILES = ("seconds", "flops_share", "bandwidth_share")
_OF_GPUS = ("registers", "spill_bytes", "shared_bytes")


class Record(dict[str, Any]):
    """A JSON object whose keys are attributes too."""

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            raise AttributeError(f"there is no {key}, but {', '.join(self)}") from None


class Report(Record):
    """Prints as text. docs/pytorch.md lists its keys."""

    text: str

    def __repr__(self) -> str:
        return self.text


def _copy(item: Any, left_out: Sequence[str]) -> Any:
    """A list such as `kernels` has its length in `kernel_count`. A flag such as `is_pinned` loses its prefix."""
    if isinstance(item, bytes):
        return item.decode(errors="replace")
    if not isinstance(item, ctypes.Structure):
        return item
    record = Record()
    for name, *_ in item._fields_:
        if name not in left_out and not name.endswith("_count"):
            value, count = getattr(item, name), getattr(item, f"{name[:-1]}_count", None)
            copy = _copy(value, left_out) if count is None else [_copy(part, left_out) for part in value[:count]]
            record[name.removeprefix("is_")] = copy
    return record


def _columns() -> int:
    return shutil.get_terminal_size((120, 0)).columns


@dataclass(frozen=True)
class Program:
    facts: Record
    text: str


def describe(step: Step, sizes: tuple[int, ...] | None = None) -> Program:
    with step.context.lock:
        report = step.explain(sizes)
        facts = _copy(report, _OF_PROFILES if step.context.gpu else _OF_PROFILES + _OF_GPUS)
        text = lib.lehr_report_text(report, _columns())
        step.context.check()
    for symbol in facts.symbols:
        symbol["max"] = None if symbol.max == _NO_LIMIT else symbol.max
    return Program(facts, text.decode(errors="replace").rstrip())


def _fact(label: str, lines: Sequence[str]) -> list[str]:
    indent = " " * _LABEL_COLUMNS
    return [
        textwrap.fill(
            line,
            max(_columns(), 40),
            initial_indent=indent if i else label.ljust(_LABEL_COLUMNS),
            subsequent_indent=indent + "   ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        for i, line in enumerate(lines or ["none"])
    ]


def _at(record: Record) -> str:
    return f", at {record.where}" if record.where else ""


def _text(report: Report, programs: Sequence[Program], ddp_buckets: Sequence[Record]) -> str:
    """Each program's own text, but for the two facts that only Python knows."""
    parts = []
    for number, program in enumerate(programs, 1):
        own = [line for line in program.text.splitlines() if not line.startswith(("graphs  ", "breaks  "))]
        parts += [f"Program {number} of {len(programs)}", *own, ""] if len(programs) > 1 else own
    parts += _fact("graphs", [str(report.graphs)])
    parts += _fact("breaks", [f"{i}. {b.reason}{_at(b)}" for i, b in enumerate(report.breaks, 1)])
    parts += _fact("fallbacks", [f"{f.op}{_at(f)}, since {f.reason}" for f in report.fallbacks])
    if ddp_buckets:
        parts += _fact("buckets", [f"{b.bytes / 1e6:.3g} MB: {', '.join(b.parameters)}" for b in ddp_buckets])
    return "\n".join(parts)


def make_report(
    programs: Sequence[Program],
    graphs: int,
    breaks: Sequence[Record] = (),
    fallbacks: Sequence[Record] = (),
    ddp_buckets: Sequence[Record] = (),
) -> Report:
    facts = [program.facts for program in programs]
    kernels: list[Record] = []
    for program in facts:
        first = len(kernels)
        kernels += [Record(kernel, sources=[first + source for source in kernel.sources]) for kernel in program.kernels]
    backends = {program.backend for program in facts}
    report = Report(
        backend="cuda"
        if lib.LEHR_BACKEND_CUDA in backends
        else "eager"
        if lib.LEHR_BACKEND_EAGER in backends
        else "cpu",
        graphs=graphs,
        breaks=list(breaks),
        fallbacks=list(fallbacks),
        symbols=list({symbol.name: symbol for program in facts for symbol in program.symbols}.values()),
        kernels=kernels,
        buckets=[*ddp_buckets, *(bucket for program in facts for bucket in program.buckets)],
        **{key: int(sum(program[key] for program in facts)) for key in _TOTALS},
        threads=lib.lehr_thread_count(),
    )
    if report.backend == "cuda":
        report["launches"] = sum(program.launches for program in facts)
    report.text = _text(report, programs, ddp_buckets)
    return report
