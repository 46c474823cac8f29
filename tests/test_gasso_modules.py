"""`MixedOperation`, `Supernet` and `StructureLearner` on the inputs that a PyG user may give them."""

import copy
import pickle
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_geometric import nn as pyg

from hypergnn.gasso import MixedOperation, StructureLearner, Supernet
from hypergnn.nn.operations import OPERATIONS

# One-way edges, an edge both ways, a repeated edge and a self-loop, in no order. Node 5 is isolated.
EDGE_INDEX = torch.tensor([[4, 0, 1, 2, 0, 3, 2], [0, 1, 2, 1, 1, 3, 3]])
MODULE_FACTORIES = {
    "mixed": lambda: MixedOperation(3, 2, [*OPERATIONS, pyg.GraphConv(3, 2)]),
    "supernet": lambda: Supernet(3, 4, 3, 2, operations=[*OPERATIONS, pyg.SAGEConv], wiring="dense"),
    "learner": lambda: StructureLearner(Supernet(3, 4, 2, 2), smoothness=2),
}


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    return torch.randn(6, 3), EDGE_INDEX, torch.rand(7) + 0.1


@pytest.fixture(params=MODULE_FACTORIES)
def make_module(request, inputs):
    return MODULE_FACTORIES[request.param]


def test_gcn_matches_pyg_in_values_and_gradients(inputs):
    x, edge_index, edge_weight = inputs[0].requires_grad_(), EDGE_INDEX, inputs[2].requires_grad_()
    reference, module = pyg.GCNConv(3, 2), MixedOperation(3, 2, "gcn")
    module.mixed[0].operations[0].weight.data = reference.lin.weight.data.T
    outputs = [layer(x, edge_index, edge_weight) for layer in (module, reference)]
    assert_close(*([y, *torch.autograd.grad(y.sin().sum(), [x, edge_weight])] for y in outputs))
    assert_close(module(x, edge_index), reference(x, edge_index))


def test_gat_matches_pyg(inputs):
    module = MixedOperation(3, 2, "gat")
    gat = module.mixed[0].operations[0]
    parameters = {
        "lin.weight": gat.weight.T,
        "att_src": gat.sender_attention[None],
        "att_dst": gat.receiver_attention[None],
    }
    assert_close(module(*inputs[:2]), torch.func.functional_call(pyg.GATConv(3, 2), parameters, inputs[:2]))


@pytest.mark.parametrize("name", ["gcn", "gat", "gin", "mrconv", "edgeconv"])
def test_messages_flow_from_source_to_target_only(name, inputs):
    x = inputs[0][:2].requires_grad_()
    outputs = MixedOperation(3, 16, name)(x, torch.tensor([[0], [1]]))
    source_gradient, target_gradient = (
        torch.autograd.grad(row.sum(), x, retain_graph=True)[0] for row in outputs
    )
    assert target_gradient[0].any() and not source_gradient[1].any()


def test_outputs_do_not_depend_on_edge_order_or_zero_weight_edges(make_module, inputs):
    (x, edge_index, edge_weight), module = inputs, make_module().eval()
    order = torch.randperm(7)
    assert_close(module(x, edge_index[:, order], edge_weight[order]), module(*inputs))
    assert not torch.allclose(module(x, edge_index, edge_weight[order]), module(*inputs))
    extended = torch.cat([edge_index, torch.tensor([[5, 5], [0, 5]])], dim=1)
    assert_close(module(x, extended, F.pad(edge_weight, (0, 2))), module(*inputs))
    assert_close(module(x, edge_index[:, :0])[5], module(*inputs)[5])


def test_float64_gradients_match_finite_differences(inputs):
    module = MixedOperation(3, 2, list(OPERATIONS)).double()
    x, edge_weight = (part.double().requires_grad_() for part in inputs[::2])
    assert torch.autograd.gradcheck(
        lambda x, weight: module(x, EDGE_INDEX, weight), (x, edge_weight), fast_mode=True
    )


def test_second_derivatives_raise(inputs):
    module = MixedOperation(3, 2)
    with pytest.raises(NotImplementedError, match="create_graph"):
        torch.autograd.grad(module(*inputs).square().sum(), module.get_weights(), create_graph=True)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_output_has_module_dtype(dtype, make_module, inputs):
    module = make_module().eval()
    expected = module(*inputs)
    outputs = module.to(dtype)(inputs[0].to(dtype), EDGE_INDEX, inputs[2].to(dtype))
    assert_close(outputs, expected.to(dtype), atol=0.05, rtol=0.05)


def test_state_dict_deepcopy_and_pickle_preserve_outputs(make_module, inputs):
    module, restored = make_module().eval(), make_module().eval()
    expected = module(*inputs)
    restored.load_state_dict(module.state_dict())
    copies = [restored, copy.deepcopy(module), pickle.loads(pickle.dumps(module))]
    module.reset_parameters()
    assert not torch.allclose(module(*inputs), expected)
    for other in copies:
        assert_close(other(*inputs), expected)


def test_reset_parameters_reinitializes_every_parameter_in_place(make_module):
    module = make_module()
    parameters = list(module.parameters())
    for parameter in parameters:
        parameter.data.fill_(7)
    module.reset_parameters()
    assert all(parameter.abs().max() < 2 for parameter in parameters)


def test_accessors_partition_parameters():
    module = MODULE_FACTORIES["supernet"]()
    groups = [*module.get_architecture_parameters(), *module.get_weights()]
    assert sorted(map(id, groups)) == sorted(map(id, module.parameters())) and groups[0] is module.alpha


