import numpy as np
import pytest
import torch
from torch_geometric.nn import SAGEConv

from hypergnn.experiments.performance import MODELS, build_step
from hypergnn.gasso import MixedOperation, StructureLearner, Supernet
from hypergnn.loading import ESTIMATORS
from hypergnn.nn.adjacency import Adjacency
from hypergnn.nn.operations import OPERATIONS
from hypergnn.serving.scorer import Scorer
from hypergnn.training.batch import TrainingData

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", sorted(OPERATIONS.keys() - {"zero", "skip"}))
def test_values_and_gradients_match_cpu(name, graph):
    operation, weights, results = OPERATIONS[name](32, 8), torch.rand(graph.num_edges), []
    for device in ("cpu", "cuda"):
        x, w = (part.to(device).detach().requires_grad_() for part in (torch.tensor(graph.matrix), weights))
        output = operation.to(device)(x, Adjacency.from_edges(torch.tensor(graph.edges, device=device), 150, w))
        results.append([output, *torch.autograd.grad(output.sin().sum(), [x, w], materialize_grads=True)])
    torch.testing.assert_close(*results, check_device=False, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "make_module",
    [
        lambda: MixedOperation(32, 3, [*OPERATIONS, SAGEConv]),
        lambda: Supernet(32, 8, 3, 3, wiring="dense").derive_architecture(),
        lambda: StructureLearner(Supernet(32, 8, 2, 3), smoothness=2),
    ],
)
def test_gasso_modules_match_cpu(make_module, graph):
    torch.manual_seed(0)
    module, edge_index, edge_weight = make_module(), torch.randint(150, (2, 900)), torch.rand(900)
    results = []
    for device in ("cpu", "cuda"):
        x, w = (part.to(device).detach().requires_grad_() for part in (torch.tensor(graph.matrix), edge_weight))
        output = module.to(device)(x, edge_index.to(device), w)
        results.append([output, *torch.autograd.grad(output.sin().sum(), [x, w])])
    torch.testing.assert_close(*results, check_device=False, atol=1e-3, rtol=1e-3)
    module.reset_parameters()
    assert all(parameter.is_cuda for parameter in module.parameters())


@pytest.mark.parametrize("name", ESTIMATORS)
def test_gpu_fitted_model_predicts_identically_on_cpu(name, make_estimator, sparse_graph, load_model, tmp_path):
    state = torch.cuda.get_rng_state()
    model = make_estimator(name, device="auto").fit(sparse_graph)
    assert model.device_.type == "cuda" and torch.equal(state, torch.cuda.get_rng_state())
    assert model.evaluate()["accuracy"] > 0.6
    model.save(tmp_path / "model.hgnn")
    on_cpu = load_model(tmp_path / "model.hgnn", device="cpu").predict_proba(sparse_graph)
    samples_dropout = name in ("DropGCN", "GKDEGCN")  # dropout masks come from a per-device generator
    np.testing.assert_allclose(on_cpu, model.predict_proba(), atol=0.3 if samples_dropout else 1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_training_step_has_no_host_sync(name, sparse_graph):
    _, step = build_step(name, TrainingData.from_graph(sparse_graph, device="cuda"))
    step(0)  # warm-up: builds the sparse index structures
    torch.cuda.set_sync_debug_mode("error")
    try:
        metrics = step(1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert metrics["val_loss"].isfinite()


@pytest.mark.parametrize("name", ["AutoGNN", "HyperUGCN", "GASSO", "SelfTuningGNN"])
def test_sampled_training_and_cpu_fitted_model_on_gpu(name, make_estimator, graph, load_model, tmp_path):
    assert make_estimator(name, device="cuda", batch_size=16).fit(graph).evaluate()["accuracy"] > 0.6
    (model := make_estimator(name).fit(graph)).save(tmp_path / "model.hgnn")
    on_gpu = load_model(tmp_path / "model.hgnn", device="cuda").predict_proba(graph)
    np.testing.assert_allclose(on_gpu, model.predict_proba(), atol=1e-3)


def test_gpu_fitted_model_is_served_on_cpu(make_estimator, graph):
    model = make_estimator("AutoGNN", device="cuda", backbones=["no graph"]).fit(graph)
    table = Scorer(model).predict(None, None, graph.matrix[:5])
    np.testing.assert_allclose(table.filter(regex="^p_"), model.predict_proba()[:5], atol=1e-3)
    assert model.device_.type == "cuda"
