from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import NotFittedError

import hypergnn as hg
from hypergnn.auto.stacking import Stack
from hypergnn.data.schema import DataWarning
from hypergnn.data.synthetic import make_synthetic_graph
from hypergnn.links.pairs import PairView, build_link_graph
from hypergnn.links.probabilities import TEST
from hypergnn.links.ranker import describe_pairs

KINDS = ["undirected", "directed", "two types", "dated", "dated two types"]


def make_tables(edge_count=1200):
    """Nodes in ten groups, and dated edges of which nine in ten lie within a group."""
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": [f"n{index}" for index in range(200)], "size": rng.normal(size=200)})
    nodes[[f"x{index}" for index in range(8)]] = np.random.default_rng(1).normal(size=(200, 8))
    sources = rng.integers(199, size=edge_count)
    offsets = np.where(rng.random(edge_count) < 0.9, 10 * rng.integers(1, 19, edge_count), 1)
    targets = (sources + offsets) % 200
    edges = pd.DataFrame({"source": nodes["id"].array[sources], "target": nodes["id"].array[targets]})
    edges["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(edge_count) // 3, "D")
    return nodes, edges[targets != 199]  # n199 has no edge


def read_kind(kind, nodes, edges):
    options = {"edge_time": "day"} if "dated" in kind else {}
    edges = edges if options else edges.drop(columns="day")
    if "two types" in kind:
        return hg.read_graph({"a": nodes, "b": nodes}, {("a", "to", "b"): edges}, label=None, **options)
    return hg.read_graph(nodes, edges, label=None, directed=kind == "directed", **options)


@pytest.fixture(scope="module", params=KINDS)
def fitted(request):
    """The kind, its model, and every batch that the members were trained on."""
    batches, fit = [], Stack.fit
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Stack, "fit", lambda self, task: (batches.append(task), fit(self, task))[1])
        model = hg.LinkPredictor(verbose=False, device="cpu").fit(read_kind(request.param, *make_tables()))
    return request.param, model, batches[0]


def test_no_member_sees_a_training_pair_or_its_reverse(fitted):
    kind, model, task = fitted
    assert set(model.leaderboard_.index) == {
        "perceptron",
        "trees",
        "network",
        *["linear"] * ("two types" in kind),
    }
    batch = task.inputs
    for index, view in enumerate(batch.views):
        rows = (batch.view_index == index).numpy()
        pairs = batch.pairs.numpy()[:, rows]
        visible = {*zip(*view.edges, strict=True), *zip(*view.edges[::-1], strict=True)}
        assert visible.isdisjoint(zip(*pairs, strict=True))
        # The inputs of every member are the same in a graph that never had the hidden edges.
        reduced = replace(view.graph, edges=view.edges, time=view.time)
        reduced_view = PairView(reduced, np.ones(view.edges.shape[1], bool))
        expected = model.ranker_.build_batch([describe_pairs(reduced_view, pairs)])
        torch.testing.assert_close(batch.features[rows], expected.features, atol=1e-3, rtol=0)
        for name, (member,) in model.ranker_.stack.members.items():
            with torch.no_grad():
                outputs, expected_outputs = (next(iter(member.draws(part)))[1] for part in (batch, expected))
            assert (outputs[rows] - expected_outputs).abs().mean() < 1e-3, name


def test_test_edges_are_neither_inputs_nor_positive_examples(fitted):
    _, model, task = fitted
    links = model.links_
    test_keys = links.encode_pairs(links.edges[:, model._parts == TEST])
    positives = torch.cat([part.nodes[part.labels == 1] for part in (task.train, task.val)])
    for pairs in (task.inputs.pairs[:, positives].numpy(), *(view.edges for view in task.inputs.views)):
        assert len(test_keys) and not np.isin(links.encode_pairs(pairs), test_keys).any()


def test_recommendations_are_new_ranked_and_mostly_within_a_group(fitted):
    kind, model, _ = fitted
    nodes, edges = make_tables()
    table = model.recommend(3)
    assert list(table) == ["source", "target", "rank", "probability"]
    assert table.groupby("source")["rank"].agg(list).tolist() == [[1, 2, 3]] * len(nodes)
    assert (table.groupby("source")["probability"].diff().dropna() <= 0).all()
    known = set(zip(edges["source"], edges["target"], strict=True))
    if kind in ("undirected", "dated"):
        known |= {pair[::-1] for pair in known}
    assert known.isdisjoint(zip(table["source"], table["target"], strict=True))
    assert (table["source"].str[-1] == table["target"].str[-1]).mean() > 0.85
    np.testing.assert_allclose(model.predict_proba(table), table["probability"], rtol=1e-3)
    assert (model.predict_proba(edges) == 1).all()
    assert model.evaluate()["roc_auc"] > 0.8


