"""The estimator contract.

Checks that need another fit run on REPRESENTATIVE_MODELS, except the label leakage check, which runs on all.
"""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import entropy
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import log_loss

import hypergnn as hg
from hypergnn.loading import ESTIMATORS
from hypergnn.members.catalogue import MEMBERS

# Each estimator, and each of AutoGNN's members as the only member of an ensemble.
ALL_MODELS = [*ESTIMATORS, *(f"member {name}" for name in MEMBERS)]
# The four main estimators, prediction-time dropout, a member outside PyTorch, and a network with label features.
REPRESENTATIVE_MODELS = [
    "AutoGNN",
    "HyperUGCN",
    "GASSO",
    "SelfTuningGNN",
    "DropGCN",
    "member trees",
    "member deep narrow",
]
MODELS_WITHOUT_NETWORK = ["member linear", "member trees", "member perceptrons", "member label propagation"]


@pytest.fixture(scope="module")
def named_graph(sparse_graph):
    ids = pd.Index([f"n{index}" for index in range(150)], name="user")
    return sparse_graph.replace_nodes(ids=ids, has_ids=True).replace_examples(
        classes=np.array(["art", "law", "zoo"], dtype=object)
    )


@pytest.fixture(scope="module")
def get_fitted_model(make_estimator, named_graph):
    @cache
    def get_fitted_model(name):
        if name in ESTIMATORS:
            return make_estimator(name, calibration_size=0.5).fit(named_graph)
        backbones = [name.removeprefix("member ")]
        return make_estimator("AutoGNN", backbones=backbones, clean=False, hidden=32, epochs=12).fit(
            named_graph
        )

    return get_fitted_model


@pytest.fixture(params=ALL_MODELS)
def model(request, get_fitted_model):
    return get_fitted_model(request.param)


on_representative_models = pytest.mark.parametrize("model", REPRESENTATIVE_MODELS, indirect=True)


def test_prediction_methods_are_consistent(model, named_graph):
    probabilities, table, uncertainty = model.predict_proba(), model.predict_table(), model.uncertainty()
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-6)
    assert table.index.equals(named_graph.ids)
    assert (
        table["prediction"].tolist()
        == model.predict().tolist()
        == model.classes_[probabilities.argmax(1)].tolist()
    )
    np.testing.assert_allclose(table[["p_art", "p_law", "p_zoo"]], probabilities)
    np.testing.assert_allclose(uncertainty["total"], entropy(probabilities, axis=1), atol=1e-6)
    with model.pipeline_.open_batch(named_graph) as inputs:
        weights, logits = zip(*model.network_.draws(inputs), strict=True)
    temperatures = torch.tensor(
        [group.temperature for group in model.pipeline_.calibrator.groups], dtype=torch.float64
    )
    temperature = inputs.select_by_group(*temperatures.view(-1, 1, 1))  # by each node's label context
    samples = (torch.stack(logits).double() / temperature).softmax(2).numpy()
    weights = np.stack([np.broadcast_to(np.ravel(weight), 150) for weight in weights])  # samples × nodes
    mixture = (weights[:, :, None] * samples).sum(0, keepdims=True)
    # The mutual information is the mean KL divergence of a sample from the mixture.
    mutual_information = (weights * entropy(samples, mixture, axis=2)).sum(0)
    np.testing.assert_allclose(uncertainty["model"].iloc[named_graph.id_order], mutual_information, atol=1e-6)
    np.testing.assert_allclose(
        uncertainty["data"].iloc[named_graph.id_order], (weights * entropy(samples, axis=2)).sum(0), atol=1e-6
    )
    assert weights.sum(0) == pytest.approx(1)
    assert table["prediction_set"].tolist() == [model.classes_[row].tolist() for row in model.predict_set()]


def test_model_learns_and_evaluate_scores_test_nodes(model, named_graph):
    test, scores = named_graph.split.test, model.evaluate()
    assert (
        scores["accuracy"]
        == (model.predict()[test] == named_graph.classes[named_graph.labels[test]]).mean()
        > 0.6
    )
    assert scores["nll"] == pytest.approx(
        log_loss(named_graph.labels[test], model.predict_proba()[test]), abs=1e-6
    )
    assert scores.split == named_graph.split.name


