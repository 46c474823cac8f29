"""Each operation against a dense formula, on seeded random graphs that include isolated nodes and no edges."""

import pytest
import torch
import torch.nn.functional as F

from hypergnn.nn.adjacency import Adjacency
from hypergnn.nn.operations import OPERATIONS
from hypergnn.nn.sparse import SparseMatrix


def compute_dense_reference(name, layer, x, a):
    """`a` is the weighted adjacency with self-loops."""
    p, scale = x @ layer.weight, a.sum(1).rsqrt()
    a_hat = scale[:, None] * a * scale
    if name == "gat":
        attention = (
            a * F.leaky_relu(p @ layer.receiver_attention.T + (p @ layer.sender_attention.T).T, 0.2).exp()
        )
        return attention / attention.sum(1, keepdim=True) @ p + layer.bias
    if name == "gin":
        return layer.output_layer((a_hat @ p + layer.epsilon * p + layer.bias).relu())
    if name in ("mrconv", "edgeconv"):
        q = x @ layer.relative_weight
        pairs = q[None] - q[:, None] + (p + layer.bias)[:, None] * (name == "edgeconv")
        maxima = (a[..., None] * pairs).masked_fill(a[..., None] == 0, -torch.inf).amax(1)
        return maxima.relu() if name == "edgeconv" else p + layer.bias + maxima
    return (a_hat @ p if name == "gcn" else p) + layer.bias


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("density", [0, 0.15, 1])
@pytest.mark.parametrize("name", ["gcn", "gat", "gin", "mrconv", "edgeconv", "linear"])
def test_values_and_gradients_match_dense_reference(name, density, is_sparse):
    edges = (torch.rand(9, 9) < density).triu(1).nonzero().T
    weights = (torch.rand(edges.shape[1]) + 0.1).requires_grad_()
    x = torch.randn(9, 5) * (torch.rand(9, 5) < 0.7)
    indices = tuple(x.nonzero().T)
    values = x[indices].requires_grad_()
    x, layer = torch.zeros(9, 5).index_put(indices, values), OPERATIONS[name](5, 4)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.5)

    upper = torch.zeros(9, 9).index_put(tuple(edges), weights)
    states = SparseMatrix.from_entries(*indices, values, (9, 5)) if is_sparse else x
    outputs = (
        layer(states, Adjacency.from_edges(edges, 9, weights)),
        compute_dense_reference(name, layer, x, upper + upper.T + torch.eye(9)),
    )
    inputs = [values, weights, *layer.parameters()]
    results = [
        [y, *torch.autograd.grad(y.sin().sum(), inputs, retain_graph=True, materialize_grads=True)]
        for y in outputs
    ]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", OPERATIONS)
def test_zero_weight_equals_absent_edge(name):
    x, layer, edges = torch.randn(4, 3) * 30, OPERATIONS[name](3, 4), torch.tensor([[0, 1], [1, 2]])
    torch.testing.assert_close(
        layer(x, Adjacency.from_edges(edges, 4, torch.tensor([1.0, 0.0]))),
        layer(x, Adjacency.from_edges(edges[:, :1], 4)),
    )
