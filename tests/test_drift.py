"""A change in a small batch is detected although the graph also holds the fitted history."""

import numpy as np
import pandas as pd
import pytest

import hypergnn as hg

pytestmark = pytest.mark.filterwarnings("error:.*has drifted", "ignore:.*self-loops")
HISTORY_SIZE, BATCH_SIZE = 1000, 20


def generate_payments(factor):
    """A history and a batch whose amounts are multiplied by `factor`. Large amounts are rarely labeled."""
    rng, size = np.random.default_rng(0), HISTORY_SIZE + BATCH_SIZE
    table = pd.DataFrame({"amount": rng.exponential(30, size), "x": rng.normal(size=size)})
    table["card"] = rng.integers(50, size=size)
    table["y"] = np.where(table["x"] + rng.normal(size=size) > 0, "a", "b")
    table.loc[(table["amount"] > 20) | (table.index >= HISTORY_SIZE), "y"] = None
    table.loc[HISTORY_SIZE:, "amount"] *= factor
    return table


def list_alarms(model, graph):
    return model.drift(graph).query("alarm")[["name", "rows"]].to_numpy().tolist()


@pytest.mark.parametrize("identity", ["id", "contents", "time", "row number"])
def test_changed_batch_is_detected_beside_history(make_estimator, tmp_path, identity):
    def read_payments(factor, rows):
        table, options = generate_payments(factor), {}
        if identity == "id":
            table["key"], options["id"] = [f"p{row}" for row in table.index], "key"
        elif identity == "time":
            table["day"], options["time"] = table.index, "day"
        elif identity == "row number":
            table = table.assign(amount=factor ** (table.index >= HISTORY_SIZE), x=table["x"].round())
            table["amount"] *= 1 + table.index % 3
        return hg.read_graph(table.iloc[rows].reset_index(drop=True), label="y", links="card", **options)

    model = make_estimator("GCN", epochs=2).fit(read_payments(1, slice(HISTORY_SIZE)))
    model.save(tmp_path / "model.hgnn")
    model = hg.load(tmp_path / "model.hgnn")
    # The oldest rows are dropped, and the others reversed, unless row numbers are the only identity.
    rows = slice(None) if identity == "row number" else slice(None, 30, -1)
    model.predict(read_payments(1, rows))
    changed = read_payments(100, rows)
    assert list_alarms(model, changed) == [["amount", "new"]]
    with pytest.warns(UserWarning, match='has drifted from the fitted graph in "amount"'):
        model.predict(changed)


def test_changed_edges_between_fitted_nodes_are_detected(make_estimator):
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": range(200), "x": rng.normal(size=200), "y": rng.choice(["a", "b"], 200)})

    def read_transfers(factor, row_count=None):
        edges = generate_payments(factor)[["amount"]]
        edges[["source", "target"]] = np.random.default_rng(1).integers(200, size=(len(edges), 2))
        return hg.read_graph(nodes, edges[:row_count], label="y", edge_features="amount")

    model = make_estimator("GCN", epochs=2).fit(read_transfers(1, HISTORY_SIZE))
    assert list_alarms(model, read_transfers(1)) == []
    assert ["edges: amount", "new"] in list_alarms(model, read_transfers(100))


def test_three_rows_beyond_the_fitted_range_raise_an_alarm(make_estimator):
    table = generate_payments(1).assign(amount=lambda rows: rows["amount"] + 10)
    model = make_estimator("GCN", epochs=2).fit(hg.read_graph(table[:HISTORY_SIZE], label="y", links="card"))
    table.loc[HISTORY_SIZE:, "amount"] *= 100
    later = hg.read_graph(table[: HISTORY_SIZE + 3], label="y", links="card")
    assert list_alarms(model, later) == [["amount", "new"]]
