"""Opens the folder of a run that the first release wrote. Nothing in stored_run/ may ever be written again.

stored_run/run is the folder after 5 steps, without its report, and with FOLDER for the absolute path of its parent.
stored_run/expected.json has what that release made of it, and the metrics of its unbroken run of 9 steps.
"""

import json
import shutil
import tempfile
import unittest
from pathlib import Path

from support import COMMAND, ROOT, run

STORED = ROOT / "tests/release/stored_run"
EXPECTED = json.loads((STORED / "expected.json").read_text())


class StoredRun(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        shutil.copytree(STORED, self.folder, symlinks=True, dirs_exist_ok=True)
        recipe = self.folder / "run/resolved.yaml"
        recipe.write_text(recipe.read_text().replace("FOLDER", str(self.folder)))

    def lehr(self, *arguments):
        return run(COMMAND, *arguments, cwd=self.folder)

    def expect_close(self, got, want):
        """A later release may add keys."""
        if isinstance(want, dict):
            for key in want:
                self.expect_close(got[key], want[key])
        elif isinstance(want, list):
            for pair in zip(got, want, strict=True):
                self.expect_close(*pair)
        elif isinstance(want, float):
            self.assertAlmostEqual(got, want, delta=1e-4)
        else:
            self.assertEqual(got, want)

    def test_it_is_evaluated(self):
        self.expect_close(json.loads(self.lehr("eval", "run", "--json")), EXPECTED["eval"])

    def test_it_predicts(self):
        answer = self.lehr("predict", "run", "images/dark/0.png", "--top", "2", "--json")
        self.expect_close(json.loads(answer), EXPECTED["predict"])

    def test_it_resumes_within_an_epoch_as_the_unbroken_run_went_on(self):
        self.lehr("train", "run/resolved.yaml", "max_duration=9ba", "resume=true")
        self.assertFalse((self.folder / "run/earlier").exists())
        rows = [json.loads(line) for line in (self.folder / "run/metrics.jsonl").read_text().splitlines()]
        self.expect_close(rows, EXPECTED["metrics"])
        self.assertEqual(len((self.folder / "run/metrics.csv").read_text().splitlines()), 1 + len(rows))


if __name__ == "__main__":
    unittest.main()
