"""A few new rows or labels are read as they are inside the whole table."""

import json
import runpy
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import hypergnn as hg
from hypergnn.data.schema import ENTITY_TYPE, DataWarning
from hypergnn.features.columns import NodeEncoder, to_dense
from hypergnn.io.joins import normalize_ids
from hypergnn.io.rows import conform_graph, read_observed_labels, read_rows

FORMATS_DIRECTORY = Path(__file__).parent / "formats"
MAKE = runpy.run_path(str(FORMATS_DIRECTORY / "make.py"))
ROW_COUNT = 60
ROWS = np.arange(ROW_COUNT)
DATES = pd.Timestamp("2024-01-01") + pd.to_timedelta(ROWS * 79, "h")

pytestmark = pytest.mark.filterwarnings("error")


def cycle_values(*values):
    return pd.Series([values[row % len(values)] for row in ROWS])


TIME_COLUMNS = {
    "counter through the range of serial dates": ROWS * 2000,
    "counter as text of zeros and ones": [*map(str, ROWS[1:]), "10101010"],
    "Unix seconds with an early value": [30_000, *(1_700_000_000 + ROWS[1:])],
    "Unix milliseconds": 1_700_000_000_000 + ROWS * 1500,
    "digits": DATES.strftime("%Y%m%d").astype(int),
    "day first": DATES.strftime("%d/%m/%Y %H:%M"),
    "month first": DATES.strftime("%m/%d/%Y"),
    "ISO with a zone": DATES.strftime("%Y-%m-%dT%H:%M:%S+02:00"),
}
FEATURE_COLUMNS = {
    "comma": cycle_values("1.234", "7,5", "12,125", None, "2.500,25"),
    "point": cycle_values("1,234", "7.5", "12.125", "3"),
    "words among numbers": cycle_values("yes", "pending", "n/a", *map(str, range(12))),
    "mass": cycle_values("7 kg", "0", "2.5 kg"),
    "joined": cycle_values("03/04/2021", "25/12/2020", None),
    "wait": cycle_values("00:10:00", "2 days", "0"),
    "mostly blank": cycle_values(None, None, None, 1.5, 4.0),
    "zip": cycle_values("01234", "00777", "10101", None),
    "grade": cycle_values("1", "2.50", "x", "yes", "y", "z", None),
    "flag": cycle_values(True, False, None),
    "tags": cycle_values("a;b", "7", "b", None, "7;a"),
    "vector": cycle_values("[0.5, 1]", "[2, 3]", None),
    "bio": cycle_values(*(f"word{row % 7} and word{row}" for row in range(40)), None),
}
LINK_COLUMNS = {
    "float key": cycle_values(7.0, 8.0, None),
    "fraction key": cycle_values(7.0, 7.5, None),
    "padded key": cycle_values("007", "7", "7.0", " a  b", "unknown"),
}


def read_quietly(function, *args, **kwargs):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        return function(*args, **kwargs)


def list_edges(tables, ids):
    """Each edge as its table's description and its endpoints' ids, with its weight, time and features."""
    edges = set()
    for table in tables:
        ends = [
            normalize_ids(ids[name]).to_numpy()[end]
            for name, end in zip(table.node_types, table.edge_index, strict=True)
        ]
        pairs = [tuple(sorted(pair)) if table.is_merged else pair for pair in zip(*ends, strict=True)]
        values = [array for array in (table.weight, table.time, table.table) if array is not None]
        rows = np.column_stack([np.zeros(table.num_edges), *values]).tolist()
        description = table.name, table.node_types, table.is_directed, table.is_merged
        edges |= {(*description, pair, *row) for pair, row in zip(pairs, rows, strict=True)}
    return edges


def list_graph_edges(graph):
    return list_edges(graph.edge_tables, {name: nodes.ids for name, nodes in graph.node_tables.items()})


