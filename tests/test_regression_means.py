"""Targets with many zeros, counts, heavy tails and bounds give an unbiased mean, within their support."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import hypergnn as hg

NODE_COUNT = 6000


def sample_target(distribution, x, rng):
    """The labels, their conditional means, and the upper end of their support."""
    if distribution == "zeros":
        probability = np.where(x > 0.8, 0.5, 0)
        return (rng.random(len(x)) < probability) * rng.gamma(10, 5, len(x)), 50 * probability, np.inf
    if distribution == "distant zeros":
        return (rng.random(len(x)) < 0.2 * x) * rng.normal(1000, 10, len(x)), 200 * x, np.inf
    if distribution == "proportions":
        means = expit(5 * x - 3)
        return rng.beta(3 * means, 3 - 3 * means), means, 1
    means = np.exp(2 * x - 1)
    if distribution == "counts":
        return rng.poisson(means), means, np.inf
    noise = (
        rng.lognormal(-0.5, 1, len(x)) if distribution == "log-normal" else 0.6 + 0.6 * rng.pareto(2.5, len(x))
    )
    return means * noise, means, np.inf


def build_graph(x, y):
    edges = np.random.default_rng(1).integers(len(x), size=(2, len(x) // 4))
    return hg.Graph.from_arrays(edges, y, x, task="regression").with_split(0.5, 0.3, 0.2)


@pytest.mark.parametrize(
    ("name", "distribution"),
    [
        *((name, "zeros") for name in ("AutoGNN", "HyperUGCN", "GASSO")),
        *(("AutoGNN", name) for name in ("distant zeros", "counts", "log-normal", "Pareto", "proportions")),
    ],
)
def test_means_are_unbiased_and_bounds_are_in_the_support(make_estimator, name, distribution):
    rng = np.random.default_rng(0)
    x = rng.random(NODE_COUNT)
    y, means, upper_bound = sample_target(distribution, x, rng)
    graph = build_graph(x, y)
    backbones = ["trees"] if distribution == "zeros" else ["linear"]  # a line cannot fit a step
    settings = {"backbones": backbones, "clean": False} if name == "AutoGNN" else {"calibration_size": 0.5}
    table = make_estimator(name, **settings).fit(graph).predict_table().assign(y=y, true_mean=means)
    assert table["low"].min() >= 0 and table["prediction"].min() >= 0
    assert table["high"].max() <= min(upper_bound, 3 * y.max())

    test = table.iloc[graph.split.test].sort_values("prediction")
    lowest, highest = test[: len(test) // 2], test[-len(test) // 5 :]
    for rows in (test, highest):
        assert rows["prediction"].mean() == pytest.approx(rows["true_mean"].mean(), rel=0.15)
        assert rows["y"].between(rows["low"], rows["high"]).mean() > 0.8
    assert lowest["prediction"].mean() == pytest.approx(lowest["true_mean"].mean(), abs=0.15 * means.mean())


def test_update_drops_a_bound_that_new_labels_cross(make_estimator):
    x = np.random.default_rng(0).random(300)
    model = make_estimator("AutoGNN", backbones=["linear"], clean=False).fit(build_graph(x, x))
    assert model.predict_interval().min() >= 0
    assert model.update(build_graph(x, x - 0.2)).predict().min() < -0.1


def test_dated_target_without_a_trend_is_corrected(make_estimator):
    rng = np.random.default_rng(0)
    x = rng.random(NODE_COUNT)
    y, means, _ = sample_target("zeros", x, rng)
    table = pd.DataFrame(
        {"x": x, "y": y, "day": range(NODE_COUNT), "card": rng.integers(2000, size=NODE_COUNT)}
    )
    graph = hg.read_graph(table, label="y", links="card", time="day", task="regression")
    model = make_estimator("AutoGNN", backbones=["linear"], clean=False).fit(graph)
    highest = model.split_.test[x[model.split_.test] > 0.9]
    assert model.predict()[highest].mean() == pytest.approx(means[highest].mean(), rel=0.2)
