"""Opens the runs that the first release wrote. Nothing in stored_run/ or stored_runs/ may ever be written again.

In each, run/ is the folder after 5 steps, without its report, and with FOLDER for the absolute path of its parent.
expected.json has what that release made of it, and the metrics of its run of 9 steps. Those in stored_runs/ were
trained from their recipe.yaml with the argument optimizer.lr=0.05. Their pretrained model and tokenizer are gone.
"""

import json
import shutil
import tempfile
import unittest
from pathlib import Path

from support import COMMAND, ROOT, run

RELEASE = ROOT / "tests/release"


class StoredRun(unittest.TestCase):
    stored = RELEASE / "stored_run"

    def setUp(self):
        self.expected = json.loads((self.stored / "expected.json").read_text())
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        shutil.copytree(self.stored, self.folder, symlinks=True, dirs_exist_ok=True)
        self.replace("run/resolved.yaml", "FOLDER", str(self.folder))

    def lehr(self, *arguments, status=0):
        return run(COMMAND, *arguments, cwd=self.folder, status=status)

    def replace(self, name, old, new):
        path = self.folder / name
        self.assertIn(old, path.read_text())
        path.write_text(path.read_text().replace(old, new))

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

    def expect_evaluation(self, source="run"):
        self.expect_close(json.loads(self.lehr("eval", source, "--json")), self.expected["eval"])

    def expect_prediction(self):
        if "predict" in self.expected:
            arguments = self.expected.get("predict_arguments", ["images/dark/0.png", "--top", "2"])
            self.expect_close(json.loads(self.lehr("predict", "run", *arguments, "--json")), self.expected["predict"])

    def expect_resume(self, *arguments):
        self.lehr("train", *arguments, "max_duration=9ba", "resume=true")
        self.assertFalse((self.folder / "run/earlier").exists())
        rows = [json.loads(line) for line in (self.folder / "run/metrics.jsonl").read_text().splitlines()]
        self.expect_close(rows, self.expected["metrics"])
        self.assertEqual(len((self.folder / "run/metrics.csv").read_text().splitlines()), 1 + len(rows))
        last = {key: value for key, value in self.expected["metrics"][-1].items() if key != "step"}
        self.expect_close(json.loads(self.lehr("eval", "run", "--json")), last)

    def change_what_the_record_knows(self):
        (self.folder / "images/dark/0.png").rename(self.folder / "images/dark/9.png")

    def test_it_is_evaluated_and_predicts_before_and_after_its_migration(self):
        files = {path: path.read_bytes() for path in (self.folder / "run").rglob("*") if path.is_file()}
        for _ in range(2):
            self.expect_prediction()
            self.expect_evaluation()
            self.assertTrue((self.folder / "run/run_record.json").exists())
        self.change_what_the_record_knows()
        self.expect_evaluation()
        self.assertEqual(files, {path: path.read_bytes() for path in files})

    def test_it_resumes_as_that_release_went_on(self):
        self.expect_resume("run/resolved.yaml")


class Arrays(StoredRun):
    stored = RELEASE / "stored_runs/arrays"

    def change_what_the_record_knows(self):
        self.replace("recipe.yaml", "mean: 0.5", "mean: 0")
        self.assertIn(
            "data.mean is 0, but run was trained with 0.5", self.lehr("train", "recipe.yaml", "resume=true", status=2)
        )


class Table(StoredRun):
    stored = RELEASE / "stored_runs/table"

    def change_what_the_record_knows(self):
        header, *rows = (self.folder / "table.csv").read_text().splitlines()
        (self.folder / "table.csv").write_text("\n".join([header, "99,99,1700000000,0,no", *reversed(rows)]))

    def test_its_recipe_evaluates_it_and_resumes_it_unless_a_setting_is_in_doubt(self):
        self.replace("recipe.yaml", "optimizer: adam", "optimizer: {name: adam, lr: 0.001}")
        refusal = self.lehr("train", "recipe.yaml", "resume=true", status=2)
        self.assertIn("optimizer.lr is 0.001, but run was trained with 0.05", refusal)
        self.expect_evaluation("recipe.yaml")
        self.expect_resume("recipe.yaml", "optimizer.lr=5e-2")

    def test_a_group_goes_on_following_the_optimizer(self):
        group = "{match: '*.bias', lr: 0.05, weight_decay: 0, eps: 1e-08, betas: [0.9, 0.999]}"
        self.replace("run/resolved.yaml", "optimizer:\n", f"optimizer:\n  groups: [{group}]\n")
        self.replace("recipe.yaml", "optimizer: adam", "optimizer: {name: adam, groups: [{match: '*.bias'}]}")
        self.lehr("train", "recipe.yaml", "resume=true", "max_duration=6ba", "optimizer.lr=0.25")
        self.assertIn('"lr/group1": 0.25', (self.folder / "run/metrics.jsonl").read_text())

    def test_a_checkpoint_without_its_folder_keeps_its_split(self):
        (self.folder / "run/checkpoints/step-00000005.safetensors").rename(self.folder / "alone.safetensors")
        shutil.rmtree(self.folder / "run")
        self.lehr("train", "recipe.yaml", "optimizer.lr=0.05", "max_duration=9ba", "resume_from=alone.safetensors")
        rows = [json.loads(line) for line in (self.folder / "run/metrics.jsonl").read_text().splitlines()]
        self.expect_close(rows, self.expected["metrics"][6:])

    def test_data_that_changed_before_the_migration_is_refused(self):
        self.change_what_the_record_knows()
        self.assertIn("did not record which", self.lehr("eval", "run", status=2))
        self.assertFalse((self.folder / "run/run_record.json").exists())


class Images(StoredRun):
    stored = RELEASE / "stored_runs/images"

    def change_what_the_record_knows(self):
        (self.folder / "pets/cats/0.png").rename(self.folder / "pets/cats/9.png")
        self.replace("sizes.h", "9", "16")

    def test_a_class_that_was_renamed_before_the_migration_is_refused(self):
        (self.folder / "pets/cats").rename(self.folder / "pets/tabbies")
        self.assertIn("the class 0 of run is cats", self.lehr("eval", "run", status=2))


class Text(StoredRun):
    stored = RELEASE / "stored_runs/text"

    def change_what_the_record_knows(self):
        (self.folder / "tokens").mkdir()
        (self.folder / "tokens/tokenizer.json").write_text("{}")

    def test_its_recipe_resumes_it_with_its_own_settings(self):
        self.expect_resume("recipe.yaml")


class Pretrained(StoredRun):
    stored = RELEASE / "stored_runs/pretrained"

    def change_what_the_record_knows(self):
        path = self.folder / "documents.jsonl"
        path.write_text("".join(reversed(path.read_text().splitlines(keepends=True))))

    def test_its_recipe_resumes_it_with_its_own_settings(self):
        self.expect_resume("recipe.yaml")


if __name__ == "__main__":
    unittest.main()
