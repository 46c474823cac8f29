"""Sampled training, and steps that never read a value back from their device."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.nn import SAGEConv

import hypergnn as hg
from hypergnn.auto.portfolio import SkipReason
from hypergnn.data.synthetic import make_synthetic_graph
from hypergnn.diagnostics import explanation
from hypergnn.gasso.model import SearchStep
from hypergnn.hyperu.network import BilevelStep, MemberConfig
from hypergnn.loading import ESTIMATORS
from hypergnn.members import catalogue
from hypergnn.members import labels as label_members
from hypergnn.members.self_tuning import JointBilevelStep, JointMember
from hypergnn.nn.adjacency import Adjacency
from hypergnn.nn.operations import OPERATIONS
from hypergnn.nn.sparse import StreamedMatrix
from hypergnn.training import sampling as batches
from hypergnn.training.batch import TrainingData

MEMBERS = list(catalogue.MEMBERS)


def build_labels(task, graph):
    return {
        "classification": graph.labels,
        "regression": graph.labels + graph.matrix[:, 0] / 3,
        "multilabel": np.eye(3)[graph.labels] + np.eye(3)[graph.labels - 1],
    }[task]


@pytest.mark.parametrize("name", ["AutoGNN", "HyperUGCN", "GASSO"])
def test_sampled_training_uses_small_subgraphs_and_learns(name, make_estimator, monkeypatch, tmp_path):
    graph = make_synthetic_graph(0.5, 12, nodes=3000, classes=3, degree=6).with_split(1000, 200, 1000)
    sizes, subgraph = [], batches.extract_subgraph
    monkeypatch.setattr(
        batches, "extract_subgraph", lambda *parts: sizes.append(len(parts[1])) or subgraph(*parts)
    )
    model = make_estimator(
        name, batch_size=16, **({"backbones": MEMBERS, "epochs": 20} if name == "AutoGNN" else {})
    )
    assert model.fit(graph).evaluate()["accuracy"] > 0.9
    assert len(sizes) >= 30 and np.median(sizes) <= 16 * 66
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        hg.load(tmp_path / "model", device="cpu").predict_proba(graph), model.predict_proba()
    )


def test_subgraph_validation_loss_equals_full_graph_loss(make_estimator):
    graph = make_synthetic_graph(degree=3).with_split(0.5, 20, 0)
    model = make_estimator("GCN").fit(graph)
    assert (
        len(batches.BatchSampler(TrainingData.from_graph(graph), model.network_.hop_count).val.inputs.features)
        < 300
    )
    best_val_loss = model.history_.query("kept")["val_loss"].item()
    assert best_val_loss == pytest.approx(model.evaluate(on="val")["nll"], abs=1e-5)


@pytest.mark.parametrize("name", ["HyperUGCN", "GASSO", "joint"])
def test_training_step_reads_no_value_from_device(name, make_estimator, graph, monkeypatch):
    """A tensor on the meta device has no values, so reading one fails."""
    adam = torch.optim.Adam
    monkeypatch.setattr(torch.optim, "Adam", lambda *args, fused, **options: adam(*args, **options))
    task, to_meta = TrainingData.from_graph(graph), partial(torch.Tensor.to, device="meta")
    inputs = replace(
        task.inputs,
        features=to_meta(task.inputs.features),
        adjacency=Adjacency.from_edges(to_meta(torch.tensor(graph.edges)), 150),
    )
    task = replace(
        task,
        inputs=inputs,
        train=task.train._replace(nodes=to_meta(task.train.nodes), labels=to_meta(task.train.labels)),
        val=task.val._replace(nodes=to_meta(task.val.nodes), labels=to_meta(task.val.labels)),
    )
    network = (
        JointMember(32, task.target, MemberConfig())
        if name == "joint"
        else make_estimator(name)._build_member(32, task.target)
    ).to("meta")
    network.hop_count = None
    if name == "GASSO":
        step = SearchStep(network, task, range(1), range(1))
    else:
        step = (JointBilevelStep if name == "joint" else BilevelStep)(network, task, warmup=0)
    assert all(metric.is_meta for metric in step(0).values())


@pytest.fixture
def fast_paths(monkeypatch):
    """Lowers the size thresholds so that a small graph uses every large-graph code path, on any CPU."""
    monkeypatch.setattr(batches, "MIN_BFLOAT16_NODE_COUNT", 0)
    monkeypatch.setattr(batches, "has_fast_bfloat16", lambda device: True)
    monkeypatch.setattr("hypergnn.nn.dropout.MIN_BUFFERED_SIZE", 1 << 10)
    monkeypatch.setattr("hypergnn.nn.adjacency.MIN_BUCKETED_SIZE", 0)


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("features", ["graph", "sparse_graph"])
def test_fast_paths_match_reference_validation_loss(name, features, make_estimator, request):
    graph, settings = request.getfixturevalue(features), {}
    if name == "AutoGNN":
        settings = {"backbones": MEMBERS, "epochs": 14}
    elif name == "GASSO":
        settings = {"operations": [*OPERATIONS, ("sage", SAGEConv)], "dropout": 0.6}
    elif (
        "operations" in make_estimator(name).get_params()
    ):  # a short search is noisy, so use similar candidates
        settings = {"operations": ["gcn", "gat"]}
    reference = make_estimator(name, **settings).fit(graph).evaluate(on="val")["nll"]
    request.getfixturevalue("fast_paths")
    fast = make_estimator(name, **settings).fit(graph).evaluate(on="val")["nll"]
    assert fast != reference and fast < 1.25 * reference + 0.05


@pytest.mark.parametrize("task", ["classification", "regression", "multilabel"])
def test_blockwise_and_memory_mapped_features_give_equal_predictions(
    task, make_estimator, graph, tmp_path, monkeypatch
):
    labels = build_labels(task, graph)
    np.save(tmp_path / "features.npy", graph.matrix)
    reference, memory_mapped = (
        hg.Graph.from_arrays(graph.edges, labels, features, split=graph.split, task=task)
        for features in (graph.matrix, np.load(tmp_path / "features.npy", mmap_mode="r"))
    )
    assert isinstance(memory_mapped.matrix, np.memmap)
    model = make_estimator("AutoGNN", backbones=MEMBERS, epochs=5).fit(reference)
    table, novelty = model.predict_table(), model.novelty()
    # Without cleaning, because a sampled fit may clean the graph differently.
    linear = make_estimator("AutoGNN", backbones=["linear"], clean=False)
    first = linear.fit(reference).leaderboard_.loc["linear", "val_nll"]

    monkeypatch.setattr("hypergnn.features.columns.MIN_STREAMED_SIZE", 0)
    monkeypatch.setattr("hypergnn.nn.arrays.ROW_BLOCK_SIZE", 700)
    monkeypatch.setattr("hypergnn.training.batch.MAX_PRODUCT_ELEMENTS", 0)
    assert isinstance(TrainingData.from_graph(memory_mapped).inputs.features, StreamedMatrix)
    pd.testing.assert_frame_equal(model.predict_table(memory_mapped), table, atol=1e-4)
    np.testing.assert_allclose(model.novelty(memory_mapped), novelty, atol=0.03)
    assert len(model.explain(3, memory_mapped)) and len(model.edge_table(memory_mapped))

    for batch_size in (None, 32):
        refitted = make_estimator("AutoGNN", backbones=MEMBERS, epochs=5, batch_size=batch_size).fit(
            memory_mapped
        )
        assert refitted.evaluate()["nll"] < model.evaluate()["nll"] + 0.15
        second = (
            linear.set_params(batch_size=batch_size).fit(memory_mapped).leaderboard_.loc["linear", "val_nll"]
        )
        assert first == pytest.approx(second, abs=0.01)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_accepts_streamed_features(name, make_estimator, graph, monkeypatch):
    expected = make_estimator(name, epochs=5).fit(graph).predict_proba()
    monkeypatch.setattr("hypergnn.features.columns.MIN_STREAMED_SIZE", 0)
    np.testing.assert_allclose(make_estimator(name, epochs=5).fit(graph).predict_proba(), expected, atol=1e-3)


def test_largest_graphs_use_only_members_without_hidden_states(graph, monkeypatch, tmp_path):
    monkeypatch.setattr("hypergnn.auto.portfolio.MAX_NETWORK_NODE_COUNT", 100)
    monkeypatch.setattr("hypergnn.auto.stacking.LARGE_NODE_COUNT", 100)
    monkeypatch.setattr("hypergnn.auto.stacking.MAX_PRUNING_LOSS", 0.02)
    model = hg.AutoGNN(time_budget=600, epochs=10, verbose=False).fit(graph)
    leaderboard, skip_reasons = model.leaderboard_, model._get_skip_reasons()
    assert list(leaderboard.index) == ["no graph", "linear", "trees", "label propagation"]
    assert {skip_reasons[name] for name in ("edge cleaning", "consistent", "GASSO")} == {
        SkipReason.TOO_MANY_NODES
    }
    assert leaderboard["weight"].sum() == pytest.approx(1) and leaderboard["weight"].min() == 0
    model.save(tmp_path / "model")
    assert hg.load(tmp_path / "model").score(graph) == model.score() > 0.9
    assert np.isfinite(model.uncertainty_sources()).all(axis=None) and model.update(graph).score() > 0.9


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_fast_paths_support_relations_and_regression(task, make_estimator, graph, request):
    labels = build_labels(task, graph)
    nodes = (
        pd.DataFrame(graph.matrix[:, :6])
        .add_prefix("x")
        .assign(id=range(150), y=labels, shop=np.arange(150) // 7)
    )
    edges = pd.DataFrame(graph.edges.T, columns=["source", "target"])
    relational_graph = hg.read_graph(
        nodes, edges, label="y", task=task, directed=True, links=["shop"]
    ).with_split(0.6, 0.4, 0)
    model = make_estimator(
        "AutoGNN", backbones=["deep narrow", "quick residual", "consistent", "joint"], epochs=20
    )
    reference = model.fit(relational_graph).leaderboard_["val_nll"]
    request.getfixturevalue("fast_paths")
    fast = model.fit(relational_graph).leaderboard_["val_nll"]
    assert (fast != reference).all() and (fast < reference + 0.15).all()


def test_prediction_time_of_large_graph_is_estimated_on_subgraph(monkeypatch):
    task, sizes = (
        TrainingData.from_graph(make_synthetic_graph(nodes=60_000, features=2, degree=4).with_split(9, 9, 0)),
        [],
    )
    network = catalogue.MEMBERS["quick neighbours"](2, task.target, MemberConfig())
    network.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].size))
    monkeypatch.setattr("hypergnn.training.member.LARGE_NODE_COUNT", 60_000)
    assert network.estimate_predict_seconds(task.inputs) > 0 and sizes[0] < 10_000


@pytest.mark.parametrize("task", ["classification", "regression", "multilabel"])
@pytest.mark.parametrize("backbones", [["linear", "deep narrow"], ["quick neighbours"]])
def test_cached_prediction_equals_recomputed_prediction(task, backbones, make_estimator, graph, monkeypatch):
    labels = build_labels(task, graph)
    ids = pd.Index(np.random.default_rng(0).permutation(graph.num_nodes))
    shuffled = hg.Graph.from_arrays(graph.edges, labels, graph.matrix.copy(), ids=ids, task=task)
    uncached_model = make_estimator("AutoGNN", backbones=backbones, epochs=4, clean=False).fit(shuffled)
    uncached_model.pipeline_ = replace(uncached_model.pipeline_, cache=None)
    table, scores = uncached_model.predict_table(), [uncached_model.evaluate(on=on) for on in ("test", "train")]
    monkeypatch.setattr("hypergnn.members.networks.LARGE_NODE_COUNT", 0)
    cached_model = make_estimator("AutoGNN", backbones=backbones, epochs=4, clean=False).fit(shuffled)
    assert cached_model.evaluate(on="train") == pytest.approx(
        scores[1], abs=1e-4, nan_ok=True
    )  # on="train" masks the training labels
    assert cached_model.predict_table(shuffled.replace_nodes(matrix=-shuffled.matrix)).ne(table).any(axis=None)

    for array in (shuffled.matrix, shuffled.matrix[:, 0]):
        array[:] = array[::-1].copy()
        assert not np.allclose(
            cached_model.predict_table().select_dtypes(float), table.select_dtypes(float), atol=0.01
        )
        array[:] = array[::-1].copy()

    monkeypatch.setattr(cached_model.network_, "draws", None)
    pd.testing.assert_frame_equal(cached_model.predict_table(), table, atol=1e-4)
    assert cached_model.evaluate() == pytest.approx(scores[0], abs=1e-4, nan_ok=True)


@pytest.mark.parametrize("task", ["classification", "regression", "multilabel"])
def test_editing_a_result_does_not_change_cached_prediction(task, make_estimator, graph):
    graph = hg.Graph.from_arrays(graph.edges, build_labels(task, graph), graph.matrix, task=task)
    model = make_estimator("AutoGNN", backbones=["linear"], clean=False).fit(graph)
    expected = model.predict_table().copy()
    for table in (model.predict_table(), model.uncertainty()):
        table.loc[:, table.select_dtypes(float).columns] = 0.0
    for array in [model.predict(), *([] if task == "regression" else [model.predict_proba()])]:
        array[:] = array[0]
    pd.testing.assert_frame_equal(model.predict_table(), expected)


def test_single_network_caches_prediction_of_large_graph_only(make_estimator, graph, monkeypatch):
    small = make_estimator("HyperUGCN", epochs=3).fit(graph)
    monkeypatch.setattr("hypergnn.estimator.pipeline.LARGE_NODE_COUNT", graph.num_nodes)
    large = make_estimator("HyperUGCN", epochs=3).fit(graph)
    monkeypatch.setattr(large.network_, "draws", None)
    assert small.pipeline_.cache is None
    np.testing.assert_allclose(large.predict_proba(), small.predict_proba(), atol=1e-6)


def test_fit_propagates_labels_once_for_all_members_and_calibration(make_estimator, graph, monkeypatch):
    calls, propagate = [], label_members.propagate_labels
    monkeypatch.setattr(label_members, "propagate_labels", lambda *parts: calls.append(1) or propagate(*parts))
    backbones = ["linear", "trees", "perceptrons", "label propagation"]
    model = make_estimator("AutoGNN", backbones=backbones, epochs=2, clean=False, n_jobs=1).fit(graph)
    assert len(calls) == 1
    np.testing.assert_allclose(model.predict_proba(replace(graph)), model.predict_proba(), atol=1e-6)
    assert len(calls) == 2


def test_row_sums_of_large_matrix_equal_product_with_ones(graph, monkeypatch):
    matrix = TrainingData.from_graph(graph).inputs.adjacency.normalised
    monkeypatch.setattr("hypergnn.nn.sparse.LARGE_NODE_COUNT", 0)
    torch.testing.assert_close(matrix.sum_rows(), matrix @ torch.ones(graph.num_nodes, 1))


def test_row_blocks_in_threads_give_equal_predictions(make_estimator, graph, monkeypatch, request):
    model = make_estimator("AutoGNN", backbones=["no graph", "linear", "trees", "perceptrons"], epochs=3).fit(
        graph
    )
    expected = model.predict_table()
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    monkeypatch.setattr("hypergnn.features.columns.MIN_STREAMED_SIZE", 0)
    monkeypatch.setattr("hypergnn.nn.arrays.ROW_BLOCK_SIZE", 300)
    pd.testing.assert_frame_equal(model.predict_table(replace(graph)), expected, atol=1e-5)


def test_explanation_subgraph_stops_growing_at_limit(make_estimator, graph, monkeypatch):
    model = make_estimator("SelfTuningGNN", epochs=2).fit(graph)  # whose products no hook sees
    for name, value in {"TOLERANCE": -1, "NODE_BUDGET": 1, "MAX_GROWTH_NODES": 30}.items():
        monkeypatch.setattr(explanation, name, value)
    row_counts, predict = [], explanation.Occlusion.predict_without
    monkeypatch.setattr(
        explanation.Occlusion,
        "predict_without",
        lambda *parts: row_counts.append(len(parts[3])) or predict(*parts),
    )
    assert len(model.explain(3)) and 30 <= max(row_counts) < 4 * 30 < graph.num_nodes


def test_explanation_records_only_nearest_nodes_of_large_graph(make_estimator, graph, monkeypatch):
    model = make_estimator("AutoGNN", backbones=["linear", "quick neighbours"], clean=False).fit(graph)
    monkeypatch.setattr(explanation, "NODE_BUDGET", 1)
    expected = model.explain(3).set_index(["kind", "name"])["effect"]
    monkeypatch.setattr(explanation, "MAX_CONTEXT_NODES", graph.num_nodes - 20)
    errors = (model.explain(3).set_index(["kind", "name"])["effect"] - expected).abs()
    assert 0 < errors.sum() < 0.1 * expected.abs().sum()