def assert_equals_slice(new, graph, encoder, rows):
    nodes = new.nodes[ENTITY_TYPE]
    encoder.check(nodes, "the rows")
    assert normalize_ids(nodes.ids).tolist() == normalize_ids(graph.ids[rows]).tolist()
    expected = to_dense(encoder.transform(graph.entities.take(rows)))
    np.testing.assert_array_equal(to_dense(encoder.transform(nodes)), expected)
    if graph.times is not None:
        np.testing.assert_array_equal(nodes.time, graph.times[rows])
        np.testing.assert_array_equal(new.examples.cutoff_time, graph.times[rows])
    for links in (table for table in graph.edge_tables if table.name in graph.schema.list_keys("link")):
        actual = next(table for table in new.edges if table.name == links.name)
        keys = pd.Series(
            np.array(new.ids[links.name], object)[actual.edge_index[1]], rows[actual.edge_index[0]]
        )
        expected = pd.Series(graph.node_tables[links.name].ids[links.edge_index[1]], links.edge_index[0])
        assert keys.to_dict() == expected[expected.index.isin(rows)].to_dict()


def convert_table(frame, form, path):
    if form == "records":
        return json.loads(frame.to_json(orient="records"))
    if form == "file":
        frame.to_csv(path, index=False)
        return path
    return pa.Table.from_pandas(frame, preserve_index=False) if form == "arrow" else frame


@pytest.mark.parametrize("form", ["frame", "records", "file"])
def test_slice_has_the_features_and_keys_of_the_whole_table(form, tmp_path):
    table = pd.DataFrame({"id": ROWS, "label": ROWS % 2, **FEATURE_COLUMNS, **LINK_COLUMNS})
    whole = convert_table(table, "file" if form == "file" else "frame", tmp_path / "whole.csv")
    if form == "file":  # one file has one decimal mark
        whole = convert_table(table.drop(columns="point"), form, whole)
    graph = read_quietly(hg.read_graph, whole, label="label", links=list(LINK_COLUMNS))
    encoder = NodeEncoder.fit(graph.entities)
    assert {name.partition("[")[0] for name in encoder.columns} >= FEATURE_COLUMNS.keys() - {"point"}
    assert encoder.transform(read_rows(graph.schema, []).nodes[ENTITY_TYPE]).shape == (0, encoder.width)
    rng = np.random.default_rng(0)
    for rows in [*ROWS[:7, None], np.array([40]), *(rng.choice(ROWS, 3, replace=False) for _ in range(2))]:
        source = convert_table(table.iloc[rows], form, tmp_path / "rows.csv")
        assert_equals_slice(read_quietly(read_rows, graph.schema, source), graph, encoder, rows)


@pytest.mark.parametrize("name", TIME_COLUMNS)
def test_row_has_the_times_of_the_whole_table(name):
    times = np.asarray(TIME_COLUMNS[name])
    known = np.where(ROWS < ROW_COUNT - 1, np.roll(times, -1), times)
    table = pd.DataFrame({"id": ROWS, "card": ROWS % 3, "at": times, "known": known, "label": ROWS % 2})
    graph = hg.read_graph(table, label="label", links="card", time="at", label_time="known")
    for row in (0, 1, 20, ROW_COUNT - 1):
        new = read_rows(graph.schema, table.iloc[row], reads_labels=True)
        assert new.examples.cutoff_time.tolist() == [graph.times[row]]
        assert new.examples.label_time.tolist() == [graph.examples.label_time[row]]
        assert new.examples.get_labels([0]).tolist() == [row % 2]


@pytest.mark.parametrize(
    "model_name",
    [
        *("1/auto", "2/auto_dated", "2/auto_text", "2/gcn_directed", "2/gasso_weighted"),
        *("3/gasso_weighted", "3/auto_label_time"),
    ],
)
def test_saved_model_reads_rows_and_edges_as_its_later_graph(model_name):
    encoder = MAKE["load_model"](FORMATS_DIRECTORY / f"{model_name}.hgnn").pipeline_.encoder
    config = MAKE["MODELS"][model_name[2:]]
    graph = conform_graph(read_quietly(config.build_graph, is_later=True), encoder.schema)
    nodes, edges = MAKE["generate_tables"](is_later=True)
    if config.graph_name == "csv":
        nodes = pd.read_csv(FORMATS_DIRECTORY / "nodes.csv", dtype=str, keep_default_na=False)
    else:
        columns = [column.name for column in graph.schema.edge_columns["edges"].values()]
        new = read_rows(encoder.schema, nodes, edges[columns])
        assert list_edges(new.edges, new.ids) == list_graph_edges(graph)
    for rows in (np.array([3]), np.array([50, 7])):
        assert_equals_slice(read_rows(encoder.schema, nodes.iloc[rows]), graph, encoder.entities, rows)


