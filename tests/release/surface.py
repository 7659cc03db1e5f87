"""Finds what lehr offers today, as the lines of promises.txt. Run as a program, it adds the new ones to that file."""

import ast
import json
import re
import tempfile
from itertools import pairwise
from pathlib import Path

from support import BUILD, COMMAND, ROOT, run, symbols

PROMISES = Path(__file__).with_name("promises.txt")

# C.

HEADER = ("-std=c17", f"-I{ROOT}/include", "-include", "lehr/lehr.h")
# Only the library makes these, one at a time, so they grow at the end.
OPEN_ENDED = {"lehr_custom_type", "lehr_model_recipe", "lehr_pretrained", "lehr_report", "lehr_train_state"}
UNPROMISED_MACRO = re.compile(r"LEHR_(H|\w+_H|HERE\w*|PRINTF|COUNT_OF|LIST_OF|ZEROED|NO_SOURCE_LINES)")


def _type(node):
    return node["type"]["qualType"].replace("_Bool", "bool")


def _members(node, kind):
    return [member for member in node.get("inner", []) if member["kind"] == kind]


def _declarations():
    """Clang's nodes by name. A struct or an enum with no tag has the name of its typedef, which follows it."""
    dump = run("clang", *HEADER, "-DLEHR_NO_SOURCE_LINES", "-fsyntax-only", "-Xclang", "-ast-dump=json", "-xc", "-")
    nodes, found = json.loads(dump)["inner"], {}
    for previous, node in pairwise(nodes):
        if node.get("name", "").startswith("lehr_"):
            is_nameless = previous["kind"] in ("RecordDecl", "EnumDecl") and "name" not in previous
            found[node["name"]] = previous if is_nameless else node
    return found


def _printed(lines, folder):
    """Each line is a format for printf, with C expressions for its numbers."""
    calls = "".join(
        f'printf("{text}\\n"{"".join(f", (long)({number})" for number in numbers)});\n' for text, *numbers in lines
    )
    program = folder / "print"
    program.with_suffix(".c").write_text(f"#include <stdio.h>\nint main(void) {{\n{calls}}}\n")
    run("clang", *HEADER, program.with_suffix(".c"), "-o", program)
    return run(program).splitlines()


def _struct(name, fields):
    """A field's bytes include the padding after it, which holds garbage and so can never take a new field."""
    yield (
        (f"struct {name}: grows at its end",)
        if name in OPEN_ENDED
        else (f"struct {name}: %ld bytes", f"sizeof({name})")
    )
    starts = [f"offsetof({name}, {field['name']})" for field in fields]
    for field, start, end in zip(fields, starts, [*starts[1:], f"sizeof({name})"]):
        if field["name"] != "reserved":
            yield f"field {name}.{field['name']}: {_type(field)}, in bytes %ld to %ld", start, end


def _c_lines():
    exporters = {
        name: library
        for library in ("liblehr", "liblehr_train")
        for name, version in symbols(BUILD / f"{library}.so", "--dynamic").items()
        if "PRIVATE" not in version
    }
    for name, node in _declarations().items():
        if node["kind"] == "FunctionDecl":
            home = "inline" if node.get("inline") else exporters.get(name, "in no library")
            yield (f"function {name}: {_type(node)}, {home}",)
        elif node["kind"] == "EnumDecl":
            for constant in _members(node, "EnumConstantDecl"):
                yield f"enum {name}: {constant['name']} is %ld", constant["name"]
        elif fields := _members(node, "FieldDecl"):
            yield from _struct(name, fields)
        else:
            yield (f"type {name}: {_type(node)}",)


def _macros():
    definitions = run("clang", *HEADER, "-E", "-dM", "-xc", "-")
    for name, text in re.findall(r"^#define (LEHR_\w+) ?(.*)$", definitions, re.MULTILINE):
        is_fixed = name != "LEHR_VERSION" and re.fullmatch(r'\d+|\(-\d+\)|".*"', text)
        if not UNPROMISED_MACRO.fullmatch(name):
            yield f"macro {name}: {text}" if is_fixed else f"macro {name}"


# The command.


def flags():
    """Each command's, as its help shows them: a name, and whether it takes a value."""
    for command in dict.fromkeys(re.findall(r"^(?:usage:)? +lehr ([a-z]+)", run(COMMAND, "--help"), re.MULTILINE)):
        for flag, value in re.findall(r"^  (--?[a-z-]+)( [A-Z]+)?", run(COMMAND, command, "--help"), re.MULTILINE):
            yield command, flag, bool(value)


