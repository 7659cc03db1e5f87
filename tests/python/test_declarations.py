"""What Python makes of the headers is what the C compiler makes of them."""

import ctypes
import subprocess
from pathlib import Path

import pytest

from lehr._context import Status
from lehr._declarations import Declarations
from lehr._library import lib

ROOT = Path(__file__).parents[2]


def test_sizes_offsets_and_enumerators(tmp_path):
    facts = {f"sizeof({name})": ctypes.sizeof(getattr(lib, name)) for name in ("lehr_value", "lehr_size")}
    facts |= lib.declarations.constants
    for name in lib.declarations.structs:
        struct = getattr(lib, name)
        facts[f"sizeof({name})"] = ctypes.sizeof(struct)
        for field, kind in struct._fields_:
            facts[f"offsetof({name}, {field})"] = getattr(struct, field).offset
            facts[f"sizeof((({name} *)0)->{field})"] = ctypes.sizeof(kind)
    assert {"offsetof(lehr_report, threads)", "offsetof(lehr_collectives, user)", "LEHR_ERROR_RANKS"} <= facts.keys()
    checks = "".join(f'_Static_assert({fact} == {value}, "{fact}");\n' for fact, value in facts.items())
    (tmp_path / "check.c").write_text(f'#include <stddef.h>\n#include "runtime/front_end.h"\n{checks}')
    subprocess.run(["cc", "-fsyntax-only", f"-I{ROOT}/include", f"-I{ROOT}/src", tmp_path / "check.c"], check=True)


def test_every_function_can_be_declared():
    assert all(callable(getattr(lib, name)) for name in lib.declarations.functions)
    assert (lib.lehr_version.restype, list(lib.lehr_version.argtypes)) == (ctypes.c_char_p, [])
    assert list(lib.lehr_keep.argtypes) == [ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p)]
    assert Status.RANKS == lib.LEHR_ERROR_RANKS


def test_what_is_not_understood_is_refused():
    with pytest.raises(ValueError, match="bits : 3"):
        Declarations("typedef struct { int bits : 3; } lehr_packed;").type("lehr_packed")
    with pytest.raises(AttributeError, match="lehr_nothing"):
        lib.lehr_nothing()
