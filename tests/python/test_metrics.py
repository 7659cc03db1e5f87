"""Each metric of `lehr eval` is scikit-learn's for the answers of `lehr predict`, on 1 and on 3 ranks."""

import json
import subprocess

import numpy as np
import pytest
from launching import COMMAND

metrics = pytest.importorskip("sklearn.metrics")

ROWS = 101
random = np.random.default_rng(0)
X = random.normal(size=(ROWS, 3)).round().astype(np.float32)  # rounded, so that many scores are tied
X[-1] += 0.25  # alone in its batch, this row is summed in another order, which would break a tie
SIGNAL = X @ random.normal(size=(3, 7)) + random.normal(size=(ROWS, 7))


def classes(y, p):
    two = p.shape[1] == 2
    expected = {
        "accuracy": metrics.accuracy_score(y, p.argmax(1)),
        "f1": metrics.f1_score(y, p.argmax(1), average="binary" if two else "macro"),
        "auroc": metrics.roc_auc_score(y, p[:, 1] if two else p, multi_class="ovr"),
        "perplexity": np.exp(metrics.log_loss(y, p)),
    }
    return expected if two else expected | {"top5": metrics.top_k_accuracy_score(y, p, k=5)}


def flags(y, p):
    return {
        "accuracy": metrics.accuracy_score(y, p > 0.5),
        "f1": metrics.f1_score(y, p > 0.5, average="macro"),
        "auroc": metrics.roc_auc_score(y, p),
    }


def numbers(y, p):
    return {
        "mae": metrics.mean_absolute_error(y, p),
        "rmse": metrics.root_mean_squared_error(y, p),
        "r2": metrics.r2_score(y, p),
    }


@pytest.mark.parametrize(
    ("y", "outputs", "reference"),
    [
        (SIGNAL[:, :2].argmax(1), 2, classes),
        (np.where(np.arange(ROWS) < 7, np.arange(ROWS), SIGNAL.argmax(1)), 7, classes),
        ((SIGNAL[:, :3] > 0).astype(int), 3, flags),
        (SIGNAL[:, :2] * [1, 1000] + 5000, 2, numbers),
    ],
    ids=["two classes", "seven classes", "flags", "numbers"],
)
def test_metrics_of_a_table(y, outputs, reference, tmp_path):
    def lehr(*arguments):
        return subprocess.run([COMMAND, *arguments], cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    targets = [f"label{i}" for i in range(outputs if y.ndim > 1 else 1)]
    header = ",".join(["a", "b", "c", *targets])
    np.savetxt(tmp_path / "t.csv", np.column_stack([X, y]), "%.10g", ",", header=header, comments="")
    data = {"name": "table", "path": "t.csv", "eval_path": "t.csv", "targets": targets}
    recipe = {"model": "tabular", "data": data, "batch_size": 20, "max_duration": "1ep", "out": "run"}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    lehr("train", "recipe.yaml")
    lehr("predict", "run", "t.csv", "--output", "answers.npy")
    expected = reference(y, np.load(tmp_path / "answers.npy"))
    for ranks in ("1", "3"):
        found = json.loads(lehr("eval", "run", f"metrics=[{','.join(expected)}]", "--json", "-n", ranks))
        assert {name: found[f"{name}/eval"] for name in expected} == pytest.approx(expected, rel=1e-6)