def test_clone_copies_settings_and_is_unfitted(model):
    cloned = clone(model)
    assert cloned.get_params() == model.get_params() == vars(cloned)
    with pytest.raises(NotFittedError):
        cloned.predict()


def test_test_and_calibration_labels_do_not_affect_training(model, named_graph):
    held_out_nodes, labels = np.r_[model.split_.test, model.split_.calibration], named_graph.labels.copy()
    labels[held_out_nodes] = (labels[held_out_nodes] + 1) % 3
    scrambled = clone(model).fit(named_graph.replace_examples(y=labels))
    np.testing.assert_array_equal(scrambled.predict_proba(), model.predict_proba())
    assert not np.array_equal(*(fit.conformal_.groups[-1].table.scores for fit in (scrambled, model)))


@pytest.mark.parametrize(
    "model", [name for name in ALL_MODELS if name not in MODELS_WITHOUT_NETWORK], indirect=True
)
def test_embedding_separates_classes_in_node_order_and_reads_no_label(model, named_graph):
    embedding, labels = model.embed(), named_graph.labels
    train, test = named_graph.split.train, named_graph.split.test
    assert embedding.shape[0] == 150 and embedding.shape[1] >= 16 and embedding.dtype == np.float32
    assert RidgeClassifier().fit(embedding[train], labels[train]).score(embedding[test], labels[test]) > 0.6
    rows = np.random.default_rng(0).permutation(150)
    relabeled = named_graph.replace_examples(y=(labels + 1) % 3)
    np.testing.assert_array_equal(model.embed(relabeled.take(rows)), embedding[rows])


@pytest.mark.parametrize("name", ["GCN", "GASSO", "HyperUGCN", "member deep narrow"])
def test_output_layer_maps_embedding_to_logits(name, get_fitted_model, named_graph):
    model = get_fitted_model(name)
    network, states = model.network_, torch.tensor(model.embed()[named_graph.id_order])
    with model.pipeline_.open_batch(named_graph, masked=np.arange(150)) as inputs:
        if name == "GCN":
            logits = network.layers[-1](states, inputs.adjacency)
        elif name == "GASSO":
            inputs = inputs.reweight(network.compute_edge_beliefs(inputs))
            logits = network.mixed[-1](states, inputs.adjacency, network.alpha.softmax(1)[-1], [True] * 5)
        elif name == "HyperUGCN":
            weight, bias = network.layers[-1](None)
            projected = states @ weight
            logits = projected.lerp(inputs.adjacency.normalised @ projected, network.gates[-1]) + bias
        else:
            (network,) = network.members["deep narrow"]
            logits = network.body.second(states)
        torch.testing.assert_close(logits, network(inputs))


def test_stack_embeds_with_its_network_of_most_weight(make_estimator, graph):
    backbones = ["linear", "no graph", "deep narrow"]
    model = make_estimator("AutoGNN", backbones=backbones, epochs=2).fit(graph.replace_examples(split=None))
    for weights, width in (([0.7, 0.2, 0.1], 16), ([0.7, 0.1, 0.2], 8)):
        model.network_.leaderboard.loc[backbones, "weight"] = weights
        assert model.embed().shape == (150, 4 * width)  # four fold models


def test_embed_without_hidden_layer_raises(get_fitted_model, make_estimator, graph):
    models = [
        make_estimator(name, layers=1, epochs=1).fit(graph) for name in ("EnsembleGCN", "GASSO", "HyperUGCN")
    ]
    for model in [*models, *map(get_fitted_model, MODELS_WITHOUT_NETWORK)]:
        with pytest.raises(ValueError, match="needs a network with a hidden layer"):
            model.embed()


def test_predictions_depend_on_graph_argument(model, named_graph):
    before = model.predict_proba()
    smaller = named_graph.take(np.arange(100))
    assert model.predict_proba(smaller).shape == (100, 3)
    reversed_graph = named_graph.replace_nodes(matrix=named_graph.matrix[::-1]).replace_edges(
        np.sort(149 - named_graph.edges, axis=0)[:, ::-1].copy()
    )
    assert not np.allclose(model.predict_proba(reversed_graph), before, atol=0.01)
    unlabeled_graph = named_graph.replace_examples(y=np.full(150, -1), split=None)
    assert (model.predict_proba(unlabeled_graph) == before).all() != model.network_.reads_labels


