"""The posterior on a user's module: the wrapper, the estimator and the member of AutoGNN."""

import copy
import pickle
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as pyg
from torch_geometric.utils import dropout_edge

import hypergnn as hg
from hypergnn.hyperu import Hyperparameter, SelfTuningModule, SelfTuningOptimizer, adapter
from hypergnn.nn import interop
from hypergnn.nn.interop import to_dense
from hypergnn.training.batch import TrainingData
from hypergnn.training.sampling import extract_subgraph

FAST = {"epochs": 12, "runs": 2, "verbose": False, "device": "cpu"}


def build_gcn(in_channels, out_channels, **options):
    return pyg.GCN(in_channels, 16, 2, out_channels, **options)


def build_sequential(in_channels, out_channels):
    layers = [
        (pyg.GATv2Conv(-1, 8, heads=2, dropout=0.3), "x, edge_index -> x"),
        nn.ReLU(inplace=True),
        nn.Dropout(0.4),
        nn.LazyLinear(out_channels),
    ]
    return pyg.Sequential("x, edge_index", layers)


class Tutorial(nn.Module):
    """The model of PyG's introduction, with cached layers, a fixed dropout and log-probabilities."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.first = pyg.GCNConv(in_channels, 16, cached=True)
        self.second = pyg.GCNConv(16, out_channels, cached=True)

    def forward(self, x, edge_index):
        x = self.first(F.dropout(x, 0.3, self.training), edge_index).relu()
        return self.second(F.dropout(x, training=self.training), edge_index).log_softmax(1)


class Tied(nn.Module):
    """Shares a weight between two layers, freezes another, draws random numbers, and writes to its input."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.input, self.output = nn.Linear(in_channels, 16), nn.Linear(16, out_channels)
        self.first, self.second = nn.Linear(16, 16), nn.Linear(16, 16)
        self.second.weight = self.first.weight
        self.input.bias.requires_grad_(False)
        self.gain = nn.Parameter(torch.tensor(1.0))
        self.propagation = pyg.APPNP(K=2, alpha=0.2)

    def forward(self, x, edge_index):
        edge_index, _ = dropout_edge(edge_index, 0.1, training=self.training)
        states = self.input(x.mul_(2))
        states = states + self.second(self.first(states).relu())
        return self.gain * self.propagation(self.output(states), edge_index)


@pytest.fixture(scope="module")
def data(graph):
    return graph.to_pyg()


def train_module(model, data, step_count, **options):
    def compute_loss(mask):
        return F.cross_entropy(model(data.x.clone(), data.edge_index)[mask], data.y[mask])

    optimizer = SelfTuningOptimizer(model, data.val_mask.sum(), **options)
    for _ in range(step_count):
        optimizer.step(partial(compute_loss, data.train_mask), partial(compute_loss, data.val_mask))
    return model


# The wrapper


def test_shared_weight_has_one_response_and_frozen_weight_has_none(data):
    torch.manual_seed(0)
    module = Tied(32, 3)
    frozen = module.input.bias.clone()
    model = train_module(SelfTuningModule(module), data, 5)
    assert module.second.weight is module.first.weight and isinstance(module.first.weight, nn.Parameter)
    assert module.input.bias.equal(frozen) and not module.input.bias.requires_grad
    assert len(model.responses) == 7 and all(response.gain.any() for response in model.responses)
    offset, outputs = torch.ones(len(model.space)), []
    for layer in (module.first, module.second):
        layer.register_forward_hook(lambda layer, *_: outputs.append(layer.weight))
    model(data.x.clone(), data.edge_index, draw=model.make_draw(offset))
    assert outputs[0] is outputs[1] and not outputs[0].equal(module.first.weight)


def test_normalization_buffers_change_only_in_training_steps(data):
    model = SelfTuningModule(build_gcn(-1, 3, norm="batch_norm"))
    train_module(model, data, 5, warmup=0).sample_outputs(data.x, data.edge_index)
    assert model.module.norms[0].module.num_batches_tracked == 2 * 5


def test_cached_layer_sees_each_graph(data):
    module = Tutorial(32, 3).eval()
    module(data.x, data.edge_index)
    model = SelfTuningModule(module).eval()
    assert not torch.allclose(model(data.x, data.edge_index), model(data.x, data.edge_index[:, :0]), atol=1e-3)


