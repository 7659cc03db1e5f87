"""both_backends.py SCRIPT ARGUMENT...: runs an example without torch.compile and then with lehr.

Starting its processes costs more than a small run does, so they make both. Lightning starts further ranks with
`sys.argv`, which therefore stays as it is.
"""

import argparse
import functools
import sys
import types
from pathlib import Path
from unittest import mock

script, *arguments = sys.argv[1:]
code = compile(Path(script).read_text(), script, "exec")
for backend in (["--backend=none"], []):
    parse = functools.partialmethod(argparse.ArgumentParser.parse_args, [*arguments, *backend])
    module = sys.modules["__main__"] = types.ModuleType("__main__")  # where Dynamo's guards look for its globals
    module.__file__ = script
    with mock.patch.object(argparse.ArgumentParser, "parse_args", parse):
        exec(code, vars(module))
