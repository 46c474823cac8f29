import itertools

import numpy as np
import pandas as pd
import pytest
import torch

import hypergnn as hg
from hypergnn.auto import reweighting
from hypergnn.auto.portfolio import DEFAULT_MEMBERS, Job, SkipReason
from hypergnn.auto.reweighting import EdgeScore, compute_pair_features
from hypergnn.data.synthetic import make_synthetic_graph
from hypergnn.members import catalogue
from hypergnn.nn.adjacency import Adjacency
from hypergnn.training.batch import Batch

MEMBERS = list(catalogue.MEMBERS)


@pytest.fixture(scope="module")
def partly_labeled_graph(graph):
    ids, labels = (
        pd.Index([f"<b>{number}" for number in range(150)]),
        np.where(np.arange(150) % 5, graph.labels, -1),
    )
    return graph.replace_nodes(ids=ids, has_ids=True).replace_examples(y=labels, split=None)


@pytest.fixture(scope="module")
def model(make_estimator, partly_labeled_graph):
    return make_estimator("AutoGNN", backbones=MEMBERS, epochs=14).fit(partly_labeled_graph)


def test_all_members_are_cross_fitted_and_round_trip_through_save(model, partly_labeled_graph, tmp_path):
    leaderboard = model.leaderboard_
    assert leaderboard.index.tolist() == list(MEMBERS) and (leaderboard["folds"] == 4).all()
    assert leaderboard["weight"].sum() == pytest.approx(1)
    model.save(tmp_path / "model")
    loaded = hg.load(tmp_path / "model", device="cpu")
    pd.testing.assert_frame_equal(loaded.leaderboard_, leaderboard)
    pd.testing.assert_frame_equal(loaded.predict_table(partly_labeled_graph), model.predict_table())
    pd.testing.assert_frame_equal(loaded.edge_table(partly_labeled_graph), model.edge_table())


