"""Direction, edge types and columns, links, node types and time, from input tables to predictions."""

import warnings

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import SAGEConv

import hypergnn as hg
from hypergnn.loading import ESTIMATORS
from hypergnn.members.catalogue import MEMBERS

pytestmark = pytest.mark.filterwarnings("ignore:.*has drifted")
NODE_COUNT = 500


def build_random_tables(seed=0):
    rng = np.random.default_rng(seed)
    nodes = pd.DataFrame({"id": range(NODE_COUNT), "x": rng.normal(size=NODE_COUNT)})
    edges = pd.DataFrame(
        {"source": np.repeat(range(NODE_COUNT), 3), "target": rng.integers(NODE_COUNT, size=3 * NODE_COUNT)}
    )
    return rng, nodes, edges[edges["source"] != edges["target"]].reset_index(drop=True)


def build_direction_tables():
    rng, nodes, edges = build_random_tables()
    edges = edges.mask(
        pd.Series(rng.random(len(edges)) < 0.5), edges.iloc[:, ::-1].set_axis(edges.columns, axis=1), axis=0
    )
    nodes["y"] = np.bincount(edges["target"], minlength=NODE_COUNT) > np.bincount(
        edges["source"], minlength=NODE_COUNT
    )
    return nodes, edges, {"directed": True}


def build_edge_type_tables():
    rng, nodes, edges = build_random_tables()
    edges["kind"] = rng.choice(["calls", "pays"], len(edges), p=[0.88, 0.12])
    nodes["y"] = nodes["id"].isin(edges[edges["kind"] == "pays"][["source", "target"]].to_numpy().ravel())
    return nodes, edges, {"edge_type": "kind"}


def build_edge_feature_tables():
    rng, nodes, edges = build_random_tables()
    edges["amount"] = rng.lognormal(3, 1, len(edges)) * np.where(rng.random(len(edges)) < 0.12, 100, 1)
    nodes["y"] = nodes["id"].isin(edges[edges["amount"] > 300][["source", "target"]].to_numpy().ravel())
    return nodes, edges, {"edge_features": "amount"}


def build_node_type_tables():
    rng, users, buys = build_random_tables()
    items = pd.DataFrame({"id": range(NODE_COUNT), "price": rng.normal(size=NODE_COUNT)})
    users["y"] = items["price"][buys["target"]].groupby(buys["source"].to_numpy()).mean() > 0
    return {"item": items, "user": users}, {("user", "buys", "item"): buys}, {}


def build_shared_key_tables():
    rng, nodes, _ = build_random_tables()
    nodes["card"] = [f"c{number}" for number in rng.integers(40, size=NODE_COUNT)]
    return nodes.assign(y=nodes["card"].str[1:].astype(int) % 2), None, {"links": "card"}


EXPECTED_TOP_FEATURE = {
    build_direction_tables: None,
    build_edge_type_tables: None,
    build_edge_feature_tables: "edges: amount",
    build_node_type_tables: "item: price",
    build_shared_key_tables: None,
}


@pytest.fixture(scope="module", params=EXPECTED_TOP_FEATURE)
def relational_case(request, make_estimator):
    nodes, edges, keywords = request.param()
    graph = hg.read_graph(nodes, edges, label="y", **keywords).with_split(0.6, 0.2, 0.2)
    return (
        request.param,
        graph,
        make_estimator("AutoGNN", backbones=["linear", "trees", "no graph"], clean=False).fit(graph),
    )


def test_label_determined_by_relation_is_learned(relational_case):
    _, _, model = relational_case
    assert model.score() >= 0.9 and "So the graph helps." in model.summary().verdict
    assert model.summary().gains.loc["no graph", "accuracy"] < 0.7


@pytest.mark.parametrize("name", ["HyperUGCN", "GASSO", "GCN"])
def test_paper_models_use_relations(name, make_estimator):
    nodes, edges, keywords = build_node_type_tables()
    assert make_estimator(name).fit(hg.read_graph(nodes, edges, label="y", **keywords)).score() > 0.8


def test_save_row_order_edge_table_and_explorer(relational_case, tmp_path):
    build_tables, graph, model = relational_case
    nodes, edges, keywords = build_tables()

    def shuffle_rows(sample_tables):
        if isinstance(sample_tables, dict):
            return {name: shuffle_rows(table) for name, table in sample_tables.items()}
        return None if sample_tables is None else sample_tables.sample(frac=1, random_state=0)

    model.save(tmp_path / "model.hgnn")
    loaded, other = (
        hg.load(tmp_path / "model.hgnn"),
        hg.read_graph(shuffle_rows(nodes), shuffle_rows(edges), label="y", **keywords),
    )
    pd.testing.assert_frame_equal(loaded.predict_table(other).loc[graph.ids], model.predict_table())
    table = loaded.edge_table(other)
    pd.testing.assert_frame_equal(table, model.edge_table())
    assert (
        len(table) == graph.edge_row_count
        and table["belief"].between(0, 1).all()
        and not loaded.drift(other)["alarm"].any()
    )
    assert "known label" in model.explore().children[-1].children[3].value
    if EXPECTED_TOP_FEATURE[build_tables]:
        assert (
            "Which columns matter\n" in (report := repr(model.report()))
            and EXPECTED_TOP_FEATURE[build_tables] in report.split("change\n")[1].split("\n")[0]
        )