def build_payments(**options):
    table = pd.DataFrame(
        {"id": [f"n{row}" for row in ROWS], "At": ROWS, "Amount": ROWS / 4, "card": ROWS % 5, "label": ROWS % 3}
    )
    edges = pd.DataFrame({"source": table["id"], "target": np.roll(table["id"], 1), "cost": ROWS + 0.5})
    return table, hg.read_graph(table, edges, label="label", **options).schema


def test_endpoints_outside_the_rows_follow_the_new_ids():
    table, schema = build_payments(weight="cost")
    pairs = [
        ("n1", "n9", 1),
        ("n9", " n1", 1),
        ("n2", "n2", 5),
        ("n2", "n1", 2),
        ("n2", "n1", 3),
        ("n1", None, 1),
    ]
    with pytest.warns(DataWarning, match="A row without a target is no edge"):
        new = read_rows(schema, table[1:3], pd.DataFrame(pairs, columns=["source", "target", "cost"]))
    (edges,) = new.edges
    assert new.ids == {ENTITY_TYPE: ["n1", "n2", "n9"]}
    assert edges.is_merged and edges.edge_index.tolist() == [[0, 0], [1, 2]] and edges.weight.tolist() == [5, 1]


def test_directed_edges_lose_self_loops():
    table, schema = build_payments(directed=True)
    (edges,) = read_rows(schema, table[1:2], [["n5", "n1"], ["n1", "n1"]]).edges
    assert edges.is_directed and edges.edge_index.tolist() == [[1], [0]]


@pytest.mark.parametrize("rows", [None, [], pd.DataFrame(), "sliced"])
def test_zero_rows_give_an_empty_result(rows):
    table, schema = build_payments(time="At", links="card")
    new = read_rows(schema, table[:0] if isinstance(rows, str) else rows, [], reads_labels=True)
    assert new.ids == {ENTITY_TYPE: [], "card": []} and [table.num_edges for table in new.edges] == [0]
    assert len(new.examples) == len(new.nodes[ENTITY_TYPE]) == len(new.examples.cutoff_time) == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"Amount": ...}, 'has no column "Amount"'),
        ({"id": ...}, 'has no column "id"'),
        ({"At": ...}, 'has no column "At"'),
        ({"card": ...}, 'has no column "card"'),
        ({"id": None}, "Every node needs an id"),
        ({"At": None}, "A time must be a number"),
        ({"At": "2024-01-05"}, "fitted with numbers as times"),
        ({"Amount": "1.2.3"}, r'"Amount", row 0 is "1.2.3". The model was fitted with numbers'),
        ({"Amount": "5 kg"}, 'Its unit is "kg"'),
        ({"Amount": np.inf}, "Numbers must be finite"),
        ({"card": 1e17}, "has lost digits"),
    ],
)
def test_bad_record_raises(changes, message):
    table, schema = build_payments(time="At", links="card")
    record = {name: value for name, value in (table.iloc[1].to_dict() | changes).items() if value is not ...}
    with pytest.raises(ValueError, match=message):
        read_rows(schema, record)


def test_word_among_numbers_is_blank_and_warns():
    table, schema = build_payments()
    with pytest.warns(DataWarning, match='row 0 is "pending". Among numbers that is a blank'):
        new = read_rows(schema, pa.Table.from_pandas(table[:1].assign(Amount="pending")))
    assert new.nodes[ENTITY_TYPE].table["amount"].isna().all()


