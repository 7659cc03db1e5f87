#!/usr/bin/env python3
"""Compare `lehr train recipes/table.yaml`, with no other setting, with scikit-learn, and time the loading of a table.

    python tables.py build/lehr [--splits 5] [--rows 1000000] [--only wine] [KEY=VALUE ...]

Each table is split at random, and both sides are scored on the same quarter of its rows, which neither sees in
training. scikit-learn's score is that of its scaled MLP or its linear model, whichever has the better mean. lehr reads
each table as pandas saves it, and as a spreadsheet in Germany would.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

RECIPE = Path(__file__).resolve().parents[1] / "recipes" / "table.yaml"
ACCURACY_MARGIN, R2_MARGIN, LOAD_SECONDS = 0.02, 0.05, 5.0


def customers(rows: int = 2000) -> pd.DataFrame:
    """A made-up table with words, gaps and an identifier."""
    random = np.random.default_rng(0)
    towns = {"Köln": 0.8, "Zürich": -0.9, "Wien": 0.0, "Graz, Süd": 1.4}
    table = pd.DataFrame(
        {
            "customer": [f"C{number:06}" for number in random.permutation(rows)],
            "town": random.choice(list(towns), rows),
            "plan": random.choice(["basic", "plus", "None"], rows),
            "age": random.integers(18, 80, rows).astype(float),
            "income": random.lognormal(10.5, 0.5, rows).round(2),
            "is_member": random.random(rows) < 0.3,
        }
    )
    risk = table.town.map(towns) + (table.age - 50).abs() / 8 - 2 * np.log(table.income / 36000) - 2.2
    risk += np.where(table.plan == "plus", 1.5, -1.0) * np.where(table.is_member, -1, 1)
    table["target"] = np.where(risk + random.logistic(0, 0.4, rows) > 0, "leaves", "stays")
    for name in ("town", "age", "income"):
        table[name] = table[name].mask(random.random(rows) < 0.08)
    return table


# Each table, and whether its target holds classes.
TABLES: dict[str, tuple[Callable[[], pd.DataFrame], bool]] = {
    "wine": (lambda: datasets.load_wine(as_frame=True).frame, True),
    "breast_cancer": (lambda: datasets.load_breast_cancer(as_frame=True).frame, True),
    "diabetes": (lambda: datasets.load_diabetes(as_frame=True).frame, False),
    "customers": (customers, True),
}


def save(table: pd.DataFrame, path: Path, european: bool) -> None:
    if european:
        options = {"sep": ";", "decimal": ",", "float_format": "%.15g", "lineterminator": "\r\n"}
        table.to_csv(path, index=False, encoding="utf-8-sig", **options)
    else:
        table.to_csv(path)


def scikit_learn_scores(train: pd.DataFrame, test: pd.DataFrame, has_classes: bool) -> list[float]:
    inputs = [name for name in train.columns if name not in ("target", "customer")]
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    x, test_x = columns.fit_transform(train[inputs]), columns.transform(test[inputs])
    if has_classes:
        models = [MLPClassifier(random_state=0), LogisticRegression(max_iter=1000)]
        return [float(model.fit(x, train.target).score(test_x, test.target)) for model in models]
    y, test_y = ((part.target - train.target.mean()) / train.target.std() for part in (train, test))
    return [
        float(model.fit(x, y).score(test_x, test_y)) for model in (MLPRegressor(random_state=0), LinearRegression())
    ]


def run(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout


def lehr_score(
    arguments: argparse.Namespace, train: pd.DataFrame, test: pd.DataFrame, has_classes: bool, european: bool
) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save(train, folder / "train.csv", european)
        save(test.drop(columns="target"), folder / "test.csv", european)
        data = [f"data.path={folder}/train.csv", "data.targets=target", f"out={folder}/run"]
        run(arguments.lehr, "train", RECIPE, *data, *arguments.settings)
        lines = run(arguments.lehr, "predict", folder / "run", folder / "test.csv", "--json").splitlines()
    answers = [json.loads(line) for line in lines]
    if has_classes:
        return float(accuracy_score(test.target.astype(str), [answer["classes"][0]["name"] for answer in answers]))
    return float(r2_score(test.target, [answer["prediction"] for answer in answers]))


def compare(arguments: argparse.Namespace, name: str) -> bool:
    make, has_classes = TABLES[name]
    splits = [train_test_split(make(), test_size=0.25, random_state=seed) for seed in range(arguments.splits)]
    mlp, linear = np.mean([scikit_learn_scores(train, test, has_classes) for train, test in splits], axis=0)
    own = [
        np.mean([lehr_score(arguments, train, test, has_classes, european) for train, test in splits])
        for european in (False, True)
    ]
    print(
        f"{name:14} {'accuracy' if has_classes else 'R2':9} lehr {own[0]:.3f}, European {own[1]:.3f};"
        f" scikit-learn's MLP {mlp:.3f}, linear {linear:.3f}"
    )
    return bool(min(own) >= max(mlp, linear) - (ACCURACY_MARGIN if has_classes else R2_MARGIN))


def write_large_table(path: Path, rows: int) -> None:
    """40 columns of floats with all their digits, 5 of whole numbers, 4 of words, and a class."""
    random = np.random.default_rng(0)
    block = pd.DataFrame(random.normal(size=(min(rows, 20000), 39))).add_prefix("x")
    for i in range(5):
        block[f"n{i}"] = random.integers(0, 10 ** (i + 1), len(block))
    for i in range(5):
        block["target" if i == 4 else f"w{i}"] = random.choice(["north", "south", "east", "west"], len(block))
    header, *lines = block.to_csv(index=False).splitlines(keepends=True)
    with path.open("w") as file:
        file.write(f"first,{header}")
        file.writelines(f"{x!r},{lines[row % len(lines)]}" for row, x in enumerate(random.normal(size=rows).tolist()))


def time_loading(arguments: argparse.Namespace) -> bool:
    """A whole run of one step: it also splits the rows, fits the columns and writes its folder."""
    with tempfile.TemporaryDirectory() as name:
        path = Path(name) / "large.csv"
        write_large_table(path, arguments.rows)
        one_step = ["max_duration=1ba", "limit_eval_batches=1", "backend=eager", f"out={name}/run"]
        start = time.perf_counter()
        run(arguments.lehr, "train", RECIPE, f"data.path={path}", *one_step)
        seconds = time.perf_counter() - start
        print(f"{arguments.rows} rows of 50 columns, {path.stat().st_size / 1e6:.0f} MB, load in {seconds:.1f} s")
    return seconds < LOAD_SECONDS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lehr")
    parser.add_argument("settings", nargs="*", help="KEY=VALUE, to try other defaults")
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", nargs="+", choices=[*TABLES, "load"], default=[*TABLES, "load"])
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", message="Stochastic Optimizer")
    results = [time_loading(arguments) if name == "load" else compare(arguments, name) for name in arguments.only]
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