# Recipes. A wrong key, or a wrong choice, is answered with all the right ones.

WRONG = "qqqqqqqq"
RECIPE = """
model: mnist_model
data: {name: synthetic}
batch_size: 1
max_duration: 1ba
"""
# The keys of these sections depend on their `name`.
KINDS = ("model", "data", "loss", "optimizer", "scheduler")
# Each with the settings that it needs.
OTHER_SECTIONS = {
    "": (),
    "early_stopping.": (),
    "model_summary.": (),
    "model.rope_scaling.": ("model.name=llama",),
    "optimizer.groups.of_sgd.": ("optimizer.groups.of_sgd.match=*",),
    "optimizer.groups.of_adam.": ("optimizer.groups.of_adam.match=*", "optimizer.name=adam"),
}
OTHER_CHOICES = (
    "backend",
    "dynamic",
    "best_mode",
    "early_stopping.mode",
    "algorithms.gradient_clipping.clipping_type",
    "algorithms.progressive_resizing.mode",
)


def _recipe_lines(folder):
    (folder / "recipe.yaml").write_text(RECIPE)

    def offered(*settings):
        error = run(COMMAND, "explain", "recipe.yaml", *settings, status=2, cwd=folder)
        assert WRONG in error, error
        return [] if "takes none" in error else re.split(", | or ", error.strip().rpartition("; use ")[2])

    def keys(section, *settings):
        return offered(*settings, f"{section}{WRONG}=1")

    for kind in KINDS:
        for name in offered(f"{kind}.name={WRONG}"):
            yield from (f"key {kind}.{key}, for {name}" for key in keys(f"{kind}.", f"{kind}.name={name}"))
    for name in keys("algorithms."):
        yield f"key algorithms.{name}"
        yield from (f"key algorithms.{name}.{key}" for key in keys(f"algorithms.{name}."))
    for section, settings in OTHER_SECTIONS.items():
        yield from (f"key {section}{key}" for key in keys(section, *settings))
    for key in OTHER_CHOICES:
        yield from (f"choice {key}: {choice}" for choice in offered(f"{key}={WRONG}"))


# Python, from its source, which needs no PyTorch.


def _parameters(name, function):
    """A line for each, so that more can follow. One with no default is part of the first line."""
    arguments = function.args
    positional = [a.arg for a in (*arguments.posonlyargs, *arguments.args) if a.arg != "self"]
    defaults = dict(zip(reversed(positional), reversed(arguments.defaults)))
    defaults |= {a.arg: default for a, default in zip(arguments.kwonlyargs, arguments.kw_defaults) if default}
    required = [a for a in (*positional, *(a.arg for a in arguments.kwonlyargs)) if a not in defaults]
    rest = [stars + a.arg for stars, a in (("*", arguments.vararg), ("**", arguments.kwarg)) if a]
    yield f"python {name}({', '.join(required + rest)})"
    for argument, default in defaults.items():
        place = f", at position {positional.index(argument)}" if argument in positional else ""
        yield f"python {name}: {argument}={ast.unparse(default)}{place}"


def _python_lines(name, definition):
    if isinstance(definition, ast.FunctionDef) and "property" not in map(ast.unparse, definition.decorator_list):
        yield from _parameters(name, definition)
        return
    yield f"python {name}"
    for member in definition.body if isinstance(definition, ast.ClassDef) else ():
        word = ast.unparse(member.target) if isinstance(member, ast.AnnAssign) else getattr(member, "name", "_")
        if not word.startswith("_") or word in ("__init__", "__call__"):
            yield from _python_lines(f"{name}.{word}", member)


def _python_names():
    def statements(module):
        return ast.parse((ROOT / "python" / module.replace(".", "/")).with_suffix(".py").read_text()).body

    for statement in statements("lehr.__init__"):
        for alias in statement.names if isinstance(statement, ast.ImportFrom) else ():
            (definition,) = (s for s in statements(statement.module) if getattr(s, "name", None) == alias.name)
            yield from _python_lines(f"lehr.{alias.name}", definition)


def offered():
    with tempfile.TemporaryDirectory() as folder:
        lines = {*_printed(_c_lines(), Path(folder)), *_macros(), *_recipe_lines(Path(folder)), *_python_names()}
    return lines | {f"flag {command} {flag}{' VALUE' * has_value}" for command, flag, has_value in flags()}


def promised():
    return set(PROMISES.read_text().splitlines())


if __name__ == "__main__":
    PROMISES.write_text("".join(f"{line}\n" for line in sorted(promised() | offered())))
