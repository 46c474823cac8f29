"""End-to-end predictions from input tables that are irregular or change after the fit."""

import warnings
from decimal import Decimal
from operator import methodcaller
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import hypergnn as hg
from hypergnn.diagnostics.labels import list_cautions
from hypergnn.features.encoder import Encoder

FORMATS_DIRECTORY = Path(__file__).parent / "formats"


@pytest.fixture
def tables():
    return pd.read_csv(FORMATS_DIRECTORY / "nodes.csv"), pd.read_csv(FORMATS_DIRECTORY / "edges.csv")


@pytest.mark.parametrize("seed", range(3))
def test_prediction_is_invariant_to_row_order_column_order_and_edge_direction(make_estimator, tables, seed):
    (nodes, edges), rng = tables, np.random.default_rng(seed)
    expected = (
        make_estimator("AutoGNN", epochs=5).fit(hg.read_graph(nodes, edges, label="topic")).predict_table()
    )
    flipped = edges.sample(frac=0.5, random_state=seed).set_axis(edges.columns[::-1], axis=1)
    edges = pd.concat([edges, flipped, edges.assign(target=edges["source"])]).sample(frac=1, random_state=seed)
    nodes = nodes.sample(frac=1, random_state=seed)[rng.permutation(nodes.columns)]
    graph = hg.read_graph(nodes.reset_index(drop=True), edges.reset_index(drop=True), label="topic")
    pd.testing.assert_frame_equal(
        make_estimator("AutoGNN", epochs=5).fit(graph).predict_table().loc[expected.index], expected
    )


def test_dataframe_index_is_not_read_as_a_feature(tables):
    nodes, edges = tables
    graph = hg.read_graph(nodes.sample(frac=1, random_state=0), edges[edges.index % 2 == 0], label="topic")
    assert list(graph.table) == list(hg.read_graph(nodes, edges, label="topic").table)


def test_saved_model_predicts_on_graph_with_new_nodes_and_categories(make_estimator, tables, tmp_path):
    nodes, edges = tables
    nodes.loc[0, "city"] = "Seen once"
    make_estimator("AutoGNN", epochs=5).fit(hg.read_graph(nodes, edges, label="topic")).save(tmp_path / "model")
    model = hg.load(tmp_path / "model", device="cpu")
    with warnings.catch_warnings(action="error"):
        model.predict_table(hg.read_graph(nodes, edges, label=None))

    later_data = pd.concat([nodes, nodes[:2].assign(name=["new1", "new2"], city="Quito")], ignore_index=True)
    edges.loc[len(edges)] = ["new1", nodes["name"][5]]
    with pytest.warns(UserWarning, match='"city" has 2 values not seen.*Quito.*no longer assured'):
        table = model.predict_table(hg.read_graph(later_data[later_data.columns[::-1]], edges, label=None))
    assert table.index.tolist() == later_data["name"].tolist() and table["confidence"].notna().all()
    with pytest.raises(ValueError, match='no column "city"'):
        model.predict(hg.read_graph(later_data.drop(columns="city"), edges, label=None))
    with pytest.warns(UserWarning, match="fitted without edge weights"):
        model.predict(hg.read_graph(nodes, edges[:-1].assign(calls=2), label=None, weight="calls"))


def test_target_leakage_warning_is_first_in_report(make_estimator, tables):
    nodes, edges = tables
    with warnings.catch_warnings(action="error"):
        make_estimator("GCN", epochs=2).fit(hg.read_graph(nodes, edges, label="topic"))
    with pytest.warns(UserWarning, match='"desk" alone predicts 100 %'):
        model = make_estimator("GCN", epochs=2).fit(
            hg.read_graph(nodes.assign(desk=nodes["topic"] + " desk"), edges, label="topic")
        )
    assert '"desk"' in model.report().sections[0].text[0]


def test_singleton_class_and_empty_edge_table_warn(make_estimator, tables):
    nodes, edges = tables
    nodes.loc[0, "topic"] = "rare"
    with pytest.warns(UserWarning) as caught:
        model = make_estimator("AutoGNN", epochs=5).fit(
            hg.read_graph(nodes, edges[:0], label="topic", id="name")
        )
    assert {'"rare"' in str(warning.message) for warning in caught} == {True, False}
    assert "no edges" in repr(model.report()) and np.isfinite(model.predict_table()["p_rare"]).all()
    assert "known label" in model.explore().children[-1].children[3].value


