"""Epochs that a GPU replays as a CUDA graph. What would break a recording is also found on a CPU."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import hypergnn as hg
from hypergnn.data.synthetic import make_synthetic_graph

CASES = [
    *((name, {}, "classification") for name in ("GCN", "GAT", "ARMA", "DropEdge")),
    *(
        (name, {}, task)
        for name in ("HyperUGCN", "GASSO")
        for task in ("classification", "regression", "multilabel")
    ),
    ("HyperUGCN", {"components": 2}, "classification"),
    *(("GASSO", {"structure": structure}, "classification") for structure in ("features", "similarity", None)),
    ("GASSO", {"schedule": "structure first", "wiring": "dense"}, "classification"),
]
LABEL_SIGNAL_CASE = (
    "GASSO",
    {"structure": "labels"},
    "classification",
)  # `one_hot` reads its input only on a CPU


def build_graph(task):
    graph = make_synthetic_graph(nodes=300)
    labels = {
        "classification": graph.labels,
        "regression": graph.labels + graph.matrix[:, 0],
        "multilabel": graph.matrix[:, :3] > 0,
    }
    return hg.Graph.from_arrays(graph.edges, labels[task], graph.matrix, task=task)


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.add(func.overloadpacket.__name__)
        return func(*args, **kwargs or {})


@pytest.mark.parametrize(("name", "settings", "task"), CASES, ids=str)
def test_replayable_epoch_moves_no_value_between_python_and_tensors(
    make_estimator, monkeypatch, name, settings, task
):
    recorder = OperatorRecorder()

    def record_epoch(step, network, *_):
        assert network.supports_replay

        def run_epoch(epoch):
            if epoch < 11:
                return step(epoch)
            with recorder:
                return step(epoch)

        return run_epoch

    for module in ("training.loop", "hyperu.network", "gasso.model"):
        monkeypatch.setattr(f"hypergnn.{module}.replay_on_gpu", record_epoch)
    make_estimator(name, epochs=12, patience=None, **settings).fit(build_graph(task))
    assert recorder.names and not recorder.names & {"_local_scalar_dense", "lift_fresh", "nonzero"}


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "settings", "task"), [*CASES, LABEL_SIGNAL_CASE], ids=str)
def test_replayed_epochs_match_eager_epochs(make_estimator, monkeypatch, name, settings, task):
    graph, replay, replayed_graphs = build_graph(task), torch.cuda.CUDAGraph.replay, []
    monkeypatch.setattr(
        torch.cuda.CUDAGraph, "replay", lambda self: replayed_graphs.append(self) or replay(self)
    )
    model = make_estimator(name, device="cuda", epochs=20, patience=None, **settings)
    actual = model.fit(graph).history_
    replay_count = len(replayed_graphs)
    monkeypatch.setattr("hypergnn.training.loop.EAGER_EPOCH_COUNT", 1000)
    expected = model.fit(graph).history_
    assert len(replayed_graphs) == replay_count >= 10
    np.testing.assert_allclose(
        actual[["train_loss", "val_loss"]], expected[["train_loss", "val_loss"]], atol=0.01
    )


@pytest.mark.parametrize(
    "settings", [{"operations": ["gcn", ("dense", torch.nn.Linear)]}, {"architecture_samples": 2}]
)
def test_search_that_reads_tensors_in_python_is_not_replayed(make_estimator, settings):
    assert (
        not make_estimator("GASSO", epochs=2, **settings)
        .fit(build_graph("classification"))
        .network_.supports_replay
    )
