"""New rows without their history get one warning, and the calibration of examples without labelled context."""

import warnings

import numpy as np
import pandas as pd
import pytest

import hypergnn as hg

HISTORY_SIZE = 600
KINDS = ["keys", "keys and dates", "edges", "dates"]


def build_graph(kind, rows=slice(HISTORY_SIZE), row_count=700, prefix="", factor=1, has_labels=True):
    """The `rows` of a table with ten rows for each card, and about eight edges for each row."""
    rng = np.random.default_rng(0)
    cards = rng.integers(row_count // 10, size=row_count)
    nodes = pd.DataFrame(
        {
            "id": [f"{prefix}r{index}" for index in range(row_count)],
            "amount": factor * rng.lognormal(size=row_count),
            "y": np.where(cards % 2, "a", "b"),
        }
    )
    options = {"id": "id", "label": "y" if has_labels else None, "ignore": [] if has_labels else ["y"]}
    if "keys" in kind:
        nodes["card"], nodes["country"] = (
            [f"{prefix}c{card}" for card in cards],
            [f"k{card % 3}" for card in cards],
        )
        options["links"] = ["card", "country"]
    if "dates" in kind:
        nodes["day"], options["time"] = np.arange(row_count), "day"
    edges = pd.DataFrame(rng.choice(nodes["id"], (4 * row_count, 2)), columns=["source", "target"])
    nodes = nodes[rows]
    edges = edges[edges.isin(set(nodes["id"])).all(axis=1)].query("source != target")
    return hg.read_graph(nodes, None if "keys" in kind else edges if kind == "edges" else edges[:0], **options)


@pytest.fixture(scope="module", params=KINDS)
def fitted(request, make_estimator):
    model = make_estimator("AutoGNN", backbones=["linear"], epochs=3, clean=False, n_jobs=1)
    with warnings.catch_warnings(action="ignore"):
        return request.param, model.fit(build_graph(request.param))


def list_warnings(model, graph):
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.predict_table(graph)
    messages = [str(warning.message) for warning in caught]
    return [message for message in messages if "Scorer" in message or "drifted" in message]


@pytest.mark.parametrize("row_count", [1, 100])
def test_new_rows_alone_get_one_warning_and_the_group_without_context(fitted, row_count):
    kind, model = fitted
    batch = build_graph(kind, slice(HISTORY_SIZE, HISTORY_SIZE + row_count), has_labels=False)
    (message,) = list_warnings(model, batch)
    assert "hg.Scorer" in message and "--history" in message
    assert model.pipeline_.predict(model._resolve_graph(batch)).group == 0
    assert model.pipeline_.predict(model.graph_).get_main_group() == (kind != "dates")


def test_drift_of_a_column_is_still_reported(fitted):
    kind, model = fitted
    _, message = list_warnings(
        model, build_graph(kind, slice(HISTORY_SIZE, None), factor=100, has_labels=False)
    )
    assert 'fitted graph in "amount", so' in message


def test_graph_with_a_history_gets_no_warning(fitted):
    kind, model = fitted
    graphs = [None, build_graph(kind), build_graph(kind, slice(None)), build_graph(kind, prefix="other")]
    if kind != "dates":
        graphs.append(build_graph(kind, row_count=200, prefix="small"))
    for graph in graphs:
        assert not any("Scorer" in message for message in list_warnings(model, graph))