def test_saved_model_gives_the_same_answers(fitted, tmp_path):
    _, model, _ = fitted
    model.save(tmp_path / "links.hgnn")
    loaded = hg.load(tmp_path / "links.hgnn", device="cpu")
    pd.testing.assert_frame_equal(loaded.recommend(2), model.recommend(2))
    assert loaded.evaluate() == model.evaluate()
    assert "nDCG" in loaded.report().html()


def test_uncertainty_adds_up(fitted):
    _, model, _ = fitted
    table = model.uncertainty(pd.concat([model.recommend(2, "n0"), make_tables()[1][:1]]))
    np.testing.assert_allclose(table["total"], table["data"] + table["model"], atol=1e-6)
    assert (table["total"][:2] > 0).all() and table["total"][2] == pytest.approx(0, abs=1e-6)


def test_bad_queries_name_their_cause(fitted):
    _, model, _ = fitted
    for call, message in [
        (lambda: model.recommend(sources="nobody"), 'unknown ids .first: "nobody"'),
        (lambda: model.predict_proba([("n0", "nobody")]), 'unknown ids .first: "nobody"'),
        (lambda: model.predict_proba([("n0", "n1", "n2")]), "two ids"),
        (lambda: model.recommend(0), "k"),
        (lambda: model.evaluate(make_tables()[1]), "edges of the graph"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert model.predict_proba([]).shape == (0,) and model.recommend(sources=[]).empty


def test_later_edges_do_not_change_a_dated_fit():
    nodes, edges = make_tables()
    edges = edges[~pd.DataFrame(np.sort(edges[["source", "target"]])).duplicated().to_numpy()]
    changed = edges.copy()
    changed.iloc[-20:, :2] = [(f"n{index}", "n199") for index in range(20)]
    first, second = (
        hg.LinkPredictor(verbose=False).fit(read_kind("dated", nodes, table)) for table in (edges, changed)
    )
    pd.testing.assert_series_equal(first.leaderboard_["val_nll"], second.leaderboard_["val_nll"])
    assert first.ranker_.calibration == second.ranker_.calibration


def test_probabilities_match_the_rate_of_withheld_edges():
    whole = make_synthetic_graph(0.1, 40, nodes=800, classes=20, degree=16)
    links = build_link_graph(whole)
    is_known = np.random.default_rng(0).random(links.edges.shape[1]) > 0.2
    graph = hg.Graph.from_arrays(links.edges[:, is_known], whole.labels)
    table = hg.LinkPredictor(missing_fraction=0.2, verbose=False).fit(graph).recommend(10)
    rate = whole.to_scipy()[table["source"], table["target"]].astype(bool).mean()
    assert table["probability"].mean() == pytest.approx(rate, rel=0.2)


def test_bad_graphs_and_settings_name_their_cause():
    nodes, edges = make_tables()
    graph = read_kind("undirected", nodes, edges)
    with pytest.raises(NotFittedError):
        hg.LinkPredictor().recommend()
    for settings, data, message in [
        ({}, read_kind("undirected", nodes, edges[:20]), "at least 50"),
        ({}, read_kind("dated", nodes, edges.assign(day=edges["day"][0])), "too few distinct times"),
        ({"edge_type": "likes"}, graph, "must name one of the edge types"),
        ({"missing_fraction": 1}, graph, "missing_fraction"),
    ]:
        with pytest.raises(ValueError, match=message):
            hg.LinkPredictor(**settings).fit(data)


def test_command(run_command, tmp_path):
    nodes, edges = make_tables()
    nodes.to_csv("nodes.csv", index=False)
    edges.to_csv("edges.csv", index=False)
    assert (
        run_command(
            "recommend nodes.csv edges.csv --edge-time day -k 2 --time-budget 2 --out all.csv --save m.hgnn"
        )
        == 0
    )
    assert run_command("recommend --model m.hgnn --node n7 -k 2 --out one.csv") == 0
    expected = pd.read_csv("all.csv").query("source == 'n7'").reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.read_csv("one.csv"), expected, rtol=1e-3)
    assert "predicts links" in run_command("predict m.hgnn nodes.csv edges.csv --out p.csv")
    assert run_command("recommend --edge-list edges.csv -k 1 --time-budget 1 --out bare.csv") == 0
    assert len(pd.read_csv("bare.csv")) == 199
    assert "either" in run_command("recommend --model m.hgnn --time-budget 2 --out p.csv")

    (tmp_path / "shop").mkdir()
    nodes.to_csv("shop/users.csv", index=False)
    nodes.assign(id="f" + nodes["id"]).to_csv("shop/films.csv", index=False)
    ratings = pd.DataFrame({"user_id": edges["source"], "film_id": "f" + edges["target"], "date": edges["day"]})
    ratings.to_csv("shop/ratings.csv", index=False)
    assert run_command("recommend shop --table ratings --time-budget 2 --out films.csv") == 0
    table = pd.read_csv("films.csv")
    assert len(table) == 2000 and (table["source"].str[-1] == table["target"].str[-1]).mean() > 0.8


def test_edges_of_one_year_stay_in_one_part():
    nodes, edges = make_tables()
    years = pd.to_datetime((2020 + 5 * np.arange(len(edges)) // len(edges)).astype(str))
    model = hg.LinkPredictor(time_budget=2, verbose=False).fit(
        read_kind("dated", nodes, edges.assign(day=years))
    )
    assert pd.Series(model._parts).groupby(model.links_.time).agg(set).tolist() == [{0}, {0}, {0}, {1}, {2}]


def make_summarized_tables(seed, is_dated):
    """Ratings, and nodes with two honest columns and three that summarize all of the ratings."""
    rng = np.random.default_rng(seed)
    appeal, quality = rng.lognormal(size=500), rng.normal(size=500)
    sources, targets = rng.integers(500, size=6000), rng.choice(500, 6000, p=appeal / appeal.sum())
    edges = pd.DataFrame({"source": sources, "target": targets, "day": np.arange(6000)}).query(
        "source != target"
    )
    edges = edges[~pd.DataFrame(np.sort(edges[["source", "target"]])).duplicated().to_numpy()]
    nodes = pd.DataFrame({"id": range(500), "appeal": appeal, "quality": quality})
    nodes["Rating count"] = np.bincount(edges["target"], minlength=500)
    nodes["log count"] = np.log1p(nodes["Rating count"])
    if is_dated:
        nodes["last day"] = edges.groupby("target")["day"].max()
    return nodes, edges


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["directed", "two types", "dated two types"])
def test_columns_computed_from_edges_are_left_out(kind, seed):
    nodes, edges = make_summarized_tables(seed, "dated" in kind)
    with pytest.warns(DataWarning, match="computed from the edges") as caught:
        links = build_link_graph(read_kind(kind, nodes, edges))
    assert {str(warning.message).split('"')[1] for warning in caught} == set(nodes.columns[3:].str.lower())
    assert sum("computed from the edges" in sentence for sentence in links.unused) == len(caught)


def test_degree_column_changes_nothing_unless_static():
    nodes, edges = make_tables()
    degrees = np.bincount(build_link_graph(read_kind("undirected", nodes, edges)).edges.ravel(), minlength=200)
    expected = build_link_graph(read_kind("undirected", nodes, edges)).content.toarray()
    graph = read_kind("undirected", nodes.assign(Friends=degrees), edges)
    with pytest.warns(DataWarning, match='static="friends"'):
        np.testing.assert_array_equal(build_link_graph(graph).content.toarray(), expected)
    assert build_link_graph(graph, static=["Friends"]).content.shape[1] > expected.shape[1]
    with pytest.raises(ValueError, match='"enemies", which the nodes lack'):
        hg.LinkPredictor(static="enemies").fit(graph)
    matrix_graph = hg.Graph.from_arrays(graph.edges, np.zeros(200), np.c_[nodes["size"], degrees])
    with pytest.warns(DataWarning, match='"feature 1"'):
        assert build_link_graph(matrix_graph).content.shape[1] == 1


def test_edge_list_needs_no_node_table():
    nodes, edges = make_tables()
    ids, edges = nodes.loc[:198, ["id"]].sort_values("id"), edges.drop(columns="day")
    untidy = edges.assign(source=" " + edges["source"])
    expected = build_link_graph(hg.read_graph(ids, edges, label=None))
    links = build_link_graph(hg.read_graph(None, untidy, label=None))
    assert links.source_ids.tolist() == ids["id"].tolist() and np.array_equal(links.edges, expected.edges)
    for tables in (None, {"b": nodes}):
        links = build_link_graph(hg.read_graph(tables, {("a", "to", "b"): edges}, label=None))
        assert set(links.source_ids) == set(edges["source"]) and set(links.target_ids) >= set(edges["target"])
    with pytest.raises(ValueError, match="with types among: c"):
        hg.read_graph({"c": nodes}, {("a", "to", "b"): edges}, label=None)
    with pytest.warns(DataWarning, match="only in case"):
        graph = hg.read_graph(
            None, pd.DataFrame({"source": ["ada", "ADA"], "target": ["m²", "m²"]}), label=None
        )
    assert graph.ids.tolist() == ["ADA", "ada", "m²"]
