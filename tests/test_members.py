"""The member contract, tested without an estimator."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric.nn import GATConv

from hypergnn.data.synthetic import make_synthetic_graph
from hypergnn.hyperu.network import MemberConfig
from hypergnn.io.storage import read_model, write_model
from hypergnn.loading import ESTIMATORS
from hypergnn.members.catalogue import MEMBERS
from hypergnn.training.batch import TrainingData
from hypergnn.training.workers import isolate_torch_state

EXTRA_CONFIGS = {
    "a layer with dropout": (
        "GASSO",
        {"operations": ["gcn", ("own", lambda *size: GATConv(*size, dropout=0.5))]},
    ),
    "a mixture posterior": ("HyperUGCN", {"components": 2}),
    "sampled batches": ("HyperUGCN", {"batch_size": 16}),
    "a stack in threads": ("AutoGNN", {"n_jobs": 2}),
}


@pytest.fixture(scope="module")
def task(graph):
    return TrainingData.from_graph(graph)


@pytest.fixture(params=[*(f"member {name}" for name in MEMBERS), *ESTIMATORS, *EXTRA_CONFIGS])
def make_member(request, make_estimator, task):
    if (name := request.param.removeprefix("member ")) != request.param:
        return lambda: MEMBERS[name](32, task.target, MemberConfig(hidden=8, epochs=4, draws=2))
    name, settings = EXTRA_CONFIGS.get(request.param, (request.param, {}))
    return lambda: make_estimator(
        name, epochs=5, **settings | ({"clean": False} if name == "AutoGNN" else {})
    )._build_member(32, task.target)


def fit_member(make_member, task, seed=0):
    with isolate_torch_state(seed):
        history = (member := make_member()).fit(task)
    return member, history


def sample_outputs(member, task):
    with isolate_torch_state(0, enable_grad=False):
        weights, outputs = zip(*member.draws(task.train.add_to_batch(task.inputs)), strict=True)
    return np.array(weights), torch.stack(outputs).numpy()


def test_member_past_deadline_samples_and_round_trips_its_state(make_member, task, tmp_path):
    member, history = fit_member(make_member, replace(task, deadline=0))
    weights, outputs = sample_outputs(member, task)
    assert weights.sum() == pytest.approx(1) and outputs.shape[1:] == (150, 3) and np.isfinite(outputs).all()
    assert history.index.max() <= (8 if hasattr(member, "alpha") else 3)  # GASSO never stops during warm-up
    write_model(tmp_path / "state", member.state())
    with isolate_torch_state(1):
        (restored := make_member()).restore(read_model(tmp_path / "state"), task.device)
    np.testing.assert_array_equal(sample_outputs(restored, task)[1], outputs)


def test_concurrent_fits_are_independent_and_keep_global_rng_state(make_member, task):
    before, interval = torch.get_rng_state(), sys.getswitchinterval()
    sequential_outputs = sample_outputs(fit_member(make_member, task)[0], task)[1]
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(2) as pool:
            threaded_member, _ = pool.map(lambda seed: fit_member(make_member, task, seed)[0], [0, 1])
    finally:
        sys.setswitchinterval(interval)
    np.testing.assert_array_equal(sample_outputs(threaded_member, task)[1], sequential_outputs)
    assert torch.get_rng_state().equal(before)


@pytest.mark.parametrize("name", MEMBERS)
def test_shuffled_labels_score_at_chance(name):
    """With constant features and random labels, accuracy above chance (1/3) indicates label leakage."""
    graph = make_synthetic_graph(nodes=900, classes=3, degree=4)
    labels = np.random.default_rng(0).permutation(graph.labels)
    constant_features = np.ones((900, 2), np.float32)
    graph = graph.replace_examples(y=labels).replace_nodes(matrix=constant_features).with_split(0.6, 0.2, 0.2)
    task = TrainingData.from_graph(graph)
    member, _ = fit_member(
        lambda: MEMBERS[name](task.feature_count, task.target, MemberConfig(hidden=8, epochs=4, draws=2)), task
    )
    is_correct = sample_outputs(member, task)[1].mean(0).argmax(1) == labels
    assert np.delete(is_correct, task.train.nodes).mean() < 0.42
    if name != "trees":  # trees can memorize training nodes from their neighborhood aggregates
        assert is_correct[task.train.nodes].mean() < 0.42

    # Memorization cannot predict labels drawn after the fit, but a node's own label in its inputs would.
    new_labels = np.random.default_rng(1).permutation(labels)
    new_task = TrainingData.from_graph(graph.replace_examples(y=new_labels))
    is_correct = sample_outputs(member, new_task)[1].mean(0).argmax(1) == new_labels
    assert is_correct[task.train.nodes].mean() < 0.42
