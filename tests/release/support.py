"""What the tests of a release share. CTest runs each, and names the build's folder in LEHR_BUILD_DIR."""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LEHR_BUILD_DIR", ROOT / "build-check"))
COMMAND = BUILD / "lehr"


def run(*command, status=0, **options):
    """Gives standard output, or standard error if the command is to fail."""
    result = subprocess.run(command, capture_output=True, errors="replace", stdin=subprocess.DEVNULL, **options)
    assert result.returncode == status, f"{command} gave {result.returncode}:\n{result.stdout}{result.stderr}"
    return result.stderr if status else result.stdout


def class_folder(test_class: type[unittest.TestCase]):
    """An empty folder that lasts for the tests of the class."""
    return Path(test_class.enterClassContext(tempfile.TemporaryDirectory()))


def blocks(page, language):
    """The page's fenced examples in that language."""
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def symbols(file, *options):
    """The global names that a file defines, each with its symbol version or an empty string."""
    listing = run("nm", "--defined-only", "--extern-only", *options, file)
    names = re.findall(r"^\w+ [^A] (.+)$", listing, re.MULTILINE)  # an A is a version's own name
    return {name.partition("@")[0]: name.partition("@")[2].lstrip("@") for name in names}