@pytest.mark.parametrize(
    ("enlarge_graph", "message"),
    [
        (methodcaller("replace_examples", classes=np.arange(1001)), "1,001 classes"),
        (methodcaller("replace_nodes", matrix=sp.eye_array(150, 600_000).tocsr()), "600,000 columns"),
    ],
)
def test_oversized_graph_is_rejected_before_tensor_allocation(
    make_estimator, graph, enlarge_graph, message, monkeypatch
):
    monkeypatch.delattr("hypergnn.training.batch.TrainingData.from_graph")
    with pytest.raises(ValueError, match=message):
        make_estimator("AutoGNN").fit(enlarge_graph(graph))


@pytest.mark.data
def test_texas_has_probability_column_for_singleton_class(make_estimator):
    with pytest.warns(UserWarning, match="fewer than 3 training nodes"):
        probabilities = make_estimator("AutoGNN", epochs=5).fit(hg.load_dataset("texas")).predict_proba()
    assert probabilities.shape == (183, 5) and np.isfinite(probabilities).all()


def test_feature_table_respects_ignore_and_drops_its_index(tables):
    nodes, edges = tables
    feature_table = nodes[["name", "score", "topic"]].assign(leak=nodes["topic"]).sample(frac=1, random_state=0)
    graph = hg.read_graph(nodes[["name", "topic"]], edges, label="topic", features=feature_table, ignore="Leak")
    assert graph.table.to_dict("list") == {"score": nodes["score"].tolist()}


@pytest.mark.parametrize("values", [["yes", "no", "maybe"], ["01", "02", "2A"], ["True", "False", "unsure"]])
def test_category_encoding_is_stable_when_later_values_parse_as_numbers(tables, values):
    nodes, edges = tables
    column = np.resize(values, len(nodes))
    first, later_data = (
        hg.read_graph(nodes[["name"]].assign(x=x), edges, label=None)
        for x in (column, np.where(column == values[2], values[0], column))
    )
    encoder, is_unchanged = Encoder.fit(first), column != values[2]
    with warnings.catch_warnings(action="error"):
        encoder.check(later_data)
    np.testing.assert_array_equal(
        *(encoder.transform(graph).toarray()[is_unchanged] for graph in (first, later_data))
    )


def test_database_and_dataframe_dtypes_are_read(tables, make_estimator, tmp_path):
    nodes, edges = tables
    score, joined = nodes["score"], pd.to_datetime(nodes["joined"])
    typed = nodes[["name"]].assign(
        topic=pd.cut(score, 2),
        decimal=score.map(lambda value: Decimal(str(value))),
        text=score.astype(str),
        arrow=score.astype("double[pyarrow]"),
        mixed=score.astype(object).mask(score.index == 0, "n/a"),
        day=joined.dt.date,
        wait=joined - joined.min(),
        tags=nodes["bio"].str.split(),
    )
    graph = hg.read_graph(typed, edges, label="topic")
    for name in ("decimal", "text", "arrow", "mixed"):
        assert graph.table[name][1:].tolist() == score[1:].tolist()
    with warnings.catch_warnings(action="ignore"):  # the label is derived from these columns
        (model := make_estimator("GCN", epochs=2).fit(graph)).save(tmp_path / "model")
    transformer_types = {
        name: type(rule).__name__
        for name, rule in hg.load(tmp_path / "model").pipeline_.encoder.entities.columns.items()
    }
    assert transformer_types == dict.fromkeys(graph.table, "Number") | {"tags": "Tags"}

    vectors = typed.assign(vector=[np.full(2, 0.5)] * len(typed))
    assert hg.read_graph(vectors, edges, label="topic", ignore="vector").table.shape == graph.table.shape
    assert hg.read_graph(vectors, edges, label=None).table["vector[1]"].eq(0.5).all()
    unseen_graph = graph.replace_nodes(ids="new " + graph.ids, has_ids=True)
    assert "labelled nodes" in model.explore(unseen_graph).children[0].children[2].value


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("key_count", [2, 100])
def test_link_column_that_determines_the_label_is_reported(task, key_count):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"case": rng.integers(key_count, size=2000), "card": rng.integers(100, size=2000)})
    table["y"] = table["case"] % 2 if task == "classification" else table["case"] ** 0.5
    graph = hg.read_graph(table, label="y", links=["card", "case"], task=task).with_split(0.8, 0.1, 0.1)
    (caution,) = list_cautions(graph, Encoder.fit(graph))
    assert '"case" alone predicts' in caution