@pytest.mark.parametrize(
    ("fitted", "cell"),
    [(["7,5", "1.234"], "2.5"), (["7.5", "1,234"], "2,5"), (["25/12/2020", "01/02/2021"], "12/25/2021")],
)
def test_cell_in_another_notation_raises(fitted, cell):
    schema = hg.read_graph(pd.DataFrame({"card": 1, "x": fitted}), label=None, links="card").schema
    with pytest.raises(ValueError, match=f'"{cell}". The model was fitted with .* in the notation'):
        read_rows(schema, {"card": 1, "x": cell})


def test_result_shares_no_memory_with_the_table():
    table, schema = build_payments(time="At")
    table = table.astype({"At": float})
    original = table.copy()
    nodes = read_rows(schema, table).nodes[ENTITY_TYPE]
    pd.testing.assert_frame_equal(table, original)
    assert not np.shares_memory(nodes.time, table["At"].to_numpy())
    assert not np.shares_memory(nodes.table["amount"].to_numpy(), table["Amount"].to_numpy())


def test_change_of_unix_unit_keeps_the_instant():
    table, _ = build_payments()
    schema = hg.read_graph(table.assign(At=ROWS + 1.7e9), label="label", links="card", time="At").schema
    assert read_rows(schema, table[:1].assign(At=1.8e12)).examples.cutoff_time.tolist() == [1.8e9]


def test_labels_are_read_only_on_request():
    table, schema = build_payments(time="At", label_time=5, unlabelled=[2])
    assert not read_rows(schema, table[:3].assign(label=np.inf, extra=np.inf)).examples.is_labeled.any()
    assert not read_rows(schema, table[:3].drop(columns="label"), reads_labels=True).examples.is_labeled.any()
    examples = read_rows(schema, table[:3], reads_labels=True).examples
    assert examples.y.tolist() == [0, 1, -1] and examples.label_time.tolist() == [5, 6, 7]


def test_fit_without_ids_gives_rows_without_ids():
    table, _ = build_payments()
    schema = hg.read_graph(table.drop(columns="id"), label="label", links="card").schema
    nodes = read_rows(schema, table[4:6]).nodes[ENTITY_TYPE]
    assert not nodes.has_ids and list(nodes.table) == ["at", "amount"]
    with pytest.raises(ValueError, match='without the edge table "edges"'):
        read_rows(schema, table[4:6], [["n4"], ["n5"]])


def test_feature_table_is_joined_by_id():
    table, _ = build_payments()
    features = table[["id", "Amount"]][::-1]
    rows = table.drop(columns="Amount")
    schema = hg.read_graph(rows, label="label", links="card", features=features).schema
    assert read_rows(schema, rows[4:6], features=features[-6:-4]).nodes[""].table["amount"].tolist() == [
        1,
        1.25,
    ]


@pytest.mark.parametrize("is_migrated", [False, True])
def test_node_types(is_migrated):
    graph = MAKE["build_graph"]("typed_dated")
    model_path = FORMATS_DIRECTORY / "2" / "gcn_typed_dated.hgnn"
    schema = MAKE["load_model"](model_path).pipeline_.encoder.schema if is_migrated else graph.schema
    order = {"id": "o", "x1": 1, "x2": 2, "date": "2024-03-01"}
    visit = {"id": "v", "duration": 3, "date": "2024-03-02"}
    placed, made = ("order", "placed_by", "customer"), ("visit", "made_by", "customer")
    edges = {made: {"visit": "v", "customer": "c"}, placed: {"order": "o", "customer": "c3"}}
    new = read_rows(schema, {"visit": visit, "customer": {"id": "c", "age": 0}, "order": [order]}, edges)
    assert new.ids == {ENTITY_TYPE: ["o"], "customer": ["c", "c3"], "page": [], "visit": ["v"]}
    assert [(table.name, table.node_types) for table in new.edges] == [
        (table.name, table.node_types) for table in graph.edge_tables[:2]
    ]
    assert [table.edge_index.tolist() for table in new.edges] == [[[0], [1]], [[0], [0]]]
    assert (
        new.nodes["visit"].time - new.nodes[ENTITY_TYPE].time == 86_400 and new.nodes["customer"].time is None
    )
    assert read_rows(schema, order, {placed: edges[placed]}).ids["customer"] == ["c3"]
    assert [*map(len, read_rows(schema, {"visit": visit}).nodes.values())] == [0, 1]
    with pytest.raises(ValueError, match='without the node type "shop"'):
        read_rows(schema, {"order": order, "shop": {"id": 1}})


