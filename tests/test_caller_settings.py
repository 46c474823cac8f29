"""The caller's torch settings, CPU quota and scikit-learn conventions."""

import joblib
import numpy as np
import pytest
import torch
from sklearn.pipeline import make_pipeline

import hypergnn as hg
from hypergnn.auto import stacking


@pytest.mark.parametrize("name", ["AutoGNN", "HyperUGCN", "GASSO", "SelfTuningGNN"])
def test_autocast_and_default_device_change_no_answer(make_estimator, graph, name, load_model, tmp_path):
    def compute_answers():
        model = make_estimator(name, epochs=4).fit(graph.to_pyg())
        model.save(tmp_path / "model")
        probabilities = load_model(tmp_path / "model", device="cpu").predict_proba(graph.to_pyg())
        calibrated = hg.Calibrator().fit(probabilities, graph.labels).predict_proba(probabilities)
        return [probabilities, calibrated, model.novelty(), model.explain(0)["effect"], str(model.summary())]

    expected = compute_answers()
    with torch.autocast("cpu"), torch.device("meta"):
        actual = compute_answers()
    for actual_answer, expected_answer in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_answer, expected_answer)


@pytest.mark.parametrize(
    ("n_jobs", "core_count", "expected"), [(None, 1, 1), (-1, 2, 2), (-2, 2, 1), (-9, 2, 1)]
)
def test_worker_count_follows_the_cpu_quota(make_estimator, graph, monkeypatch, n_jobs, core_count, expected):
    worker_counts, open_thread_pool = [], stacking.open_thread_pool

    def record_worker_count(shared, worker_count):
        worker_counts.append(worker_count)
        return open_thread_pool(shared, worker_count)

    monkeypatch.setattr(stacking, "open_thread_pool", record_worker_count)
    monkeypatch.setattr(joblib, "cpu_count", lambda **_: core_count)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        make_estimator("AutoGNN", epochs=1, clean=False, n_jobs=n_jobs).fit(graph)
        assert set(worker_counts) == {expected} and torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(thread_count)


def test_scikit_learn_pipeline_scores(make_estimator, graph):
    pipeline = make_pipeline(make_estimator("GCN", epochs=3)).fit(graph)
    assert pipeline.score(graph) == pipeline[-1].evaluate()["accuracy"]