@pytest.mark.parametrize("is_positional", [True, False])
def test_edge_dropout_keeps_edge_weights_aligned(data, is_positional):
    class Recorder(nn.Linear):
        def forward(self, x, edge_index, edge_weight, batch=None):
            self.inputs = edge_index, edge_weight, batch
            return super().forward(x)

    model = SelfTuningModule(Recorder(32, 3), init={"edge_dropout": 0.5})
    weights, batch = 1000.0 * data.edge_index[0] + data.edge_index[1], torch.zeros(150)
    args, kwargs = ((weights,), {}) if is_positional else ((), {"edge_weight": weights})
    torch.manual_seed(0)
    model(data.x, data.edge_index, *args, batch=batch, **kwargs)
    edge_index, edge_weight, received_batch = model.module.inputs
    assert edge_weight.equal(1000.0 * edge_index[0] + edge_index[1]) and received_batch is batch
    assert len(edge_weight) / len(weights) == pytest.approx(0.5, abs=0.07)


def test_own_input_dropout_is_replaced_and_not_added(data):
    model, inputs = SelfTuningModule(Tutorial(32, 3), init={"input_dropout": 0.6}), []
    model.module.first.register_forward_pre_hook(lambda _, args: inputs.append(args[0]))
    torch.manual_seed(0)
    model(torch.ones(150, 32), data.edge_index)
    assert inputs[-1].eq(0).float().mean() == pytest.approx(0.6, abs=0.03)


def test_loss_reads_declared_hyperparameter_at_each_draw(data):
    torch.manual_seed(0)
    model, values = SelfTuningModule(build_gcn(32, 3), {"smoothing": Hyperparameter(0, 0.4, init=0.1)}), []

    def compute_loss():
        outputs = model(data.x, data.edge_index)
        if model.training:
            values.append(model.hyperparameters["smoothing"])
        return F.cross_entropy(outputs, data.y)

    SelfTuningOptimizer(model, 150).step(compute_loss, compute_loss)
    assert min(values) < 0.1 < max(values) and model.hyperparameters["smoothing"] == pytest.approx(0.1)


@pytest.mark.parametrize("convert", [torch.Tensor.to_sparse_csr, torch.Tensor.to_sparse_coo])
def test_sparse_features_give_dense_outputs(data, convert):
    model, x = SelfTuningModule(pyg.GraphSAGE(-1, 8, 2, 3)).eval(), data.x.relu()
    assert_close(model(convert(x), data.edge_index), model(x, data.edge_index))


