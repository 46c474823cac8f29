"""PyG's conventions give the same graph as the equivalent tables."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric import transforms
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset

import hypergnn as hg
from hypergnn.data.schema import DataWarning

pytestmark = [
    pytest.mark.filterwarnings("error::hypergnn.data.schema.DataWarning"),
    pytest.mark.filterwarnings("ignore:Sparse"),
]
NODE_COUNT = 60
NODES = torch.arange(NODE_COUNT)
EDGE_INDEX = torch.cat([torch.stack([NODES, (NODES + step) % NODE_COUNT]) for step in (2, 8)], dim=1)
EDGES = torch.arange(EDGE_INDEX.shape[1])


def build_data(**attributes):
    defaults = {"x": (NODES % 2)[:, None].float(), "y": NODES % 2, "edge_index": EDGE_INDEX}
    return Data(**defaults | attributes, num_nodes=NODE_COUNT)


def build_hetero_data(**edge_attributes):
    data = HeteroData(item={"x": torch.eye(7)}, user={"y": NODES % 2, "num_nodes": NODE_COUNT})
    data["user", "buys", "item"].update({"edge_index": torch.stack([NODES, NODES % 7]), **edge_attributes})
    return data


def list_edge_rows(graph):
    """Each relation's rows of source, target, weight and time, in sorted order."""
    return {
        table.name: sorted(
            zip(
                *table.edge_index,
                *(part for part in (table.weight, table.time) if part is not None),
                strict=True,
            )
        )
        for table in graph.edge_tables
    }


