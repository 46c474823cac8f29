"""AutoGNN and the runner on a local Ray cluster with two workers, bound to loopback."""

import os
import signal
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from hypergnn import Graph
from hypergnn.auto.portfolio import Job
from hypergnn.experiments.performance import open_local_cluster
from hypergnn.experiments.runner import Experiment, run_experiment
from hypergnn.members import catalogue
from hypergnn.nn.sparse import StreamedMatrix
from hypergnn.training.workers import is_ray_driver, map_blocks_on_ray, open_ray_pool

MEMBERS = list(catalogue.MEMBERS)


@pytest.fixture(scope="module")
def ray(tmp_path_factory):
    if not find_spec("ray"):
        pytest.skip("ray is not installed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HYPERGNN_DATA", str(tmp_path_factory.mktemp("data")))
        with open_local_cluster(200 << 20) as ray:
            yield ray


@pytest.fixture
def mapped_graph(graph, tmp_path, monkeypatch):
    """A graph with memory-mapped features, under size limits at which its row blocks go to the cluster."""
    monkeypatch.setattr("hypergnn.features.columns.MIN_STREAMED_SIZE", 0)
    monkeypatch.setattr("hypergnn.training.workers.MIN_STREAMED_SIZE", 0)
    monkeypatch.setattr("hypergnn.nn.arrays.ROW_BLOCK_SIZE", 1000)
    monkeypatch.setattr("hypergnn.training.workers.LARGE_NODE_COUNT", graph.num_nodes)
    np.save(tmp_path / "features.npy", graph.matrix)
    features = np.load(tmp_path / "features.npy", mmap_mode="r")
    return Graph.from_arrays(graph.edges, graph.labels, features, split=graph.split)


def test_row_blocks_on_ray_give_local_predictions(ray, make_estimator, mapped_graph, monkeypatch):
    settings = {"backbones": ["no graph", "linear", "trees"], "epochs": 3, "clean": False, "device": "cpu"}
    local = make_estimator("AutoGNN", **settings).fit(mapped_graph)
    payloads, put = [], ray.put
    monkeypatch.setattr(ray, "put", lambda payload: payloads.append(payload) or put(payload))
    distributed = make_estimator("AutoGNN", backend="ray", **settings).fit(mapped_graph)
    assert not any(np.shares_memory(array, mapped_graph.matrix) for part in payloads for array in part.arrays)
    # Only this process sees the patch, so the workers must read every row of a prediction.
    read_rows = StreamedMatrix.__getitem__
    row_counts = []
    monkeypatch.setattr(
        StreamedMatrix,
        "__getitem__",
        lambda *arguments: row_counts.append(len(rows := read_rows(*arguments))) or rows,
    )
    actual = distributed.predict_proba(replace(mapped_graph))
    assert row_counts == [1]  # which tells the width of the trees' table
    np.testing.assert_allclose(actual, local.predict_proba(), atol=1e-4)


def test_only_driver_sends_expensive_row_blocks(ray, monkeypatch):
    monkeypatch.setattr("hypergnn.training.workers.LARGE_NODE_COUNT", 0)
    for is_expensive in (False, True):
        results = map_blocks_on_ray(
            None, lambda rows: is_ray_driver(), [slice(0, 1), slice(1, 2)], is_expensive
        )
        assert list(results) == [not is_expensive] * 2


def test_missing_feature_file_is_named(ray, make_estimator, mapped_graph):
    Path(mapped_graph.matrix.filename).unlink()
    with pytest.raises(ValueError, match=r"features\.npy.*on every machine"):
        make_estimator("AutoGNN", backbones=["linear"], backend="ray").fit(mapped_graph)


def test_row_block_is_retried_when_worker_is_killed(ray, tmp_path, monkeypatch):
    def compute_block(rows):
        if rows.start == 20 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return rows.start

    monkeypatch.setattr("hypergnn.training.workers.LARGE_NODE_COUNT", 0)
    starts = list(range(100))
    assert (
        list(map_blocks_on_ray(None, compute_block, [slice(start, start + 1) for start in starts], True))
        == starts
    )
    assert (tmp_path / "killed").exists()