def test_model_of_arrays():
    schema = hg.Graph.from_arrays([[0], [1]], [0, 1], np.ones((2, 3))).schema
    features = np.arange(1, 7).reshape(2, 3)
    for rows in ([2, 3], pd.Index([2, 3]), pd.DataFrame({"node": [2, 3]})):
        new = read_rows(schema, rows, np.array([[2, 0, 3], [0, 2, 2]]), features)
        assert new.ids[ENTITY_TYPE] == [2, 3, 0] and new.edges[0].edge_index.tolist() == [[0, 0], [1, 2]]
        np.testing.assert_array_equal(new.nodes[ENTITY_TYPE].matrix, features)
    new = read_rows(
        schema, None, pd.DataFrame({"source": [2, 2], "target": [0, 0], "weight": [4, 4]}), features
    )
    assert not new.nodes[ENTITY_TYPE].has_ids and new.ids[ENTITY_TYPE] == [0, 1, 2, 0]
    assert new.edges[0].edge_index.tolist() == [[2], [3]] and new.edges[0].weight.tolist() == [4]
    with pytest.raises(ValueError, match=r"shape \(2, 3\), but there are 1 nodes"):
        read_rows(schema, [2], features=features)
    regression = replace(schema, arguments={"task": "regression"})
    assert read_observed_labels(regression, {2: 0.5})[1].y.tolist() == [0.5]


LABEL_COLUMNS = {
    "classes": (cycle_values("a", "b", "?", None), {"unlabelled": ["?"]}),
    "integers": (cycle_values(-1, 0, 1, 2, None), {"unlabelled": [2, ""]}),
    "numbers": (cycle_values("1.234", "7,5", "-1", None, "-8"), {"task": "regression"}),
    "lists": (cycle_values("a;b", "b", "[]", None, "c"), {"task": "multilabel"}),
}


@pytest.mark.parametrize("name", LABEL_COLUMNS)
def test_observed_label_equals_that_of_the_whole_table(name):
    column, options = LABEL_COLUMNS[name]
    graph = hg.read_graph(pd.DataFrame({"card": 1, "y": column}), label="y", links="card", **options)
    for row in range(5):
        ids, examples = read_observed_labels(graph.schema, {row: column[row]}, graph.classes)
        assert ids == [row] and examples.is_labeled.tolist() == [graph.examples.is_labeled[row]]
        if examples.is_labeled[0]:
            assert examples.get_labels([0]).tolist() == graph.examples.get_labels([row]).tolist()


def test_observed_labels_of_several_columns():
    table = pd.DataFrame({"card": 1, "A": ROWS % 2, "b": ROWS % 3 == 0})
    schema = hg.read_graph(table, label=["b", "A"], links="card").schema
    for labels in (pd.DataFrame({"A": ["yes"], "b": [None]}, ["n"]), {"n": {"A": 1, "b": None}}):
        ids, examples = read_observed_labels(schema, labels)
        assert ids == ["n"] and examples.classes.tolist() == ["b", "A"]
        np.testing.assert_array_equal(examples.y, [[np.nan, 1]])


def test_repeated_and_absent_observed_labels():
    _, schema = build_payments()
    ids, examples = read_observed_labels(schema, pd.Series([None, 2, 1, 1], [7, 8, 7, 7]))
    assert (
        ids == [7, 8]
        and examples.get_labels([0, 1]).tolist() == [1, 2]
        and examples.node_index.tolist() == [0, 1]
    )
    assert read_observed_labels(schema, {})[0] == []
    with pytest.raises(ValueError, match='two different labels for the id "7"'):
        read_observed_labels(schema, {7: 0, "7": 1})