def test_wrapper_survives_copying_and_double_precision(data):
    model = train_module(SelfTuningModule(build_gcn(32, 3)), data, 5)
    expected = model(data.x, data.edge_index)
    restored = SelfTuningModule(build_gcn(32, 3)).eval()
    with pytest.raises(RuntimeError, match="first forward pass"):
        restored.load_state_dict(model.state_dict())
    restored(data.x, data.edge_index)
    restored.load_state_dict(model.state_dict())
    for other in (restored, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert other(data.x, data.edge_index).equal(expected) and other.hyperparameters == model.hyperparameters
    double = copy.copy(data)
    double.x = data.x.double()
    assert train_module(model.double(), double, 5)(double.x, data.edge_index).dtype == torch.float64


def test_optimizer_moves_outside_parameters_and_writes_attributes(data):
    class Pair(Tied):
        def forward(self, x, edge_index, sources):
            return super().forward(x, edge_index)[sources], None

    model, head = SelfTuningModule(Pair(32, 8), {"propagation.alpha": (0.5, 0.9)}), nn.Linear(8, 3)
    initial_weight, sources = head.weight.clone(), data.edge_index[0]  # as many as edges, and not to be dropped

    def compute_loss():
        return F.cross_entropy(head(model(data.x.clone(), data.edge_index, sources)[0]), data.y[sources])

    SelfTuningOptimizer(model, 150, warmup=0, parameters=head.parameters()).step(compute_loss, compute_loss)
    assert not head.weight.equal(initial_weight)
    assert model.module.propagation.alpha == model.hyperparameters["propagation.alpha"] != pytest.approx(0.7)


def test_dropout_is_found_at_output_width_and_yields_to_its_attribute(data):
    model = SelfTuningModule(pyg.GCN(32, 64, 2), {"dropout.p": (0.1, 0.2)}, {"dropout": 0.8})
    fractions = []
    model.module.dropout.register_forward_hook(
        lambda _, args, out: fractions.append(out.count_nonzero() / args[0].count_nonzero())
    )
    torch.manual_seed(0)
    model(data.x, data.edge_index)
    assert "dropout" in model.space and fractions[-1].item() == pytest.approx(0.85, abs=0.03)


def test_gradient_checkpointing_is_refused(data):
    class Checkpointed(nn.Linear):
        def forward(self, x, edge_index):
            return checkpoint(super().forward, x, use_reentrant=False)

    with pytest.raises(ValueError, match="checkpointing"):
        SelfTuningModule(Checkpointed(32, 3))(data.x, data.edge_index)


# The estimator


class AlwaysDropping(nn.Module):
    """Omits `training=`, and is undefined for negative features."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.first, self.second = pyg.GCNConv(in_channels, 16), pyg.GCNConv(16, out_channels)

    def forward(self, x, edge_index):
        return self.second(F.dropout(self.first(x.sqrt(), edge_index).relu(), 0.2), edge_index)


class Positional(nn.Linear):
    def forward(self, x, edge_index):
        return super().forward(x) + torch.arange(len(x))[:, None] * self.bias


class Auxiliary(nn.Linear):
    def forward(self, x, edge_index):
        return (super().forward(x), 0) if self.training else super().forward(x)


class Caching(nn.Linear):
    degrees = None

    def forward(self, x, edge_index):
        if self.degrees is None:
            self.degrees = edge_index[1].bincount(minlength=len(x))[:, None]
        return super().forward(x) * self.degrees


@pytest.mark.parametrize(
    "build_module", [Tutorial, Tied, AlwaysDropping, build_sequential, partial(build_gcn, jk="cat")]
)
def test_estimator_learns_repeats_and_reloads(build_module, sparse_graph, tmp_path):
    rng_state = torch.get_rng_state()
    with warnings.catch_warnings(action="error"):
        model = hg.SelfTuningGNN(build_module, **FAST).fit(sparse_graph)
    probabilities = model.predict_proba()
    assert model.evaluate()["accuracy"] > 0.7 and model.embed().shape[0] == 150
    np.testing.assert_array_equal(
        hg.SelfTuningGNN(build_module, **FAST).fit(sparse_graph).predict_proba(), probabilities
    )
    model.save(tmp_path / "model.hgnn")
    loaded = hg.load(tmp_path / "model.hgnn", modules={"any name": build_module})
    np.testing.assert_array_equal(loaded.predict_proba(sparse_graph), probabilities)
    assert loaded.runs_.equals(model.runs_) and torch.get_rng_state().equal(rng_state)


def test_sparse_features_are_never_made_dense(sparse_graph, monkeypatch):
    model = hg.SelfTuningGNN(lambda i, o: pyg.GraphSAGE(i, 8, 2, o), **FAST)
    row_counts = set()
    for module in (interop, adapter):
        monkeypatch.setattr(
            module, "to_dense", lambda matrix: row_counts.add(matrix.shape[0]) or to_dense(matrix)
        )
    assert model.fit(sparse_graph).evaluate()["accuracy"] > 0.7
    assert row_counts == {adapter.PROBE_NODE_COUNT}


def test_attribute_is_tuned_and_saved(graph, tmp_path):
    ranges = {"propagation.alpha": (0.05, 0.95), "edge_dropout": None}
    model = hg.SelfTuningGNN(
        Tied, hyperparameters=ranges, init={"propagation.alpha": 0.9}, **FAST | {"epochs": 25}
    ).fit(graph)
    assert list(model.hyperparameters_) == ["input_dropout", "weight_decay", "propagation.alpha"]
    assert model.runs_["propagation.alpha"].iloc[-1] < 0.75  # the edges of this graph are informative
    assert model.module_.propagation.alpha == model.hyperparameters_["propagation.alpha"]
    model.save(tmp_path / "model.hgnn")
    loaded = hg.load(tmp_path / "model.hgnn", modules={"build_module": Tied})
    np.testing.assert_array_equal(loaded.predict_proba(graph), model.predict_proba())


def test_edge_weights_reach_module_or_are_reported(graph):
    weights = np.random.default_rng(0).uniform(0.1, 5, graph.num_edges)
    weighted, shuffled = (
        hg.Graph.from_arrays(graph.edges, graph.labels, graph.matrix, weights=values, split=graph.split)
        for values in (weights, weights[::-1])
    )
    gcn = hg.SelfTuningGNN(build_gcn, **FAST).fit(weighted)
    assert abs(gcn.predict_proba(shuffled) - gcn.predict_proba()).max() > 0.01
    assert "edge weights" not in str(gcn.summary())
    assert "edge weights" in str(hg.SelfTuningGNN(Tutorial, **FAST).fit(weighted).summary())


@pytest.mark.parametrize(
    "build_module",
    [
        partial(pyg.ChebConv, K=2),
        partial(build_gcn, norm="layer_norm"),
        lambda i, o: pyg.DirGNNConv(pyg.SAGEConv(i, o)),
    ],
)
def test_module_that_reads_later_nodes_is_refused_with_dates(build_module, graph):
    nodes = pd.DataFrame({"id": range(150), "day": range(150), "x": graph.matrix[:, 0], "label": graph.labels})
    edges = pd.DataFrame({"source": graph.edges[0], "target": graph.edges[1]})
    model = hg.SelfTuningGNN(build_module, **FAST | {"epochs": 1, "runs": 1})
    with pytest.raises(ValueError, match="later nodes"):
        model.fit(hg.read_graph(nodes, edges, label="label", time="day"))
    assert model.fit(graph).predict_proba().shape == (150, 3)


@pytest.mark.parametrize("architecture", [pyg.GIN, pyg.GraphSAGE, partial(pyg.GAT, heads=2)])
def test_embedding_is_input_of_last_layer(architecture, graph):
    model = hg.SelfTuningGNN(lambda i, o: architecture(i, 10, 2, o), **FAST | {"epochs": 1, "runs": 1}).fit(
        graph
    )
    layer, states = model.module_.convs[-1], torch.tensor(model.embed())
    # GIN sums over the neighbors before its first linear map.
    outputs = layer.nn(states) if architecture is pyg.GIN else layer(states, graph.to_pyg().edge_index)
    with model.pipeline_.open_batch(graph) as inputs:
        assert_close(outputs, model.network_(inputs))


def test_load_names_missing_or_different_module(graph, tmp_path):
    path = tmp_path / "model.hgnn"
    hg.SelfTuningGNN(build_gcn, **FAST).fit(graph).save(path)
    with pytest.raises(ValueError, match=r'Pass modules=\{"build_module"'):
        hg.load(path)
    for other in (Tutorial, partial(build_gcn, act="tanh")):  # the second has the same parameter shapes
        with pytest.raises(ValueError, match="does not match the modules given"):
            hg.load(path, modules={"build_module": other})


SHARED_MODULE = build_gcn(32, 3)
SHARED_NORM = nn.BatchNorm1d(16, affine=False)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"build_module": None}, "must be a function of"),
        ({"build_module": SHARED_MODULE}, "must be a function of"),
        ({"build_module": lambda i, o: SHARED_MODULE}, "must create new layers"),
        ({"build_module": lambda: SHARED_MODULE}, r"must take \(in_channels, out_channels\)"),
        ({"build_module": lambda i, o: None}, "must return a torch.nn.Module"),
        ({"build_module": nn.Linear}, r"forward\(x, edge_index\)"),
        ({"build_module": lambda i, o: build_gcn(i, 7)}, r"\(23, 3\), and it returned \(23, 7\)"),
        ({"build_module": Positional}, "depend on the row numbers"),
        ({"build_module": Auxiliary}, "also in training"),
        ({"build_module": Caching}, "for any graph"),
        ({"build_module": lambda i, o: build_gcn(i, o, act=SHARED_NORM)}, "must create new layers"),
        ({"hyperparameters": {"alpha": (0, 1)}}, '"alpha", which is no attribute'),
        ({"hyperparameters": {"convs.0.alpha": (0, 1)}}, "no such attribute"),
        ({"hyperparameters": {"act": (0, 1)}}, "must be a float"),
        ({"hyperparameters": {"num_layers": (1, 4)}}, "must be a float"),
        ({"hyperparameters": {"dropout": (0.5, 0.2)}}, "low < high"),
        ({"hyperparameters": {"dropout": (0, 1)}}, "under 1"),
        ({"hyperparameters": {"dropout": 0.5}}, r"must be \(low, high\)"),
        ({"hyperparameters": {"attention_dropout": (0, 0.5)}}, "no such dropout call"),
        ({"init": {"dropuot": 0.1}}, "unknown key 'dropuot'"),
        ({"init": {"dropout": 0.95}}, r'init\["dropout"\] must be from'),
    ],
)
def test_wrong_module_or_space_is_refused_before_training(settings, message, graph):
    model = hg.SelfTuningGNN(**FAST | {"build_module": build_gcn} | settings)
    with pytest.raises(ValueError, match=message):
        model.fit(graph, callback=lambda *_: pytest.fail("trained"))


# A member of AutoGNN


def test_auto_stacks_module_with_cross_fitting(make_estimator, graph, tmp_path):
    unsplit, path = graph.replace_examples(split=None), tmp_path / "model.hgnn"
    model = make_estimator("AutoGNN", backbones=["linear"], modules={"mine": build_gcn}, epochs=8).fit(unsplit)
    assert model.leaderboard_.loc["mine", "folds"] == 4 and model.leaderboard_.loc["mine", "weight"] > 0.05
    model.save(path)
    with pytest.raises(ValueError, match=r'uses the module "mine". Pass modules='):
        hg.load(path)
    loaded = hg.load(path, modules={"mine": build_gcn})
    np.testing.assert_array_equal(loaded.predict_proba(unsplit), model.predict_proba())
    assert loaded.update(unsplit).leaderboard_.index.tolist() == ["linear", "mine"]


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ({"linear": build_gcn}, "built-in member"),
        ({"mine": nn.Linear}, "forward"),
        ([build_gcn], "modules must be"),
    ],
)
def test_auto_refuses_wrong_modules_before_training(modules, message, graph):
    with pytest.raises(ValueError, match=message):
        hg.AutoGNN(modules=modules).fit(graph, callback=lambda *_: pytest.fail("trained"))


def test_summing_module_gets_the_whole_degree_on_a_sampled_subgraph(graph):
    inputs, nodes = TrainingData.from_graph(graph).inputs, torch.arange(0, 150, 2)
    subgraph = extract_subgraph(inputs, nodes, torch.full((150,), -1))
    torch.manual_seed(0)
    input_format = adapter.probe_module(pyg.GIN(32, 32, 2, 3), 32)._replace(is_csr=False)
    degrees = input_format.convert(subgraph.features, subgraph.adjacency)[1][1].bincount(minlength=75)
    has_neighbors = subgraph.adjacency.degrees[:, 0] > 0
    assert (
        torch.equal(degrees, inputs.adjacency.degrees[nodes, 0].long() * has_neighbors)
        and has_neighbors.sum() > 60
    )
    assert not adapter.probe_module(pyg.GraphSAGE(32, 8, 2, 3), 32).is_summing


@pytest.mark.parametrize("build_module", [build_gcn, build_sequential])
def test_training_goes_on_from_a_checkpoint(build_module, graph, tmp_path):
    data = graph.to_pyg()

    def train(model, optimizer, seed):
        torch.manual_seed(seed)
        losses = (
            partial(lambda mask: F.cross_entropy(model(data.x, data.edge_index)[mask], data.y[mask]), mask)
            for mask in (data.train_mask, data.val_mask)
        )
        functions = list(losses)
        return [optimizer.step(*functions) for _ in range(5)]

    torch.manual_seed(0)
    first, second = (SelfTuningModule(build_module(32, 3)) for _ in range(2))
    optimizer, resumed = (SelfTuningOptimizer(model, val_count=45) for model in (first, second))
    train(first, optimizer, seed=0)
    second(data.x, data.edge_index)  # builds its parameters
    torch.save([first.state_dict(), optimizer.state_dict()], tmp_path / "checkpoint.pt")
    for owner, state in zip((second, resumed), torch.load(tmp_path / "checkpoint.pt"), strict=True):
        owner.load_state_dict(state)
    assert train(second, resumed, seed=1) == pytest.approx(train(first, optimizer, seed=1), abs=1e-5)
