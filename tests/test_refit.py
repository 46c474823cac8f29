"""`refit`: the split moves forward, the sets stay valid, and the summary stays the backtest's."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import hypergnn as hg
from hypergnn.cli import app

pytestmark = pytest.mark.filterwarnings("ignore:.*has drifted")


def make_payments(row_count):
    """One row a day. The label follows `x`, except in a shop that opens on day 1400, where it is the opposite."""
    rng, days = np.random.default_rng(0), np.arange(3000)
    x, is_new_shop = rng.normal(size=3000), (days >= 1400) & (rng.random(3000) < 0.5)
    is_fraud = (x + 0.3 * rng.normal(size=3000) > 0) != is_new_shop
    columns = {"id": days, "day": days, "card": rng.integers(20, size=3000), "x": x, "note": x}
    table = pd.DataFrame(columns | {"shop": np.where(is_new_shop, "new", "old"), "fraud": is_fraud.astype(int)})
    return table[:row_count]


def read_payments(table, **options):
    return hg.read_graph(
        table, **{"label": "fraud", "links": "card", "time": "day", "ignore": "note"} | options
    )


def make_model():
    return hg.AutoGNN(backbones=["trees"], clean=False, verbose=False)


@pytest.fixture(scope="module")
def refitted():
    return make_model().fit(read_payments(make_payments(2000))).refit()


def test_refit_trains_on_all_but_newest_labels(refitted):
    split = refitted.split_
    np.testing.assert_array_equal(split.train, np.arange(1500))
    np.testing.assert_array_equal(np.union1d(split.val, split.calibration), np.arange(1500, 2000))
    assert len(split.calibration) == 250 and not len(split.test)


def test_refit_learns_newer_pattern_and_covers_later_rows(refitted, tmp_path):
    table = make_payments(3000)
    later, y_true = (
        read_payments(table.assign(fraud=table["fraud"].mask(table["day"] >= 2000))),
        table["fraud"][2000:],
    )
    assert (refitted.backtest_.predict(later)[2000:] == y_true).mean() < 0.6
    assert (refitted.predict(later)[2000:] == y_true).mean() > 0.8
    refitted.save(tmp_path / "model.hgnn")
    sets = hg.load(tmp_path / "model.hgnn").predict_set(later)
    assert sets[y_true.index, y_true].mean() > 0.86 and sets[2000:].sum(1).mean() < 1.5


def test_calibration_labels_do_not_train_refitted_model(refitted):
    table = make_payments(2000)
    table.loc[refitted.split_.calibration, "fraud"] ^= 1
    scrambled = make_model().fit(read_payments(table)).refit()
    unlabeled = read_payments(table.drop(columns="fraud"), label=None)
    np.testing.assert_array_equal(scrambled.predict_proba(unlabeled), refitted.predict_proba(unlabeled))


def test_summary_stays_backtest_and_says_so(refitted):
    summary = refitted.summary()
    assert summary.scores == refitted.backtest_.evaluate() and summary.scores.nodes == 300
    assert "from the backtest" in str(summary) and "from the backtest" not in str(refitted.backtest_.summary())
    with pytest.raises(ValueError, match="no label of the fitted graph is left"):
        refitted.evaluate()


@pytest.mark.parametrize(("row_count", "first_test_row"), [(2000, 2000), (2050, 2000), (3000, 2550)])
def test_update_after_refit_tests_only_unused_rows(refitted, row_count, first_test_row, tmp_path):
    refitted.save(tmp_path / "model.hgnn")
    model = hg.load(tmp_path / "model.hgnn").update(read_payments(make_payments(row_count)))
    np.testing.assert_array_equal(model.split_.test, np.arange(first_test_row, row_count))
    assert model.split_.calibration.min() >= 1500 and np.isin(np.arange(1500), model.split_.train).all()
    assert model.backtest_ is None


def test_undated_refit_replaces_given_split_and_keeps_first_backtest(make_estimator, graph):
    model = make_estimator("GCN", calibration_size=0.5, epochs=5).fit(graph)
    scores = model.evaluate()
    split = model.refit().refit().split_
    assert len(split.train) > len(graph.split.train) and len(split.calibration) and not len(split.test)
    assert model.summary().scores == scores and "from the backtest" in model.report().html()
    assert "from the backtest" not in str(model.fit(graph).summary())


def test_refit_needs_graph_and_unchanged_settings(make_estimator, graph, tmp_path):
    model = make_estimator("GCN", epochs=1).fit(graph)
    model.save(tmp_path / "model.hgnn")
    with pytest.raises(ValueError, match="holds no graph"):
        hg.load(tmp_path / "model.hgnn").refit()
    with pytest.raises(ValueError, match="hidden has changed"):
        model.set_params(hidden=4).refit()


def test_command_writes_refitted_model_with_backtest_scores(tmp_path):
    make_payments(200).to_csv(tmp_path / "payments.csv", index=False)
    options = "--label fraud --links card --time day --ignore note --method hyperu --refit --out"
    result = CliRunner().invoke(
        app, ["fit", str(tmp_path / "payments.csv"), *options.split(), str(tmp_path / "run")]
    )
    assert result.exit_code == 0 and "from the backtest" in result.output
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert metrics["refitted"] and metrics["nodes"] == 30
    assert (hg.load(tmp_path / "run" / "model.hgnn").pipeline_.record.part == 0).sum() == 150
