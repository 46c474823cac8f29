"""Every command in sequence. The saved model stores the reader arguments, so later commands omit them."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import hypergnn as hg
from hypergnn.cli import app


def run_command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)])
    assert result.exit_code == 0, result.exception
    return result.output


@pytest.fixture(autouse=True)
def short_training(monkeypatch):
    monkeypatch.setattr(
        hg, "AutoGNN", partial(hg.AutoGNN, backbones=["no graph", "linear", "trees"], epochs=10)
    )


@pytest.fixture
def table(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "id": range(400),
            "day": np.arange(400) // 10,
            "card": rng.integers(30, size=400),
            "amount": rng.normal(size=400),
        }
    )
    table["fraud"] = np.where(rng.random(400) < 0.1, 2, (table["amount"] > 0.8).astype(int))
    table[:300].to_csv(tmp_path / "old.csv", index=False)
    table.to_csv(tmp_path / "new.csv", index=False)
    monkeypatch.chdir(tmp_path)
    return table


def test_commands_run_from_fit_to_update(table):
    reader_flags = ["--label", "fraud", "--links", "card", "--time", "day", "--unlabelled", 2]
    assert "average precision" in run_command("fit", "old.csv", *reader_flags, "--out", "run")
    model = ["run/model.hgnn", "new.csv"]
    assert "Expect" in run_command("decide", *model, "--capacity", 5, "--only-unlabelled", "--out", "check.csv")
    decisions = pd.read_csv("check.csv").merge(table, on="id")
    assert (
        (decisions["fraud"] == 2).all()
        and decisions["flag"].sum() == 5
        and (decisions["amount"][:3] > 0.8).all()
    )
    assert run_command("explain", *model, "--node", decisions["id"][0]).splitlines()[2].split()[:2] == [
        "column",
        "amount",
    ]
    assert "checks raise an alarm" in run_command("drift", *model)
    run_command("novelty", *model, "--out", "novel.csv")
    run_command("label-issues", *model, "--out", "issues.csv")
    assert len(pd.read_csv("novel.csv")) == 400 and len(pd.read_csv("issues.csv")) == (table["fraud"] < 2).sum()
    run_command("update", *model, "--out", "later")
    assert len(pd.read_csv("later/predictions.csv")) == 400


def fit_and_predict(table, label_flags):
    """Asserts that `predict` reproduces the predictions of `fit`, and returns them with the test metrics."""
    table.to_csv("table.csv", index=False)
    run_command("fit", "table.csv", *label_flags, "--links", "card", "--out", "run")
    run_command("predict", "run/model.hgnn", "table.csv", "--out", "again.csv")
    predictions = pd.read_csv("run/predictions.csv")
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), predictions)
    return predictions, json.loads(Path("run/metrics.json").read_text())


def test_regression_rmse_is_near_noise_level(table):
    noise_std = 0.5
    price = 3 * table["amount"] + np.random.default_rng(1).normal(0, noise_std, len(table))
    predictions, metrics = fit_and_predict(table.assign(price=price), ["--label", "price"])
    assert 0.5 * noise_std < metrics["rmse"] < 1.5 * noise_std  # predicting the mean gives about 3
    assert price.between(predictions["low"], predictions["high"]).mean() > 0.8


def test_multilabel_targets_are_learned_from_shared_key(table):
    table = table.assign(a=table["card"] % 2, b=table["card"] > 9)
    predictions, metrics = fit_and_predict(table, ["--label", "a", "--label", "b"])
    assert metrics["macro_f1"] > 0.9  # predicting both labels for every row gives about 0.73
    assert ((predictions["p_b"] > 0.5) == table["b"]).mean() > 0.9


def test_reader_flags_of_fit_are_kept_by_update(table):
    table["confirmed"] = table["day"] + 1
    table[:300].to_csv("old.csv", index=False)
    table.to_csv("new.csv", index=False)
    reader_flags = ["--links", "card", "--time", "day", "--label-time", "confirmed", "--ignore", "amount"]
    run_command("fit", "old.csv", "--label", "fraud", *reader_flags, "--out", "run")
    run_command("update", "run/model.hgnn", "new.csv", "--out", "later")
    first, second = (hg.load(f"{name}/model.hgnn").pipeline_.encoder.schema for name in ("run", "later"))
    assert {"label_time", "ignore"} <= first.arguments.keys() and second.arguments == first.arguments
