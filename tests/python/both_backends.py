"""both_backends.py SCRIPT ARGUMENT...: runs an example without torch.compile and then with lehr.

Starting its processes costs more than a small run does, so they make both. Lightning starts further ranks with
`sys.argv`, which therefore stays as it is. So variables ask for the simulated GPU, and for an autocast around all.
"""

import argparse
import functools
import os
import sys
import types
from pathlib import Path
from unittest import mock

import simulated_gpu
import torch

if os.environ.get("ON_SIMULATED_GPU"):
    simulated_gpu.install_for_rank()
autocast = torch.autocast("cpu", enabled=bool(os.environ.get("UNDER_AUTOCAST")), cache_enabled=False)
script, *arguments = sys.argv[1:]
code = compile(Path(script).read_text(), script, "exec")
for backend in (["--backend=none"], []):
    parse = functools.partialmethod(argparse.ArgumentParser.parse_args, [*arguments, *backend])
    module = sys.modules["__main__"] = types.ModuleType("__main__")  # where Dynamo's guards look for its globals
    module.__file__ = script
    with mock.patch.object(argparse.ArgumentParser, "parse_args", parse), autocast:
        exec(code, vars(module))
