"""In a dated graph, a label is an input only to examples whose cut-off is later than the label's time."""

import functools

import numpy as np
import pandas as pd
import pytest

import hypergnn as hg

pytestmark = pytest.mark.filterwarnings("ignore:.*has drifted")
FITTED_DAYS, ROWS_PER_DAY = 40, 4


def generate_tables(day_count):
    """Rows whose label is a function of their card, and edges between rows of one card on nearby days."""
    rng = np.random.default_rng(0)
    rows = np.arange(day_count * ROWS_PER_DAY)
    nodes = pd.DataFrame({"id": rows, "day": rows // ROWS_PER_DAY, "card": rows // 2 % 6, "x": np.sin(rows)})
    nodes["y"] = np.where(nodes["card"] % 2, "a", "b")
    nodes["known_on"] = nodes["day"] + rng.integers(6, size=len(rows))
    edges = pd.concat(pd.DataFrame({"source": rows[:-step], "target": rows[step:]}) for step in (1, 12))
    return nodes, edges


def read_tables(nodes, edges, label_time):
    ignore = [] if label_time == "known_on" else ["known_on"]
    return hg.read_graph(
        nodes, edges, label="y", links="card", time="day", label_time=label_time, ignore=ignore
    )


@functools.cache
def fit_model(member, label_time):
    model = hg.AutoGNN(backbones=[member], epochs=3, hidden=16, clean=False, verbose=False)
    return model.fit(read_tables(*generate_tables(FITTED_DAYS), label_time))


def get_label_times(nodes, label_time):
    return nodes["known_on"] if label_time == "known_on" else nodes["day"] + (label_time or 0)


@pytest.mark.parametrize("day", [10, 27, 36, 50])
@pytest.mark.parametrize("label_time", [None, 5, "known_on"])
@pytest.mark.parametrize("member", ["linear", "trees", "label propagation", "deep narrow"])
def test_labels_from_the_cutoff_on_change_no_answer(member, label_time, day):
    model, (nodes, edges) = fit_model(member, label_time), generate_tables(90)
    is_unknown = get_label_times(nodes, label_time) >= day
    flipped = nodes.assign(y=nodes["y"].mask(is_unknown, nodes["y"].map({"a": "b", "b": "a"})))
    before, after = (model.predict_proba(read_tables(table, edges, label_time)) for table in (nodes, flipped))
    is_past = nodes["day"] <= day
    np.testing.assert_array_equal(after[is_past], before[is_past])
    assert np.abs(after - before)[~is_past].max() > 1e-4


@pytest.mark.parametrize("day", [27, 70])
@pytest.mark.parametrize("member", ["linear", "label propagation", "deep narrow"])
def test_a_delayed_label_that_has_not_arrived_changes_no_answer(member, day):
    model, (nodes, edges) = fit_model(member, 5), generate_tables(90)
    pending = nodes.assign(y=nodes["y"].mask(nodes["day"] + 5 >= day))
    before, after = (model.predict_proba(read_tables(table, edges, 5)) for table in (nodes, pending))
    np.testing.assert_allclose(after[nodes["day"] <= day], before[nodes["day"] <= day], atol=1e-6)


@pytest.mark.parametrize("label_time", [5, "known_on"])
def test_labels_unknown_when_the_test_period_begins_change_no_fit(label_time):
    model, (nodes, edges) = fit_model("linear", label_time), generate_tables(FITTED_DAYS)
    is_late = get_label_times(nodes, label_time) >= nodes["day"][model.split_.test].min()
    flipped = nodes.assign(y=nodes["y"].mask(is_late, nodes["y"].map({"a": "b", "b": "a"})))
    refitted = hg.AutoGNN(**model.get_params()).fit(read_tables(flipped, edges, label_time))
    pd.testing.assert_frame_equal(refitted.predict_table(model.graph_), model.predict_table())


def test_a_later_graph_must_have_label_times_too():
    with pytest.raises(ValueError, match="label_time=5"):
        fit_model("linear", 5).predict(read_tables(*generate_tables(50), None))


@pytest.mark.parametrize("member", ["linear", "deep narrow"])
def test_held_out_labels_change_no_weight(member):
    model, (nodes, edges) = fit_model(member, None), generate_tables(FITTED_DAYS)
    held_out = np.r_[model.split_.calibration, model.split_.test]
    nodes.loc[held_out, "y"] = nodes["y"].map({"a": "b", "b": "a"})
    scrambled = hg.AutoGNN(**model.get_params()).fit(read_tables(nodes, edges, None))
    graph = model.graph_
    np.testing.assert_array_equal(scrambled.predict_proba(graph), model.predict_proba())
