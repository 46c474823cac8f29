"""A node used in the fit is never scored as a test node."""

import copy

import numpy as np
import pandas as pd
import pytest

import hypergnn as hg

PARTS = ["train", "val", "calibration", "test"]


@pytest.fixture(scope="module", params=["row numbers", "ids"])
def input_graph(request, graph):
    return (
        graph
        if request.param == "row numbers"
        else graph.replace_nodes(ids=pd.Index([f"n{n}" for n in range(150)]), has_ids=True)
    )


@pytest.fixture(scope="module", params=["in memory", "loaded"])
def fit_model(request, make_estimator, tmp_path_factory):
    """Fits a graph, and returns the fitted model and the model to query, which may be loaded from a file."""

    def fit_model(graph):
        model = make_estimator("GCN", epochs=5, calibration_size=0.5).fit(graph)
        model.save(path := tmp_path_factory.mktemp("saved") / "model")
        return model, hg.load(path, device="cpu") if request.param == "loaded" else model

    return fit_model


@pytest.mark.parametrize("sizes", [None, (0.4, 0.3, 0.2), (0.8, 0, 0.2)])
def test_equal_copy_is_scored_like_fitted_graph(fit_model, input_graph, sizes):
    graph = input_graph.with_split(*sizes) if sizes else input_graph.replace_examples(split=None)
    fitted, queried = fit_model(graph)
    for equal_graph in (
        copy.deepcopy(graph),
        graph.take(np.arange(150)[::-1]),
        graph.replace_examples(split=None),
    ):
        for on in PARTS:
            scores = queried.evaluate(equal_graph, on)
            assert scores.nodes == len(getattr(fitted.split_, on))
            assert scores["nll"] == pytest.approx(fitted.evaluate(on=on)["nll"])


def test_new_split_scores_only_nodes_unused_in_fit(fit_model, input_graph):
    (fitted, queried), other = fit_model(input_graph), input_graph.with_split(0.2, 0.2, 0.6, seed=1)
    split = fitted.split_
    unused = np.setdiff1d(other.split.test, np.r_[split.train, split.val, split.calibration])
    with pytest.warns(UserWarning, match=f"{90 - len(unused)} of the 90 test nodes"):
        scores = queried.evaluate(other)
    assert scores.nodes == len(unused) < 45
    assert scores["accuracy"] == (fitted.predict() == input_graph.labels)[unused].mean()


def test_explorer_scores_test_nodes(fit_model, input_graph):
    fitted, queried = fit_model(graph := input_graph.replace_examples(split=None))
    _, slider, caption, _ = queried.explore(copy.deepcopy(graph)).children[0].children
    slider.value = 0
    assert f"{len(fitted.split_.test)} test nodes" in caption.value
    assert f"{100 * fitted.evaluate()['accuracy']:.1f} %</b> are right" in caption.value


def test_fitted_split_is_not_applied_to_unrelated_graph(fit_model):
    _, queried = fit_model(hg.load_dataset("synthetic"))
    other = hg.load_dataset("synthetic", seed=1)
    with pytest.raises(ValueError, match="has no split"):
        queried.evaluate(other)
    assert queried.evaluate(other.with_split(0.2, 0.2, 0.6)).nodes == 360
