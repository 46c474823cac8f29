"""Seeded properties: what must hold for any graph, and for any calibration scores."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import hypergnn as hg
from hypergnn.uncertainty.calibrator import Calibrator, Covariates, GroupCalibration, Prediction, RegionOptions
from hypergnn.uncertainty.decomposition import decompose_uncertainty
from hypergnn.uncertainty.target import Classification, ScoredExamples

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # tiny graphs have rare classes
SEEDS = st.integers(0, 2**32 - 1)
ESTIMATOR_NAMES = st.sampled_from(["GCN", "HyperUGCN", "GASSO", "AutoGNN"])


@st.composite
def graphs(draw):
    """Small graphs with any text for ids and classes, loops, repeated edges and unlabelled nodes."""
    ids = draw(
        st.lists(
            st.text(st.characters(min_codepoint=1, codec="utf-8"), max_size=3),
            min_size=16,
            max_size=24,
            unique=True,
        )
    )
    size, rng = len(ids), np.random.default_rng(draw(SEEDS))
    labels = np.resize(np.array([*ids[: draw(st.integers(2, 3))], None], dtype=object), size)
    edges = rng.integers(size, size=(2, draw(st.integers(0, 60))))
    weights = rng.integers(1, 4, edges.shape[1]) if draw(st.booleans()) else None
    features = draw(st.sampled_from([rng.normal(size=(size, 3)), rng.random((size, 40)) < 0.2]))
    return hg.Graph.from_arrays(edges, labels, features, weights=weights, ids=pd.Index(ids, name="id"))


def make_small_estimator(make_estimator, name):
    overrides = {"backbones": ["linear", "shallow"], "clean": False} if name == "AutoGNN" else {}
    return make_estimator(name, epochs=4, hidden=4, calibration_size=0.5, **overrides)


@settings(max_examples=8)
@given(graphs(), ESTIMATOR_NAMES, SEEDS)
def test_fit_is_invariant_to_row_order(make_estimator, graph, name, seed):
    shuffled = graph.take(np.random.default_rng(seed).permutation(graph.num_nodes))
    first, second = (
        make_small_estimator(make_estimator, name).fit(input_graph).predict_table(coverage=0.5)
        for input_graph in (graph, shuffled)
    )
    pd.testing.assert_frame_equal(second.loc[first.index], first, check_exact=True)


@settings(max_examples=8)
@given(graphs(), ESTIMATOR_NAMES, SEEDS)
def test_prediction_is_invariant_to_node_renumbering(make_estimator, graph, name, seed):
    """Label visibility depends on the node ids, so both graphs are unlabeled."""
    model = make_small_estimator(make_estimator, name).fit(graph)
    graph = graph.replace_examples(y=np.full(graph.num_nodes, -1))
    renumbered = graph.replace_nodes(
        ids=pd.Index(np.random.default_rng(seed).permutation(graph.num_nodes)), has_ids=True
    )
    np.testing.assert_allclose(model.predict_proba(renumbered), model.predict_proba(graph), atol=1e-5)


@settings(max_examples=8)
@given(graphs(), ESTIMATOR_NAMES)
def test_save_and_load_preserve_predictions(make_estimator, tmp_path_factory, graph, name):
    (model := make_small_estimator(make_estimator, name).fit(graph)).save(
        path := tmp_path_factory.mktemp("saved") / "model"
    )
    loaded = hg.load(path, device="cpu")
    pd.testing.assert_frame_equal(
        loaded.predict_table(graph, 0.5), model.predict_table(coverage=0.5), check_exact=True
    )
    assert loaded.evaluate(graph) == model.evaluate()


@settings(max_examples=25)
@given(st.integers(1, 40), st.integers(1, 99), st.booleans(), SEEDS)
def test_coverage_is_exact_to_one_rank(count, percent, per_class, seed):
    """Leave-one-out over count + 1 nodes: exactly ⌈(count + 1) · coverage⌉ of them must be covered."""
    size = count + 1
    probabilities = np.random.default_rng(seed).random(size)
    mixture = decompose_uncertainty([(1, np.stack([probabilities, 1 - probabilities], axis=1))])
    prediction, no_edges = (
        Prediction(pd.RangeIndex(size), mixture, Classification(np.arange(2))),
        Covariates(sp.csr_array((size, size))),
    )
    covered, top_class_count = np.zeros(2, int), (probabilities >= 0.5).sum()
    for test_index in range(size):
        calibration_examples = ScoredExamples(np.delete(np.arange(size), test_index), np.zeros(count, int))
        group = GroupCalibration().with_scores(prediction, no_edges, calibration_examples, calibration_examples)
        covered += [
            Calibrator((group,)).build_regions(
                prediction, no_edges, RegionOptions(percent / 100, per_class, empty), warn=False
            )[test_index, 0]
            for empty in (True, False)
        ]
    rank = math.ceil(size * Fraction(percent, 100))
    assert covered.tolist() == [rank, max(rank, top_class_count)]  # a default set always contains the top class
