"""The contract of `test_contract.py` for regression and multilabel targets, and their specific behavior."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm
from sklearn.base import clone
from sklearn.metrics import average_precision_score, r2_score
from torch_geometric.data import Data

import hypergnn as hg
from hypergnn.data.synthetic import make_synthetic_graph
from hypergnn.members.catalogue import MEMBERS

pytestmark = pytest.mark.filterwarnings("ignore:.*has drifted")
BASE_GRAPH = make_synthetic_graph(0.9, 25, nodes=240, classes=3, features=6, degree=8)
RNG = np.random.default_rng(0)
REGRESSION_TARGETS = 100 * BASE_GRAPH.labels + RNG.normal(0, 25, 240)
LABELS = pd.DataFrame(
    {"ash": BASE_GRAPH.labels == 0, "elm": BASE_GRAPH.labels > 0, "oak": BASE_GRAPH.labels != 1}
).astype(float)
LABELS = LABELS.mask(RNG.random((240, 3)) < 0.1)


def build_graph(labels, task):
    ids = pd.Index([f"n{number}" for number in range(240)], name="id")
    return hg.Graph.from_arrays(BASE_GRAPH.edges, labels, BASE_GRAPH.matrix, ids=ids, task=task).with_split(
        0.4, 0.4, 0.2
    )


GRAPHS = {"regression": build_graph(REGRESSION_TARGETS, "regression"), "multilabel": build_graph(LABELS, None)}


def perturb_labels(graph, nodes):
    values = graph.examples.y.copy()
    values[nodes] = 1 - values[nodes]
    return graph.replace_examples(y=values)


@pytest.fixture(scope="module", params=GRAPHS)
def task(request):
    return request.param


@pytest.fixture(scope="module", params=["AutoGNN", "HyperUGCN", "GASSO", "SelfTuningGNN"])
def model(request, task, make_estimator):
    members = (
        {"backbones": ["linear", "deep narrow", "no graph"], "epochs": 10} if request.param == "AutoGNN" else {}
    )
    return make_estimator(request.param, calibration_size=0.5, **members).fit(GRAPHS[task])


@pytest.mark.parametrize("name", MEMBERS)
def test_every_member_learns_masks_own_label_and_round_trips(name, task, make_estimator, tmp_path):
    graph = GRAPHS[task]
    model = make_estimator("AutoGNN", backbones=[name], clean=False, hidden=64, epochs=25).fit(graph)
    assert model.score() > {"regression": 0.1, "multilabel": 0.75}[task]  # chance level is 0 and 0.56
    before, node = model.uncertainty()["total"].to_numpy(), graph.split.train[0]
    after, others = (model.predict_table(perturb_labels(graph, nodes)) for nodes in (node, graph.split.train))
    assert after.iloc[node].equals(model.predict_table().iloc[node]) and np.isfinite(before).all()
    assert others.equals(model.predict_table()) != model.network_.reads_labels
    model.save(tmp_path / "model.hgnn")
    pd.testing.assert_frame_equal(hg.load(tmp_path / "model.hgnn").predict_table(graph), model.predict_table())


def test_predictions_and_scores_are_consistent(model, task):
    graph, scores, parts = GRAPHS[task], model.evaluate(), model.uncertainty()
    test, table = graph.split.test, model.predict_table()
    assert np.allclose(parts["total"], parts["data"] + parts["model"]) and (parts["model"] >= 0).all()
    if task == "regression":
        low, high = model.predict_interval()[test].T
        assert (
            scores["r2"] == pytest.approx(r2_score(REGRESSION_TARGETS[test], model.predict()[test]))
            and scores["r2"] > 0.5
        )
        assert (
            scores["coverage"]
            == ((low <= REGRESSION_TARGETS[test]) & (REGRESSION_TARGETS[test] <= high)).mean()
            > 0.75
        )
        density = norm.logpdf(REGRESSION_TARGETS, table["prediction"], table["deviation"])
        assert scores["nll"] == pytest.approx(-density[test].mean(), abs=0.25)
    else:
        probabilities, y_true = model.predict_proba()[test], LABELS.to_numpy()[test]
        average_precisions = [
            average_precision_score(label_column[label_column >= 0], label_probabilities[label_column >= 0])
            for label_column, label_probabilities in zip(y_true.T, probabilities.T, strict=True)
        ]
        assert (
            scores["average_precision"] == pytest.approx(np.mean(average_precisions))
            and scores["coverage"] > 0.75
        )
        assert (model.predict() == (model.predict_proba() >= 0.5)).all() and model.predict_set().shape == (
            240,
            3,
        )


def test_fit_ignores_held_out_labels_and_row_order_and_predict_is_thread_safe(model, task):
    graph, expected = GRAPHS[task], model.uncertainty()
    scrambled = perturb_labels(graph, np.r_[model.split_.test, model.split_.calibration]).take(
        np.arange(240)[::-1]
    )
    pd.testing.assert_frame_equal(clone(model).fit(scrambled).uncertainty().loc[graph.ids], expected)
    with ThreadPoolExecutor(4) as pool:
        copies = [replace(graph) for _ in range(4)]  # which no cached prediction answers
        assert all(table.equals(expected) for table in pool.map(model.uncertainty, copies))


def test_every_query_method_works_or_names_alternative(model, task, load_model, tmp_path):
    graph = GRAPHS[task]
    assert "Suspect labels" in model.report().html(whole_page=True) and len(model.explore().children) == 3
    assert model.explain("n0")["effect"].abs().max() > 0 and not model.drift(replace(graph))["alarm"].any()
    assert model.novelty().between(0, 1).all()
    for method in {
        "regression": ["predict_proba", "predict_set", "decide"],
        "multilabel": ["predict_interval"],
    }[task]:
        with pytest.raises(ValueError, match=r"no meaning.*Use predict"):
            getattr(model, method)()
    assert task == "regression" or model.decide(capacity=5, positive="oak")["flag"].sum() == 5
    model.save(tmp_path / "model.hgnn")
    assert load_model(tmp_path / "model.hgnn").update(graph).score() > model.score() - 0.1


def test_label_issues_and_label_next(task, make_estimator):
    graph = GRAPHS[task]
    noisy_graph = perturb_labels(graph, [200, 210]).replace_examples(split=None)
    noisy_graph.examples.y[:10] = np.nan
    model = make_estimator("AutoGNN", backbones=["linear"], epochs=6).fit(noisy_graph)
    assert {"n200", "n210"} <= set(model.label_issues().index[:6])
    selected_id = model.label_next(1).index[0]
    labeled_graph = model.with_labels({selected_id: 7.5 if task == "regression" else ["ash", "oak"]})
    assert labeled_graph.examples.y[labeled_graph.ids.get_loc(selected_id)].tolist() in (7.5, [1, 0, 1])


@pytest.mark.parametrize(("factor", "shift"), [(1e6, 0), (1, 1e6)])
def test_regression_is_equivariant_to_scale_and_shift(factor, shift, make_estimator):
    skewed = np.exp(REGRESSION_TARGETS / 80)
    settings = {"backbones": ["linear", "trees", "deep narrow"], "epochs": 5}
    first, second = (
        make_estimator("AutoGNN", **settings).fit(build_graph(values, "regression"))
        for values in (skewed, factor * skewed + shift)
    )
    np.testing.assert_allclose((second.predict() - shift) / factor, first.predict(), atol=1e-5)
    intervals = (second.predict_interval() - shift) / factor
    expected = intervals.clip(min=0) if shift else intervals  # the shifted labels do not end at 0
    np.testing.assert_allclose(first.predict_interval(), expected, atol=1e-5)


@pytest.mark.parametrize("distribution", ["counts", "outliers", "mostly zero"])
def test_counts_outliers_and_zero_inflation_need_no_transform(distribution, make_estimator):
    rng = np.random.default_rng(1)
    means = {
        "counts": 1 + 4.0 * BASE_GRAPH.labels,
        "outliers": 100.0 * BASE_GRAPH.labels,
        "mostly zero": 0.8 * (BASE_GRAPH.labels == 2),
    }[distribution]
    values = (
        REGRESSION_TARGETS + 1e6 * (rng.random(240) < 0.03)
        if distribution == "outliers"
        else rng.poisson(means)
    )
    model = make_estimator("AutoGNN", backbones=["linear", "trees"]).fit(build_graph(values, "regression"))
    assert (
        np.median(np.abs(model.predict() - means)) < 0.5 * means.std() and model.evaluate()["coverage"] > 0.75
    )


def test_task_inference_in_reader_and_pyg(make_estimator):
    table = pd.DataFrame(
        {
            "shop": "a",
            "price": np.arange(30) + 0.5,
            "stars": np.arange(30) % 5 / 2,
            "a": [0, 1, None] * 10,
            "b": "yes",
        }
    )

    def read_table(label, **options):
        return hg.read_graph(
            table, label=label, links="shop", ignore=[name for name in "ab" if name not in label], **options
        )

    assert [read_table(label).examples.task for label in (["price"], ["stars"], ["a", "b"])] == [
        "regression",
        "classification",
        "multilabel",
    ]
    assert (
        'task="regression"' in " ".join(read_table(["stars"]).notes)
        and len(read_table(["price"], task="classification").classes) == 30
    )
    edges = torch.tensor([[0], [1]])
    for y, task in ((torch.tensor([0.5, -1.0]), "regression"), (torch.tensor([[1, -1], [0, 1]]), "multilabel")):
        graph = hg.Graph.from_pyg(Data(edge_index=edges, y=y, num_nodes=2))
        assert graph.examples.task == task and (graph.labels == 0).all()
    with pytest.raises(ValueError, match="use AutoGNN"):
        make_estimator("GCN").fit(GRAPHS["regression"])