def test_missing_reader_keywords_are_rejected_or_reported(make_estimator):
    nodes, edges, keywords = build_edge_feature_tables()
    plain, full = (
        hg.read_graph(nodes, edges, label="y", **overrides) for overrides in ({}, keywords | {"directed": True})
    )
    with pytest.raises(ValueError, match=r"directed=True, edge_features=\['amount'\]"):
        make_estimator("GCN", epochs=2).fit(full).predict(plain)
    unused = " ".join(make_estimator("GCN", epochs=2).fit(plain).summary().unused)
    assert "directed=True" in unused and "amount" in unused and "edge_features=" in unused


def build_temporal_graph(scramble_after=np.inf, drop=False):
    def sample_tables(seed):
        rng = np.random.default_rng(seed)
        nodes = pd.DataFrame({"id": range(240), "day": np.arange(240) * 7 % 40, "x": rng.normal(size=240)})
        nodes = nodes.assign(
            card=rng.integers(12, size=240), y=(nodes["x"] + rng.normal(size=240) > 0).astype(int)
        )
        edges = pd.DataFrame(rng.integers(240, size=(1500, 2)), columns=["source", "target"])
        return nodes, edges.assign(
            when=rng.integers(40, size=1500), w=rng.random(1500), amount=rng.normal(size=1500)
        )

    (nodes, edges), (other_nodes, other_edges) = sample_tables(0), sample_tables(1)
    is_late = nodes["day"] > scramble_after
    nodes = pd.concat(
        [nodes[~is_late], other_nodes[is_late].assign(x=lambda late: 100 * late["x"])[: 0 if drop else None]]
    )
    late, other_late = (
        (part["when"] > scramble_after) | is_late.to_numpy()[part[["source", "target"]]].any(1)
        for part in (edges, other_edges)
    )
    edges = pd.concat([edges[~late], other_edges[other_late][: 0 if drop else None]])
    keywords = dict(
        directed=True, weight="w", edge_features="amount", links="card", time="day", edge_time="when"
    )
    return hg.read_graph(nodes.sort_values("id"), edges, label="y", **keywords)


MC_DROPOUT_ESTIMATORS = {"DropGCN", "GKDEGCN"}  # their prediction-time dropout masks depend on the node count


@pytest.mark.parametrize(
    "name",
    sorted([*ESTIMATORS.keys() - MC_DROPOUT_ESTIMATORS, *(f"member {name}" for name in MEMBERS), "custom"]),
)
def test_prediction_is_independent_of_later_data(name, make_estimator):
    if name == "custom":
        model = make_estimator("GASSO", operations=[("sage", SAGEConv)], epochs=6, calibration_size=0.5)
    elif name.startswith("member "):
        model = make_estimator("AutoGNN", backbones=[name.removeprefix("member ")], clean=False, epochs=4)
    else:
        model = make_estimator(name, epochs=6, calibration_size=0.5)
    graph = build_temporal_graph()
    model.fit(graph)
    for date in (15, 35):
        is_before_cutoff, scrambled = graph.examples.cutoff_time <= date, build_temporal_graph(date)
        np.testing.assert_allclose(
            model.predict_proba(scrambled)[is_before_cutoff], model.predict_proba()[is_before_cutoff], atol=1e-5
        )
    assert not np.allclose(model.predict_proba(build_temporal_graph(15)), model.predict_proba(), atol=1e-4)
    np.testing.assert_allclose(
        model.predict_proba(build_temporal_graph(15, drop=True)),
        model.predict_proba()[graph.examples.cutoff_time <= 15],
        atol=1e-5,
    )


@pytest.mark.parametrize("batch_size", [None, 32])
def test_fit_is_independent_of_test_period(make_estimator, batch_size):
    settings = dict(backbones=["linear", "trees", "deep narrow", "shallow"], epochs=4, batch_size=batch_size)
    first, second = (
        make_estimator("AutoGNN", **settings).fit(graph.with_time_split(20, 30))
        for graph in (build_temporal_graph(), build_temporal_graph(29))
    )
    for model in (first, second):
        model.network_.reweighter.power.fill_(1)
    is_before_cutoff = first.graph_.examples.cutoff_time < 30
    np.testing.assert_allclose(
        first.predict_proba()[is_before_cutoff], second.predict_proba()[is_before_cutoff], atol=1e-5
    )
    assert (first.predict_set()[is_before_cutoff] == second.predict_set()[is_before_cutoff]).all()
    measured = f"measured coverage of {100 * first.evaluate()['coverage']:.1f} %"
    assert measured in " ".join(first.summary().verdict)


