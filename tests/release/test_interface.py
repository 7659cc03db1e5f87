"""The help, the man page and the command agree on the flags, and the libraries export only what is theirs."""

import re
import unittest
from itertools import combinations

from support import BUILD, COMMAND, ROOT, run, symbols

LIBRARIES = [BUILD / "liblehr.so", BUILD / "liblehr_train.so"]


def flags():
    """Each command's, as its help shows them: a name, and whether it takes a value."""
    for command in dict.fromkeys(re.findall(r"^(?:usage:)? +lehr ([a-z]+)", run(COMMAND, "--help"), re.MULTILINE)):
        for flag, value in re.findall(r"^  (--?[a-z-]+)( [A-Z]+)?", run(COMMAND, command, "--help"), re.MULTILINE):
            yield command, flag, bool(value)


class Interface(unittest.TestCase):
    def expect_none(self, lines, complaint):
        if lines:
            self.fail("\n".join([complaint, *sorted(lines)]))

    def test_each_flag_of_the_help_is_taken(self):
        for command, flag, has_value in flags():
            self.assertIn("usage:", run(COMMAND, command, flag, *["1"] * has_value, "--help"))

    def test_the_man_page_has_each_flag_with_its_commands(self):
        page = (ROOT / "docs/lehr.1.in").read_text().replace("\\-", "-")
        entries = re.findall(r"^\\fB(-[a-z-]+)\\fP( \\fI\w+\\fP)? \((.+)\)$", page, re.MULTILINE)
        described = [(name, flag, bool(value)) for flag, value, names in entries for name in names.split(", ")]
        self.assertCountEqual(described, list(flags()))

    def test_the_libraries_export_only_lehr_names(self):
        for library in [*LIBRARIES, *BUILD.glob("liblehr_mpi.so")]:
            strangers = [name for name in symbols(library, "--dynamic") if not name.startswith("lehr_")]
            self.expect_none(strangers, f"{library.name} exports:")

    def test_no_name_is_defined_twice(self):
        """The linker would not object, and the loader would give everyone the first."""
        defined = {library.name: set(symbols(library, "--dynamic")) for library in LIBRARIES}
        defined["lehr"] = {name for name, version in symbols(COMMAND).items() if not version}  # else a library's data
        for a, b in combinations(defined, 2):
            self.expect_none(defined[a] & defined[b], f"both {a} and {b} define:")


if __name__ == "__main__":
    unittest.main()