def test_own_label_does_not_affect_own_prediction(model, named_graph):
    before = model.predict_proba()
    for node in named_graph.split.train[:3]:
        labels = named_graph.labels.copy()
        labels[node] = (labels[node] + 1) % 3
        after = model.predict_proba(named_graph.replace_examples(y=labels))
        np.testing.assert_array_equal(after[node], before[node])
        is_read = model.network_.reads_labels and not isinstance(model, hg.baselines.GATS)
        assert (after == before).all() != is_read  # GATS reads only which nodes have a label


def test_held_out_labels_are_not_read_without_split(model, named_graph):
    labels = (named_graph.labels + ~np.isin(np.arange(150), named_graph.split.train)) % 3
    np.testing.assert_array_equal(
        model.predict_proba(named_graph.replace_examples(y=labels, split=None)), model.predict_proba()
    )


@pytest.mark.parametrize("member", ["label propagation", "trees"])
def test_labels_do_not_leak_when_ids_are_row_numbers(member, make_estimator, sparse_graph):
    model = make_estimator("AutoGNN", backbones=[member], clean=False).fit(sparse_graph)
    test_own_label_does_not_affect_own_prediction(model, sparse_graph)
    test_held_out_labels_are_not_read_without_split(model, sparse_graph)


@on_representative_models
def test_predict_is_stateless_and_thread_safe(model, named_graph, tmp_path):
    model.save(tmp_path / "before")
    attributes, expected = dict(vars(model)), model.predict_proba()
    predict_copy = partial(model.predict_proba, replace(model.graph_))  # which no cached prediction answers
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(predict_copy if n % 2 else model.summary) for n in range(8)]
    assert all((future.result() == expected).all() for future in futures[1::2])
    assert all(future.result().scores == model.evaluate() for future in futures[::2])
    model.save(tmp_path / "after")
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()
    assert vars(model).keys() == attributes.keys() and all(
        vars(model)[name] is attributes[name] for name in attributes
    )


@on_representative_models
def test_fit_preserves_caller_state(model, named_graph):
    def get_caller_state():
        subnormal = (torch.full((8,), 1e-30, dtype=torch.float32) * 1e-10)[0].item()
        generators = (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate())
        settings = (torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled(), subnormal)
        return (
            generators,
            settings,
            named_graph.matrix.data.tolist(),
            named_graph.edges.tolist(),
            named_graph.labels.tolist(),
        )

    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            before = get_caller_state()
            probabilities = clone(model).fit(named_graph).predict_proba()
            assert get_caller_state() == before
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(probabilities, model.predict_proba())


@on_representative_models
def test_fit_is_invariant_to_row_order(model, named_graph):
    shuffled = named_graph.take(np.random.default_rng(0).permutation(150))
    pd.testing.assert_frame_equal(
        clone(model).fit(shuffled).predict_table().loc[named_graph.ids], model.predict_table()
    )


def test_save_and_load_preserve_predictions(model, named_graph, load_model, tmp_path):
    model.save(tmp_path / "model.hgnn")
    loaded = load_model(tmp_path / "model.hgnn", device="cpu")
    assert type(loaded) is type(model)
    pd.testing.assert_frame_equal(loaded.predict_table(named_graph), model.predict_table())
    with pytest.raises(ValueError, match="holds no graph"):
        loaded.predict()


@on_representative_models
def test_edgeless_graph_with_singleton_class(model, named_graph):
    labels = named_graph.labels.copy()
    labels[named_graph.split.train[0]] = 3
    edgeless_graph = named_graph.replace_edges(named_graph.edges[:, :0]).replace_examples(
        y=labels, classes=np.append(named_graph.classes, "rare")
    )
    probabilities = clone(model).fit(edgeless_graph).predict_proba()
    assert probabilities.shape == (150, 4) and np.isfinite(probabilities).all()