def test_own_label_does_not_leak_through_shared_key(make_estimator):
    nodes, _, keywords = build_shared_key_tables()
    graph = hg.read_graph(
        nodes.assign(y=nodes["y"].sample(frac=1, random_state=0).to_numpy()), label="y", **keywords
    ).with_split(0.6, 0.2, 0.2)
    model = make_estimator(
        "AutoGNN", backbones=["linear", "trees", "label propagation", "deep narrow"], epochs=6
    ).fit(graph)
    for node in graph.split.train[:3]:
        flipped = graph.replace_examples(
            y=np.where(np.arange(NODE_COUNT) == node, 1 - graph.labels, graph.labels)
        )
        after, before = model.predict_proba(flipped), model.predict_proba()
        assert (after[node] == before[node]).all() and (after != before).any()
    assert model.score() < 0.65


def test_high_degree_key_is_not_expanded_to_clique(make_estimator):
    table = pd.DataFrame({"shop": ["big"] * 60_000, "y": [0, 1] * 100 + [None] * 59_800})
    graph = hg.read_graph(table, label="y", links="shop")
    assert graph.edge_row_count == 60_000 and make_estimator("AutoGNN", backbones=["label propagation"]).fit(
        graph
    ).predict_proba().shape == (60_000, 2)


def test_every_constructor_preserves_edge_direction():
    directed_edges, labels = [[0, 2], [1, 1]], [0, 1, 0]
    network = nx.DiGraph()
    network.add_nodes_from((node, {"y": label}) for node, label in enumerate(labels))
    network.add_edges_from(zip(*directed_edges, strict=True))
    nodes, reversed_columns = (
        pd.DataFrame({"id": range(3), "y": labels}),
        pd.DataFrame({"to": directed_edges[1], "from": directed_edges[0]}),
    )
    for graph in (
        hg.Graph.from_arrays(directed_edges, labels, directed=True),
        hg.Graph.from_pyg(
            Data(edge_index=torch.tensor(directed_edges), y=torch.tensor(labels), num_nodes=3), directed=True
        ),
        hg.Graph.from_networkx(network, label="y", directed=True),
        hg.read_graph(nodes, reversed_columns, label="y", directed=True),
        hg.read_graph(
            nodes, reversed_columns.set_axis(["b", "a"], axis=1), label="y", target="b", directed=True
        ),
    ):
        assert graph.relations[0].is_directed and graph.relations[0].edge_index.tolist() == directed_edges


def test_hetero_data(make_estimator):
    nodes, edges, _ = build_node_type_tables()
    data = HeteroData()
    data["item"].x = torch.tensor(nodes["item"][["price"]].to_numpy())
    data["user"].y, data["user"].num_nodes = torch.tensor(nodes["user"]["y"].to_numpy(int)), NODE_COUNT
    data["user", "buys", "item"].edge_index = torch.tensor(edges["user", "buys", "item"].to_numpy().T)
    assert make_estimator("AutoGNN", backbones=["linear"]).fit(data).score() > 0.9


def test_date_parsing_and_time_split():
    table = pd.DataFrame({"day": [f"{day} March 2024" for day in range(1, 11)], "shop": "a", "y": [0, 1] * 5})
    graph = hg.read_graph(table, label="y", links="shop", time="day")
    assert graph.table is None and graph.with_time_split("2024-03-06", "2024-03-09").split.val.tolist() == [
        5,
        6,
        7,
    ]
    for cutoffs in [(2020, 2021), ("03/06/2024", "03/09/2024"), ("2030-01-01", "2031-01-01"), (0.7, 0.6)]:
        with pytest.raises(ValueError, match=r"Cannot split|leaves no labelled"):
            graph.with_time_split(*cutoffs)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"directed": "yes"}, "True or False"),
        ({"links": "missing"}, 'no column "missing"'),
        ({"links": "y"}, "its own column"),
        ({"time": "name"}, "must be a number, or a date"),
        ({"edge_type": "amount"}, "limit is 50"),
        ({"time": "x", "edge_time": "day"}, "Write both alike"),
    ],
)
def test_invalid_keywords_are_named(keywords, message):
    nodes, edges, _ = build_edge_feature_tables()
    with pytest.raises(ValueError, match=message), warnings.catch_warnings(action="ignore"):
        hg.read_graph(nodes.assign(name="n"), edges.assign(day="2024-01-02"), label="y", **keywords)


def test_rare_class_is_stratified_scored_and_reported(make_estimator):
    rng, nodes, edges = build_random_tables()
    graph = hg.read_graph(
        nodes.assign(y=nodes["x"] + rng.normal(size=NODE_COUNT) > 2), edges, label="y"
    ).with_split(0.3, 0.3, 0.4)
    model = make_estimator("AutoGNN", backbones=["linear"]).fit(graph)
    assert abs(graph.labels[model.split_.val].sum() - graph.labels[model.split_.calibration].sum()) <= 1
    assert model.evaluate()["average_precision"] > 2 * graph.labels.mean()
    assert "balanced accuracy" in repr(model.summary()) and "measured coverage" in repr(model.summary())
