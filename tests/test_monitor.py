"""The monitor's table for every target and stream, and the error rates of its alarms."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import hypergnn as hg
from hypergnn.diagnostics.shift import MAX_SAMPLE_SIZE, build_histograms, compute_statistics, count_bins
from hypergnn.estimator.pipeline import Pipeline
from hypergnn.features.encoder import Encoder
from hypergnn.serving.monitor import ScoredRows, Signal, bin_columns, build_monitor, find_alarms
from hypergnn.uncertainty.calibrator import Calibrator, GroupCalibration, HeldOutRows
from hypergnn.uncertainty.conformal import CALIBRATION, ScoreTable
from hypergnn.uncertainty.multilabel import MultiLabel
from hypergnn.uncertainty.regression import Regression
from hypergnn.uncertainty.target import Classification

TARGETS = {
    "classes": Classification(np.array(["no", "yes"])),
    "labels": MultiLabel(np.array(["ash", "elm"]), [0.0, 0.0]),
    "number": Regression(np.array(["price"]), [0.0, 1e4, 0.0, 1e-4]),
}
REFERENCE_SIZE = 2000


def sample_stream(kind, rng, row_count, offset=0.0, factor=1, card_size=1):
    """A graph and its scored rows, without bins. The model is right unless an `offset` moves the labels.

    All rows of a card are equal, and lie within about 500 rows.
    """
    cards = np.arange(row_count) // card_size
    cards = cards[np.argsort(np.arange(row_count) + rng.uniform(0, 500, row_count))]
    signal, noise = rng.normal(size=(2, row_count, 2))[:, cards]
    offset = np.reshape(offset, (-1, 1))
    if kind == "number":
        probabilities, y_true = (
            np.column_stack([signal[:, 0], np.ones(row_count)]),
            (signal + noise + offset)[:, 0],
        )
        regions = signal[:, :1] + [-1.645, 1.645]
    else:
        probabilities = 1 / (1 + np.exp(2.5 - signal))
        y_true = (rng.logistic(size=(row_count, 2))[cards] < signal - 2.5 + offset).astype(float)
        regions = probabilities > 0.04
        if kind == "classes":
            probabilities, y_true = (
                np.column_stack([1 - probabilities[:, 0], probabilities[:, 0]]),
                y_true[:, 0],
            )
            y_true, regions = y_true.astype(int), probabilities > 0.4
    table = pd.DataFrame({"amount": factor * rng.lognormal(size=row_count)[cards]})
    graph = hg.Graph.from_arrays(np.empty((2, 0), int), np.zeros(row_count, int)).replace_nodes(table=table)
    return graph, ScoredRows(None, None, probabilities, regions, y_true, rng.random(row_count) < 0.4, cards)


def build_pipeline(kind, rng, card_size=1):
    """A pipeline with the references of a fit, and no member."""
    graph, rows = sample_stream(kind, rng, REFERENCE_SIZE, card_size=card_size)
    zeros, encoder = np.zeros(REFERENCE_SIZE), Encoder.fit(graph)
    group = GroupCalibration(
        table=ScoreTable(zeros, zeros, zeros, zeros + CALIBRATION, zeros, zeros),
        held_out=HeldOutRows(rows.probabilities, rows.y_true, zeros),
    )
    histograms = {"columns": build_histograms(compute_statistics(graph, encoder, is_fit=True))}
    return Pipeline(TARGETS[kind], encoder, None, 0, None, Calibrator((group,)), histograms=histograms)


def simulate(kind, row_count, seed=0, card_size=1, **changes):
    rng = np.random.default_rng(seed)
    pipeline = build_pipeline(kind, rng, card_size)
    graph, rows = sample_stream(kind, rng, row_count, card_size=card_size, **changes)
    return pipeline, rows._replace(bins=bin_columns(pipeline, graph.entities))


def take_rows(rows, index):
    return ScoredRows(*(None if array is None else array[index] for array in rows))


def monitor(pipeline, rows, window=None, has_dates=False):
    return build_monitor(pipeline, rows, 0.9, window, has_dates)


@pytest.mark.parametrize("kind", TARGETS)
def test_figures_equal_the_metrics_and_changed_labels_call_for_an_update(kind):
    pipeline, rows = simulate(kind, 4000, offset=2.0 * (np.arange(4000) >= 3000))
    table = monitor(pipeline, rows)
    assert table["alarm"].tolist() == [False, False, False, True] and "true rate" in table["reasons"][3]
    assert table.attrs["update_due"] is True and "in window 3" in table.attrs["summary"]
    window = take_rows(rows, slice(1000, 2000))
    labeled = take_rows(window, window.is_labeled)
    target, row = pipeline.target, table.loc[1]
    assert row[["start", "end", "rows", "labels"]].tolist() == [1000, 1999, 1000, len(labeled.y_true)]
    assert row["nll"] == pytest.approx(target.compute_metrics(labeled.probabilities, labeled.y_true)["nll"])
    assert row["coverage"] == pytest.approx(target.score_regions(labeled.regions, labeled.y_true)["coverage"])
    name, column = {"classes": ("yes", 1), "labels": ("elm", 1), "number": ("mean", 0)}[kind]
    assert row[f"predicted_{name}"] == pytest.approx(labeled.probabilities[:, column].mean(), abs=1e-4)
    assert row[f"true_{name}"] == pytest.approx(
        labeled.y_true.reshape(row["labels"], -1)[:, -1].mean(), abs=1e-4
    )
    assert type(table[:2]) is type(table[["nll"]]) is pd.DataFrame


def test_rise_is_flagged_when_predictions_and_sets_follow_it():
    pipeline, rows = simulate("classes", 2000, offset=2.0)
    probabilities = 0.05 + 0.9 * np.eye(2)[rows.y_true]
    table = monitor(pipeline, rows._replace(probabilities=probabilities, regions=probabilities > 0.5))
    assert table["reasons"].tolist() == [["true rate"]] * 2


def test_change_of_unit_points_to_the_feed_and_then_passes():
    pipeline, rows = simulate("classes", 6000, factor=np.where(np.arange(6000) // 1000 == 2, 100, 1))
    table = monitor(pipeline, take_rows(rows, slice(2300)))
    assert table["drifted"].tolist() == [[], [], ["amount"]] and table.attrs["update_due"] is False
    assert "broken feed" in table.attrs["summary"] and "labels raise no alarm" in table.attrs["summary"]
    unlabeled = rows._replace(is_labeled=np.arange(6000) < 1000)
    assert "no labels yet" in monitor(pipeline, take_rows(unlabeled, slice(2300))).attrs["summary"]
    assert "last one was in window 2" in monitor(pipeline, rows).attrs["summary"]


def test_update_is_due_by_the_newest_labels_alone():
    pipeline, rows = simulate("classes", 8000, offset=2.0 * (np.arange(8000) < 2000))
    assert not monitor(pipeline, rows).attrs["update_due"]
    is_early = (np.arange(8000) < 2000) | (np.arange(8000) % 500 == 0)
    assert monitor(pipeline, rows._replace(is_labeled=rows.is_labeled & is_early)).attrs["update_due"]


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.filterwarnings("error")
def test_streams_without_rows_labels_or_references(kind):
    pipeline, rows = simulate(kind, 1500)
    columns = monitor(pipeline, rows).columns.tolist()
    empty = monitor(pipeline, take_rows(rows, slice(0))._replace(bins=np.zeros((0, 0), np.int8)))
    assert empty.empty and empty.columns.tolist() == columns and "No rows" in empty._repr_html_()
    unlabeled = monitor(pipeline, rows._replace(is_labeled=np.zeros(1500, bool), y_true=rows.y_true - 99))
    assert unlabeled["nll"].isna().all() and not unlabeled["alarm"].any()
    migrated = replace(pipeline, histograms=None, calibrator=Calibrator())
    bins = bin_columns(migrated, sample_stream(kind, np.random.default_rng(0), 1500)[0].entities)
    table = monitor(migrated, rows._replace(bins=bins, regions=None))
    assert bins.shape == (1500, 0) and table["nll"].notna().all() and table["expected_nll"].isna().all()
    assert "cannot" in table.attrs["summary"] and len(table.plot_windows().axes) == 4


def test_windows_of_a_duration():
    pipeline, rows = simulate("classes", 100)
    start = pd.Timestamp("2025-03-01 12:00")
    dated = rows._replace(time=start.timestamp() + 3600.0 * np.arange(100))
    table = monitor(pipeline, dated, "2D", has_dates=True)
    assert table["rows"].tolist() == [36, 48, 16] and table["start"][0] == start
    assert "<img" in table._repr_html_() and monitor(pipeline, take_rows(dated, slice(0)), "2D", True).empty
    with pytest.raises(ValueError, match="window='2D' needs dates"):
        monitor(pipeline, dated, "2D")
    for window in (0, -5, 2.5, True, "soon", "1000", "-1D", "1M"):
        with pytest.raises(ValueError, match="window must be a row count"):
            monitor(pipeline, dated, window, has_dates=True)


def test_bins_are_those_of_the_drift_test_and_no_row_is_skipped():
    rng, row_count = np.random.default_rng(0), MAX_SAMPLE_SIZE + 1
    table = pd.DataFrame(
        {"city": rng.choice(["Lima", "Oslo", None], row_count), "x": rng.normal(size=row_count)}
    )
    graph = hg.Graph.from_arrays([[0], [1]], np.zeros(row_count, int), rng.normal(size=(row_count, 2)))
    graph = graph.replace_nodes(table=table)
    fitted = graph.take(np.arange(500))
    encoder = Encoder.fit(fitted)
    statistics = compute_statistics(fitted, encoder)
    histograms = build_histograms(statistics)
    pipeline = Pipeline(None, encoder, None, 0, None, histograms={"columns": histograms})
    bins = bin_columns(pipeline, graph.entities)
    assert bins.shape == (row_count, 6) and bins.dtype == np.int8
    for column, name in zip(bins[:500].T, statistics, strict=False):
        expected = count_bins(statistics[name], histograms[name]["bin_edges"])
        assert np.bincount(column, minlength=len(expected)).tolist() == expected.tolist()
    for row in range(10):
        assert (bin_columns(pipeline, graph.entities.take(np.array([row]))) == bins[row]).all()


@pytest.mark.parametrize("card_size", [1, 20])
def test_stationary_streams_rarely_raise_an_alarm(card_size):
    runs = [simulate("classes", 6000, seed, card_size) for seed in range(20)]
    assert sum(monitor(*run)["alarm"].any() for run in runs) <= 1


def test_error_of_a_small_reference_and_a_trifle_in_a_huge_window_raise_no_alarm():
    windows = np.split(np.arange(200_000), 2)
    values = (np.random.default_rng(0).random((200_000, 1)) < 0.1).astype(float)

    def has_alarm(expected, reference_count):
        signal = Signal("true rate", ["yes"], values, np.array([expected]), reference_count)
        return find_alarms(signal, windows)[0].any()

    assert has_alarm(0.06, 1e6) and not has_alarm(0.06, 200) and not has_alarm(0.09, 1e6)


def test_blank_column_of_vectors_gets_the_bin_of_missing_values():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": range(50), "v": list(rng.normal(size=(50, 2))), "card": np.arange(50) % 5})
    graph, blank = (hg.read_graph(rows, label=None, links="card") for rows in (table, table[:1].assign(v=None)))
    encoder = Encoder.fit(graph)
    histograms = build_histograms(compute_statistics(graph, encoder))
    pipeline = Pipeline(None, encoder, None, 0, None, histograms={"columns": histograms})
    assert bin_columns(pipeline, blank.entities).tolist() == [[23, 23]]
