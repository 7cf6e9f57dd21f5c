"""models/tabular.tl on scikit-learn's tables, as pandas saves them, against scikit-learn's own MLP.

Each table gains a text feature and loses a twentieth of its cells. Both learners are scored on the same
held-out rows. The scores are means over ten splits, and `pytest -s` shows them.
"""

import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import (
    compose,
    datasets,
    impute,
    metrics,
    model_selection,
    neural_network,
    pipeline,
    preprocessing,
)

ROOT = Path(__file__).resolve().parents[2]
SPLITS = 10


def untidy(table, source, seed):
    """The text feature takes the place of the column `source`, so a learner that ignores it does worse."""
    table["level"] = pd.qcut(table.pop(source), 3, labels=["low", "middling, or so", "high"]).astype(object)
    return table.mask(np.random.default_rng(seed).random(table.shape) < 0.05)


def tape(folder, command, *arguments):
    line = [
        ROOT / "build/bin/tape",
        command,
        ROOT / "models/tabular.tl",
        *arguments,
        "--device",
        "cpu",
        "--threads",
        "1",
    ]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def tapes_predictions(folder, train, test, flags):
    folder.mkdir()
    train.to_csv(folder / "train.csv")
    test.to_csv(folder / "test.csv")
    training = (
        "-i train.csv --columns label=target --validation 0.2 --batch 16 --epochs 100 --best best.safetensors"
    )
    tape(folder, "train", *training.split(), *flags)
    tape(folder, "run", *"predict --weights best.safetensors -i test.csv -o out.csv".split())
    predictions = pd.read_csv(folder / "out.csv", index_col=0)
    assert predictions.index.equals(test.index)
    return predictions["label"]


def peers_predictions(train, test, learner):
    numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    columns = compose.make_column_transformer((preprocessing.OneHotEncoder(), ["level"]), remainder=numbers)
    train = train.dropna(subset="target")
    return (
        pipeline.make_pipeline(columns, learner)
        .fit(train.drop(columns="target"), train["target"])
        .predict(test)
    )


def classifier(seed):
    return neural_network.MLPClassifier(max_iter=1000, random_state=seed)


def regressor(seed):
    """It does best on this table with scaled targets and early stopping."""
    mlp = neural_network.MLPRegressor(max_iter=1000, early_stopping=True, random_state=seed)
    return compose.TransformedTargetRegressor(mlp, transformer=preprocessing.StandardScaler())


@pytest.mark.parametrize(
    ("load", "source", "flags", "learner", "score"),
    [
        (datasets.load_wine, "proline", [], classifier, metrics.accuracy_score),
        (datasets.load_diabetes, "bmi", ["--set", "classes=0"], regressor, metrics.r2_score),
    ],
    ids=["wine", "diabetes"],
)
def test_it_learns_about_as_well(load, source, flags, learner, score, tmp_path):
    scores = []
    for seed in range(SPLITS):
        whole = load(as_frame=True).frame
        train, test = model_selection.train_test_split(untidy(whole.copy(), source, seed), random_state=seed)
        test, truth = test.drop(columns="target"), whole["target"][test.index]
        ours = tapes_predictions(tmp_path / str(seed), train, test, flags)
        scores.append([score(truth, ours), score(truth, peers_predictions(train, test, learner(seed)))])
    ours, theirs = np.mean(scores, 0)
    print(f"{score.__name__} over {SPLITS} splits: Tape {ours:.3f}, scikit-learn {theirs:.3f}")
    assert ours > theirs - 0.03