def test_times_and_edge_types_equal_those_of_read_graph(make_estimator):
    data = build_data(time=NODES, edge_time=EDGES // 2, edge_type=EDGES % 3)
    nodes = pd.DataFrame({"id": NODES, "y": data.y, "at": data.time})
    edges = pd.DataFrame(
        {"source": EDGE_INDEX[0], "target": EDGE_INDEX[1], "at": data.edge_time, "type": data.edge_type}
    )
    expected = hg.read_graph(
        nodes, edges, features=data.x.numpy(), label="y", time="at", edge_time="at", edge_type="type"
    )
    assert list_edge_rows(hg.Graph.from_pyg(data)) == list_edge_rows(expected)
    first, second = (make_estimator("GCN", epochs=3).fit(graph) for graph in (data, expected))
    assert first.split_.name.startswith("by time")
    np.testing.assert_array_equal(first.predict_proba(), second.predict_proba())


@pytest.mark.parametrize("key", ["time", "edge_time"])
def test_hetero_times_date_nodes_and_edges(key):
    data = build_hetero_data(**{key: NODES + 1})
    data["user"].time, data["item"].time = NODES, torch.arange(7)
    graph = hg.Graph.from_pyg(data)
    assert graph.examples.cutoff_time.tolist() == NODES.tolist()
    assert graph.node_tables["item"].time.tolist() == list(range(7))
    assert graph.relations[0].time.tolist() == (NODES + 1).tolist()


@pytest.mark.parametrize("key", ["time", "edge_time"])
def test_edge_times_without_node_times_are_named(key):
    with pytest.warns(DataWarning, match=rf"data\.{key}\. Times are used where the nodes"):
        assert hg.Graph.from_pyg(build_data(**{key: EDGES})).node_times is None


def test_many_edge_types_are_one_category(make_estimator):
    graph = hg.Graph.from_pyg(build_data(edge_type=EDGES // 2))
    assert [table.table["edge type"].nunique() for table in graph.relations] == [60]
    encoder = make_estimator("GCN", epochs=1).fit(graph).pipeline_.encoder
    assert encoder.edges["edges"].columns["edge type"].width >= 60


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo])
def test_adj_t_equals_edge_index(layout):
    for data in (
        build_data(),
        build_data(edge_weight=EDGES + 1.0, edge_type=EDGES % 2, time=NODES, edge_time=EDGES),
        build_hetero_data(edge_weight=NODES + 1.0),
    ):
        converted = transforms.ToSparseTensor(layout=layout)(data.clone())
        expected = list_edge_rows(hg.Graph.from_pyg(data, directed=True))
        assert list_edge_rows(hg.Graph.from_pyg(converted, directed=True)) == expected


def test_adjacency_with_edge_features_and_dense_adjacency():
    data = build_data(edge_attr=EDGE_INDEX.T.float())
    converted = transforms.ToSparseTensor(attr="edge_attr")(data)
    [table] = hg.Graph.from_pyg(converted, edge_features=True).relations
    np.testing.assert_array_equal(table.table, table.edge_index.T)
    with pytest.warns(DataWarning, match=r"data\.mask"):
        graph = hg.Graph.from_pyg(transforms.ToDense()(build_data()), directed=True)
    assert list_edge_rows(graph) == list_edge_rows(hg.Graph.from_pyg(build_data(), directed=True))


@pytest.mark.parametrize(
    ("values", "options", "classes"),
    [
        ([-1, 1], {}, [-1, 1]),
        ([-1.0, 1.0, np.nan], {}, [-1, 1]),
        ([-1, 0, 1], {}, [0, 1]),
        ([-1, 1, 2], {}, [1, 2]),
        ([-100, -1, 0, 1], {}, [0, 1]),
        ([-2, -1, 0, 1], {}, [-2, -1, 0, 1]),
        ([-1], {}, []),
        ([-1, 0, 1], {"unlabelled": ()}, [-1, 0, 1]),
        ([0, 1, 2], {"unlabelled": 2}, [0, 1]),
    ],
)
def test_negative_labels(values, options, classes):
    y = torch.tensor(values).repeat(NODE_COUNT // len(values))
    graph = hg.Graph.from_pyg(build_data(y=y), **options)
    assert graph.classes.tolist() == classes
    np.testing.assert_array_equal(graph.examples.is_labeled, np.isin(y, classes))


def test_signed_multilabel_matrix_has_negative_labels():
    y = torch.stack([NODES % 2, NODES % 3 == 0], dim=1)
    np.testing.assert_array_equal(hg.Graph.from_pyg(build_data(y=2 * y - 1)).examples.y, y)


def test_later_negative_labels_are_read_by_the_fitted_classes(make_estimator):
    later = build_data(y=2 * (NODES % 2) - 1)
    assert make_estimator("GCN", epochs=1).fit(build_data()).evaluate(later, on="all").nodes == NODE_COUNT // 2
    model = make_estimator("GCN", epochs=1).fit(later)
    assert model.evaluate(build_data(y=-torch.ones_like(NODES)), on="all").nodes == NODE_COUNT


def test_index_split_with_labels_by_part(make_estimator):
    train, test = NODES[:40].flip(0), NODES[50:]
    data = build_data(y=None, train_idx=train, train_y=train % 2, test_idx=test, test_y=test % 2)
    model = make_estimator("GCN", epochs=1).fit(data)
    assert model.graph_.labels.tolist() == [*(NODES[:40] % 2), *[-1] * 10, *(test % 2)]
    assert model.split_.test.tolist() == test.tolist()


def test_pos_is_a_feature(make_estimator):
    data = build_data(
        x=None, pos=torch.stack([NODES % 2 * 1e3, NODES % 5], dim=1), edge_index=EDGE_INDEX[:, :0]
    )
    assert make_estimator("GCN").fit(data).score() == 1


def test_reverse_edge_types_are_recognized_by_contents():
    data = build_hetero_data(time=NODES)
    data["user"].time = NODES
    reverse = data["user", "buys", "item"].edge_index.flip(0)
    data["item", "bought_by", "user"].edge_index = reverse.flip(1)
    data["item", "rev_buys", "user"].edge_index = reverse[:, :10]
    graph = hg.Graph.from_pyg(data)
    assert [table.name for table in graph.relations] == ["item rev_buys user", "user buys item"]
    both_ways = build_data(
        edge_index=torch.cat([EDGE_INDEX, EDGE_INDEX.flip(0)], dim=1),
        edge_type=torch.cat([EDGES % 2 * 2, EDGES % 2 * 2 + 1]),
    )
    assert [table.name for table in hg.Graph.from_pyg(both_ways, directed=True).relations] == ["0", "2"]


def test_dataset_of_one_graph(make_estimator):
    dataset = InMemoryDataset(transform=transforms.Constant())
    dataset.data, dataset.slices = dataset.collate([build_data(), build_data()])
    assert make_estimator("GCN", epochs=1).fit(dataset[:1]).graph_.matrix.shape == (NODE_COUNT, 2)
    with pytest.raises(ValueError, match="holds 2 graphs"):
        hg.Graph.from_pyg(dataset)
    with pytest.warns(DataWarning, match=r"data\.batch"):
        assert hg.Graph.from_pyg(Batch.from_data_list(dataset)).num_nodes == 2 * NODE_COUNT


def test_every_other_attribute_is_named_and_the_data_is_unchanged():
    data = build_hetero_data(rating=NODES)
    data["item"].train_mask, data["user"].year, data.source = torch.ones(7, dtype=bool), NODES, "shop"
    keys = sorted(data.keys())
    with pytest.warns(DataWarning) as caught:
        hg.Graph.from_pyg(data)
    for name in ("data.source", "data['item'].train_mask", "data['user'].year", "'buys', 'item'].rating"):
        assert any(name in str(warning.message) for warning in caught)
    assert sorted(data.keys()) == keys