def test_derived_architecture_is_fixed_and_survives_reset_and_reload(inputs):
    make_supernet = partial(Supernet, 3, 4, operations={"zero": "zero", "gcn": pyg.GCNConv, "mlp": pyg.Linear})
    supernet = make_supernet()
    supernet.alpha.data = torch.tensor([[3.0, 2, 1], [1, 2, 3]])
    derived = supernet.derive_architecture()
    derived.reset_parameters()
    derived(*inputs).sum().backward()
    restored = make_supernet()
    restored.load_state_dict(derived.state_dict())
    assert restored.get_architecture().to_numpy().tolist() == [[0, 1, 0], [0, 0, 1]]
    gcn, linear = derived.mixed[0].operations[1].layer, derived.mixed[1].operations[2].layer
    assert_close(restored(*inputs), linear(gcn(*inputs).relu()))
    assert derived.alpha.grad is None and supernet.alpha.requires_grad and supernet.alpha.isfinite().all()


def test_learned_weights_align_with_columns(inputs):
    x, edge_index, edge_weight = inputs
    learner = StructureLearner(pyg.GCN(3, 4, 2))
    weights = learner.compute_edge_weights(x, edge_index, edge_weight.requires_grad_())
    (factors,) = torch.autograd.grad(weights.sum(), edge_weight)
    assert_close(weights, factors * edge_weight)
    assert factors[2] == factors[3] != factors[1] == factors[4]  # an edge both ways, and a repeated edge
    assert factors[5] == 1 and factors.min() >= 0 and factors.max() <= 2
    assert_close(learner(*inputs), learner.model(x, edge_index, weights))
    assert_close(StructureLearner(learner.model, smoothness=0)(x, edge_index), learner.model(x, edge_index))
    assert_close(learner.compute_edge_weights(x.to_sparse(), edge_index, edge_weight), weights)


def test_learner_preserves_modes_and_normalization_statistics(inputs):
    model = pyg.GCN(3, 4, 3, dropout=0.5, norm="batch_norm")
    model.norms[1].eval()
    learner, state = StructureLearner(model), copy.deepcopy(model.state_dict())
    assert_close(learner.compute_edge_weights(*inputs), learner.compute_edge_weights(*inputs))
    assert_close(model.state_dict(), state)
    assert model.training and model.norms[0].training and not model.norms[1].training


@pytest.mark.parametrize("x", [torch.zeros(6, 6), torch.ones(6, 6), torch.eye(6)])
def test_uninformative_features_leave_weights_unchanged(x):
    learner = StructureLearner(pyg.GCN(-1, 4, 2), signals="features")
    assert_close(learner.compute_edge_weights(x, EDGE_INDEX), torch.ones(7), atol=0.01, rtol=0)


def test_weights_do_not_depend_on_unit_of_regression_output(inputs):
    model = pyg.GCNConv(3, 1)
    weights = StructureLearner(model, signals="hidden").compute_edge_weights(*inputs)
    scaled = StructureLearner(model, signals="hidden", to_signal=lambda outputs: 1000 * outputs[:, 0] + 5)
    assert_close(scaled.compute_edge_weights(*inputs), weights)
    assert not torch.allclose(weights, inputs[2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: Supernet(-1, 4), "in_channels must be"),
        (lambda x: Supernet(3, 4, 0), "num_layers must be"),
        (lambda x: Supernet(3, 4, wiring="ring"), "wiring cannot be"),
        (lambda x: Supernet(3, 4, operations=["sage"]), "invalid item 'sage'"),
        (lambda x: Supernet(3, 4, operations=[pyg.SAGEConv(3, 4)]), "give a layer's class"),
        (lambda x: Supernet(3, 4, operations=[]), "operations is empty"),
        (lambda x: Supernet(3, 4).select_operations([0]), "list of 2 indices"),
        (lambda x: Supernet(4, 4)(x, EDGE_INDEX), "in_channels=4"),
        (lambda x: Supernet(3, 4)(x, EDGE_INDEX.T), "edge_index must be"),
        (lambda x: Supernet(3, 4)(x[:4], EDGE_INDEX), "node 4, and x has 4 rows"),
        (lambda x: Supernet(3, 4)(x, EDGE_INDEX, torch.ones(6)), "each of the 7 columns"),
        (lambda x: MixedOperation(3, 4, [partial(pyg.GATConv, heads=2)])(x, EDGE_INDEX), "concat=False"),
        (lambda x: StructureLearner(pyg.SAGEConv(3, 4)), "does not use edge_weight"),
        (lambda x: StructureLearner(pyg.GraphSAGE(3, 4, 2)), "does not use edge_weight"),
        (lambda x: StructureLearner(pyg.GCN(3, 4, 2, cached=True)), "cached=True"),
        (lambda x: StructureLearner(Supernet(3, 4), signals=["labels"]), "cannot be 'labels'"),
        (
            lambda x: StructureLearner(Supernet(3, 4), to_signal=torch.sum)(x, EDGE_INDEX),
            "one row for each node",
        ),
    ],
)
def test_invalid_argument_raises(call, message, inputs):
    with pytest.raises(ValueError, match=message):
        call(inputs[0])


@pytest.mark.parametrize("layer", [pyg.APPNP, pyg.GINConv])
def test_layer_class_without_width_arguments_is_refused(layer):
    with pytest.raises(ValueError, match="not in_channels"):
        MixedOperation(4, 4, [layer])
