"""Numeric columns beside sparse counts are scaled, dropped out and projected as a block of their own."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import hypergnn as hg
from hypergnn.features.encoder import Encoder
from hypergnn.nn.dropout import rng_scope
from hypergnn.training.batch import Batch
from hypergnn.training.sampling import extract_subgraph

NODE_COUNT, NUMERIC_WIDTH = 500, 36


@pytest.fixture(scope="module")
def mixed_graph():
    """One word of the text gives the class. The numeric columns are noise."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=NODE_COUNT)
    words = rng.integers(100, size=(NODE_COUNT, 3))
    nodes = pd.DataFrame(rng.normal(size=(NODE_COUNT, NUMERIC_WIDTH))).add_prefix("a")
    nodes["text"] = [f"topic{label} w{a} w{b} w{c}" for label, (a, b, c) in zip(y, words, strict=True)]
    edges = pd.DataFrame(rng.integers(NODE_COUNT, size=(NODE_COUNT, 2)), columns=["source", "target"])
    return hg.read_graph(nodes.assign(id=range(NODE_COUNT), y=y), edges, label="y").with_split(0.6, 0.2, 0.2)


@pytest.mark.filterwarnings("ignore:The column")  # that the text gives the label away
def test_trees_use_text_beside_many_numeric_columns(mixed_graph):
    model = hg.AutoGNN(backbones=["trees"], clean=False, verbose=False).fit(mixed_graph)
    assert model.score() > 0.95


def test_numeric_block_is_scaled_unless_saved_state_lacks_it(mixed_graph):
    state = Encoder.fit(mixed_graph).state()
    older_state = {name: value for name, value in state.items() if name != "numeric_columns"}
    for fields, expected in ((state, 1), (older_state, NUMERIC_WIDTH)):
        squares = Encoder.from_state(fields).transform(mixed_graph).toarray() ** 2
        assert squares[:, :NUMERIC_WIDTH].sum(1).mean() == pytest.approx(expected, rel=1e-3)
        assert squares[:, NUMERIC_WIDTH:].sum(1) == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize("is_dense", [False, True])
def test_each_block_has_its_own_dropout_rate(mixed_graph, is_dense):
    inputs = Batch.from_graph(mixed_graph, Encoder.fit(mixed_graph))
    inputs = extract_subgraph(inputs, torch.arange(NODE_COUNT), torch.full((NODE_COUNT,), -1))
    identity = torch.eye(inputs.features.shape[1])
    original = inputs.features @ identity
    with rng_scope(0):
        dropped = (replace(inputs, features=original) if is_dense else inputs).drop_features(0.5) @ identity
    for columns, expected in ((slice(NUMERIC_WIDTH), 0.9), (slice(NUMERIC_WIDTH, None), 0.5)):
        kept_fraction = dropped[:, columns].count_nonzero() / original[:, columns].count_nonzero()
        assert kept_fraction.item() == pytest.approx(expected, abs=0.04)
