"""Which tests are quick, and fixtures that several files use."""

import re

import pytest
import torch

import lehr
from lehr._context import Context, shared_context

# `make test` runs these files, but for the tests that are marked as slow. `make test-all` runs the rest.
QUICK = re.compile(r"test_(backend(_aliasing|_ddp|_fallback|_gradients)?|train_step|declarations|release)")


def pytest_itemcollected(item):
    if not QUICK.fullmatch(item.path.stem):
        item.add_marker(pytest.mark.slow)


@pytest.fixture
def no_fallback(capfd, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(lehr._context, "_causes_told", set())
    yield
    assert capfd.readouterr().err == ""


@pytest.fixture
def one_line(capfd, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(lehr._context, "_causes_told", set())

    def check(*words):
        lines = capfd.readouterr().err.splitlines()
        assert len(lines) == 1, lines
        assert lines[0].startswith("lehr: warning: ")
        assert all(word in lines[0] for word in words), lines

    return check


@pytest.fixture
def uncompiled(monkeypatch):
    """On the op-by-op backend, for a test that would compile dozens of graphs and is not about their code."""

    def context(gpu):
        made = Context(gpu)
        made.use_compiler(False)
        return made

    monkeypatch.setattr("lehr._step.lehr_updater.Context", context)
    shared_context.use_compiler(False)
    yield
    shared_context.use_compiler(True)


@pytest.fixture
def missing_ops(monkeypatch):
    """Takes some simple ops from lehr, for the tests of what it does about one that it lacks."""
    for name in ("lgamma", "digamma", "erfinv", "sort.default"):
        monkeypatch.delitem(lehr._rules.registry._rules, (f"aten.{name}", False))
