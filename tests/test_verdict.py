"""The summary credits the graph only if the model beats an edgeless stack and itself with shuffled edges."""

import numpy as np
import pandas as pd
import pytest

import hypergnn as hg
from hypergnn.auto.model import build_edgeless_stack
from hypergnn.auto.portfolio import DEFAULT_MEMBERS
from hypergnn.auto.stacking import Stack
from hypergnn.experiments.diagnostics import make_random_graph

pytestmark = pytest.mark.filterwarnings("ignore:.*self-loops", "ignore:.*has drifted")
HELPS = "So the graph helps."


def fit_auto(graph, backbones=("linear",), **settings):
    settings = {"epochs": 10, "clean": False, "n_jobs": 1, "device": "cpu", "verbose": False} | settings
    return hg.AutoGNN(backbones=list(backbones), **settings).fit(graph)


def list_edgeless_members(model):
    (candidates,) = build_edgeless_stack(model.network_, model.n_features_in_).portfolio
    return [candidate.name for candidate in candidates]


@pytest.mark.parametrize("task", ["classification", "regression", "multilabel"])
def test_edgeless_stack_matches_model_with_one_edge(task):
    graph = make_random_graph("one edge", task, seed=0).with_split(0.4, 0.2, 0.4)
    summary = fit_auto(graph, ["no graph", "trees"]).summary()
    assert "So the graph adds nothing that these nodes can show." in summary.verdict
    assert abs(summary.gains.loc["no graph", "nll_gain"]) < 0.05


def test_random_keys_that_reveal_time_are_not_credited():
    summary = fit_auto(make_random_graph("dated keys", "classification", seed=1, size=2000)).summary()
    assert summary.gains.loc["no graph", "nll_gain"] > 0 and HELPS not in summary.verdict


def test_rows_absent_from_an_update_are_not_credited_to_the_graph():
    graph = make_random_graph("one edge", "regression", seed=0).with_split(0.5, 0.2, 0.3)
    model = fit_auto(graph, ["quick neighbours"], epochs=30)
    rows = np.setdiff1d(np.arange(graph.num_nodes), model.split_.train[20:])
    summary = model.update(graph.take(np.union1d(rows, graph.edges))).summary()
    assert summary.gains.loc["no graph", "nll_low"] > 0 and HELPS not in summary.verdict


def test_edges_that_repeat_the_features_are_not_credited():
    x = np.sort(np.random.default_rng(0).normal(size=1000))
    graph = hg.Graph.from_arrays([np.arange(999), np.arange(1, 1000)], x > 0, x).with_split(0.4, 0.3, 0.3)
    summary = fit_auto(graph, ["quick long range"], epochs=20).summary()
    assert summary.gains.loc["shuffled edges", "nll_low"] > 0 and HELPS not in summary.verdict


def test_edgeless_stack_has_no_member_that_the_model_lacked_time_for(graph):
    model = fit_auto(graph, DEFAULT_MEMBERS, time_budget=1e-6)
    assert list_edgeless_members(model) == ["no graph", "linear"] and HELPS in model.summary().verdict


def test_edgeless_stack_keeps_tabular_members_that_an_update_dropped(graph):
    model = fit_auto(graph, ["linear", "shallow", "long range"])
    model.network_.leaderboard["weight"] = model.network_.leaderboard["blind_weight"] = [0.0, 0.9, 0.1]
    assert list_edgeless_members(model) == ["linear", "shallow"]
    assert "linear" not in model.update(graph).leaderboard_.index and "linear" in list_edgeless_members(model)


def test_baselines_are_fitted_once_on_demand_and_change_no_prediction(graph, monkeypatch):
    fitted_stacks, fit = [], Stack.fit
    monkeypatch.setattr(Stack, "fit", lambda stack, task: fitted_stacks.append(stack) or fit(stack, task))
    model = fit_auto(graph)
    expected = model.predict_table()
    assert len(fitted_stacks) == 1
    pd.testing.assert_frame_equal(model.summary().gains, model.summary(0.8).gains)
    assert len(fitted_stacks) == 2
    pd.testing.assert_frame_equal(model.predict_table(), expected)
    model.fit(graph).summary()
    assert len(fitted_stacks) == 4


def test_baselines_do_not_depend_on_row_order(graph):
    graph = graph.replace_nodes(has_ids=True).replace_examples(split=None)
    reordered = graph.take(np.random.default_rng(0).permutation(graph.num_nodes))
    pd.testing.assert_frame_equal(fit_auto(reordered).summary().gains, fit_auto(graph).summary().gains)


@pytest.mark.filterwarnings("ignore:The graph has no edges")
def test_graph_without_edges_gets_no_verdict(graph):
    assert fit_auto(graph.replace_edges(graph.edges[:, :0])).summary().gains.index.tolist() == [
        "commonest class"
    ]