def test_with_labels_adds_to_training_split_only(model, graph, partly_labeled_graph, make_estimator):
    selected_ids = model.label_next(5).index
    rows = partly_labeled_graph.ids.get_indexer(selected_ids)
    assert len(set(rows)) == 5 and (partly_labeled_graph.labels[rows] == -1).all()
    split = (
        make_estimator("AutoGNN", epochs=1)
        .fit(model.with_labels(dict(zip(selected_ids, graph.labels[rows], strict=True))))
        .split_
    )
    assert set(split.train) == {*model.split_.train, *rows}
    assert all(
        set(getattr(split, part)) == set(getattr(model.split_, part)) for part in ("val", "calibration", "test")
    )
    for labels, message in [
        ({"nobody": 0}, "not in the graph"),
        ({"<b>1": 0}, "already"),
        ({selected_ids[0]: 9}, "none of"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.with_labels(labels)


def test_html_summary_escapes_node_ids(make_estimator, partly_labeled_graph):
    model = make_estimator("AutoGNN", backbones=["linear"], clean=False).fit(partly_labeled_graph)
    html = model._repr_mimebundle_()["text/html"]
    assert "Nodes to label next" in html and "&lt;b&gt;" in html and "<b>" not in html


def test_featureless_graph_has_no_mlp_baseline(make_estimator, graph):
    assert make_estimator("AutoGNN", epochs=2).fit(
        graph.replace_nodes(matrix=None)
    ).summary().gains.index.tolist() == ["commonest class"]


def test_summary_is_marked_optimistic_without_test_nodes(make_estimator, graph):
    assert "optimistic" in repr(
        make_estimator("AutoGNN", epochs=2).fit(graph.with_split(0.6, 0.4, 0)).summary()
    )


@pytest.mark.parametrize(
    ("error", "message", "expected_members"),
    [
        (FloatingPointError, "left out", ["shallow", "long range"]),
        (KeyboardInterrupt, "Interrupted", ["shallow"]),
    ],
)
def test_member_failure_or_interrupt_keeps_other_members(
    make_estimator, graph, monkeypatch, error, message, expected_members
):
    run_job = Job.__call__

    def run_job_or_raise(self, *arguments):
        if self.name == "no graph":
            raise error
        return run_job(self, *arguments)

    monkeypatch.setattr(Job, "__call__", run_job_or_raise)
    with pytest.warns(UserWarning, match=message):
        model = make_estimator("AutoGNN", backbones=MEMBERS[:3], n_jobs=1).fit(graph)
    assert model.leaderboard_.index.tolist() == expected_members and model.evaluate()["accuracy"] > 0.6


def test_time_budget_is_respected_with_mock_clock(make_estimator, graph, monkeypatch):
    clock = itertools.count()
    monkeypatch.setattr("time.monotonic", lambda: next(clock))
    model = make_estimator(
        "AutoGNN", backbones=MEMBERS, epochs=200, patience=None, time_budget=500, n_jobs=1
    ).fit(graph)
    assert 300 < next(clock) <= 500 and 1 < len(model.leaderboard_) < len(MEMBERS)


def test_predictions_are_independent_of_n_jobs(make_estimator, graph):
    sequential, threaded = (
        make_estimator("AutoGNN", backbones=MEMBERS, epochs=14, n_jobs=n).fit(graph) for n in (1, 3)
    )
    np.testing.assert_allclose(threaded.predict_proba(), sequential.predict_proba(), atol=1e-4)


def test_common_neighbor_estimate_is_unbiased_for_hub():
    hub, leaves = np.zeros(3000, int), np.arange(1, 3001)
    edges = torch.tensor(np.hstack([[hub, leaves], [leaves[:-1], leaves[1:]]]))
    inputs = Batch(torch.ones(3001, 2), Adjacency.from_edges(edges, 3001))
    assert compute_pair_features(inputs, edges[:, :3000])[:, 1].expm1().mean() == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize("added_edge_count", [1, 2, 3])
def test_edge_scores_of_hubs_do_not_depend_on_disconnected_nodes(monkeypatch, added_edge_count):
    monkeypatch.setattr(reweighting, "HUB_DEGREE", 4)
    edges = torch.tensor(make_synthetic_graph(nodes=60, degree=12).edges).long()
    score = EdgeScore()
    score.coefficients.copy_(torch.tensor([0.0, 1, -1]))
    expected = score(Batch(torch.ones(60, 2), Adjacency.from_edges(edges, 60)))

    offset = 2 * added_edge_count  # the added nodes precede the others, which shifts every row's entries
    edges = torch.cat([torch.arange(offset).view(2, -1), edges + offset], dim=1)
    extended = Batch(torch.ones(60 + offset, 2), Adjacency.from_edges(edges, 60 + offset))
    assert score(extended)[added_edge_count:].equal(expected)
    score.samples_within_row.fill_(False)
    assert not score(extended)[added_edge_count:].equal(expected)


def test_unlabeled_graph_uses_weights_and_thresholds_without_label_features(make_estimator):
    weak_feature_graph = make_synthetic_graph(0.15, 30, nodes=1500, classes=3).with_split(0.4, 0.4, 0.2)
    model = make_estimator("AutoGNN", backbones=["no graph", "label propagation"], clean=False).fit(
        weak_feature_graph
    )
    weights = model.leaderboard_.loc["label propagation"]
    assert weights["weight"] > 0.8 and weights["blind_weight"] < 0.5
    unlabeled_graph, test = (
        weak_feature_graph.replace_examples(y=np.full(1500, -1), split=None),
        weak_feature_graph.split.test,
    )
    sets = model.predict_set(unlabeled_graph)
    assert (
        0.84 < sets[test, weak_feature_graph.labels[test]].mean() < 0.96
        and sets.sum() > 1.3 * model.predict_set().sum()
    )


def test_evaluate_masks_the_scored_labels(make_estimator, graph):
    model = make_estimator("AutoGNN", backbones=["label propagation"], clean=False).fit(graph)
    assert model.evaluate()["accuracy"] > 0.6 > model.evaluate(graph, on="all")["accuracy"]


def test_summary_lists_members_skipped_by_time_budget(make_estimator, graph):
    model = make_estimator("AutoGNN", backbones=DEFAULT_MEMBERS, time_budget=1e-6, n_jobs=1).fit(graph)
    assert model.leaderboard_.index.tolist() == ["no graph", "linear"] and model.evaluate()["accuracy"] > 0.8
    assert model.network_.skip_reasons["consistent"] == SkipReason.NO_TIME and "consistent" in repr(
        model.summary()
    )
    assert "no graph" in model.summary().gains.index