def test_predictions_are_unchanged_when_worker_is_killed(ray, make_estimator, graph, tmp_path, monkeypatch):
    class CrashOnceJob(Job):
        def __call__(self, *arguments):
            member = Job.__call__(self, *arguments)
            (tmp_path / f"{self.name} in {os.getpid()}").touch()
            if self.name == "long range" and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return member

    local = make_estimator("AutoGNN", backbones=MEMBERS, epochs=3).fit(graph)
    stored, put = [], ray.put
    monkeypatch.setattr("hypergnn.auto.stacking.Job", CrashOnceJob)
    monkeypatch.setattr(ray, "put", lambda value: stored.append(value) or put(value))
    distributed = make_estimator("AutoGNN", backbones=MEMBERS, epochs=3, backend="ray").fit(graph)
    assert len(list(tmp_path.glob("long range in *"))) == 2 and len(stored) == 1
    assert not list(tmp_path.glob(f"* in {os.getpid()}"))
    np.testing.assert_allclose(distributed.predict_proba(), local.predict_proba(), atol=1e-4)


def test_member_that_crashes_every_worker_is_skipped(ray, make_estimator, graph, monkeypatch):
    class AlwaysCrashJob(Job):
        def __call__(self, *arguments):
            if self.name == "shallow":
                os.kill(os.getpid(), signal.SIGKILL)
            return Job.__call__(self, *arguments)

    monkeypatch.setattr("hypergnn.auto.stacking.Job", AlwaysCrashJob)
    with pytest.warns(UserWarning, match='"shallow" failed.*worker was lost.*worker died unexpectedly'):
        model = make_estimator("AutoGNN", backbones=["shallow", "linear", "no graph"], backend="ray").fit(graph)
    assert list(model.leaderboard_.index) == ["linear", "no graph"] and model.score() > 0.8


def test_workers_read_graph_from_shared_memory(ray):
    def inspect_tensor_memory(tensor):
        for line in Path("/proc/self/maps").read_text().splitlines():
            start, stop = (int(address, 16) for address in line.split()[0].split("-"))
            if start <= tensor.data_ptr() < stop:
                return tensor.device.type, line.split()[1].endswith("s"), tensor.sum().item()

    if not Path("/proc/self/maps").exists():
        pytest.skip("only Linux lists its memory maps")
    with open_ray_pool(torch.ones(1 << 20), None, needs_gpu=None) as pool:
        assert [pool.submit(inspect_tensor_memory).result() for _ in range(2)] == [("cpu", True, 1 << 20)] * 2
    with pytest.raises(ValueError, match="has no GPU"), open_ray_pool(None, None, needs_gpu=True):
        pass


def test_job_reserves_memory_up_to_largest_machine(ray):
    def get_assigned_memory(shared):
        import ray

        return ray.get_runtime_context().get_assigned_resources()["memory"]

    for job_bytes, expected in ((1 << 20, 1 << 20), (1 << 60, ray.cluster_resources()["memory"])):
        with open_ray_pool(None, None, False, job_bytes) as pool:
            assert pool.submit(get_assigned_memory).result(timeout=60) == expected


def test_worker_with_another_version_is_refused(ray, make_estimator, graph, monkeypatch):
    monkeypatch.setattr("hypergnn.training.workers._hash_source", lambda: -1)
    with pytest.raises(ValueError, match="another version of hypergnn"):
        make_estimator("AutoGNN", backbones=["linear"], backend="ray").fit(graph)


def test_sweep_copies_dataset_to_workers(ray, tmp_path, monkeypatch):
    def count_edges(run, device):
        from hypergnn import load_dataset
        from hypergnn.io.datasets import list_raw_files

        assert list_raw_files(run.dataset)[0].exists()  # so nothing is downloaded
        return [{"edges": load_dataset(run.dataset).num_edges, "file": str(list_raw_files(run.dataset)[0])}]

    monkeypatch.setenv("HYPERGNN_DATA", str(tmp_path))  # the workers keep a separate, empty directory
    (tmp_path / "texas").mkdir()
    masks = {f"{part}_masks": np.eye(3, dtype=bool)[[n]] for n, part in enumerate(["train", "val", "test"])}
    np.savez(
        tmp_path / "texas/texas.npz",
        edges=[[0, 1], [1, 2]],
        node_labels=[0, 1, 0],
        node_features=np.eye(3),
        **masks,
    )
    experiment = Experiment("", 0, ["count"], {"texas": 3}, count_edges)
    assert run_experiment(experiment, experiment.list_runs(), tmp_path / "out.csv", backend="ray") == 3
    rows = pd.read_csv(tmp_path / "out.csv")
    assert sorted(rows["seed"]) == [0, 1, 2] and (rows["edges"] == 2).all()
    assert not rows["file"].str.startswith(str(tmp_path)).any()


def test_missing_cluster_error_gives_start_command(ray, make_estimator, graph, monkeypatch):
    def raise_connection_error(address):
        raise ConnectionError

    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", raise_connection_error)
    with pytest.raises(ValueError, match="ray start --head"):
        make_estimator("AutoGNN", backend="ray").fit(graph)
