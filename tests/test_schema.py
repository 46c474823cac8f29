"""The reader records how it read each table, and a later table is read by that schema."""

import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from hypergnn.data.schema import ENTITY_TYPE, Column, ColumnFormat, Schema
from hypergnn.io.reader import read_graph, read_with_schema
from hypergnn.io.rows import conform_graph

pytestmark = pytest.mark.filterwarnings("ignore::hypergnn.data.schema.DataWarning")

NODES = pd.DataFrame({"Id": [*"abc"], "y": ["p", "q", None]})
EDGES = pd.DataFrame({"payer": [*"abb"], "payee": [*"bcc"]})
DATES = ["2024-01-01", "2024-02-01", "2024-03-01"]
COMMAS = ["1.234,5", "7", "8"]
AMBIGUOUS = ["4.922", "1.000", "7"]
BUYS = ("user", "buys", "item")


def read_column(cells, **arguments):
    return read_graph(NODES.assign(x=cells), EDGES, **{"label": "y"} | arguments)


def make_schema(column_format):
    return Schema(node_columns={ENTITY_TYPE: {"x": Column("x", format=column_format)}})


def read_shop(item_columns=None, edge_columns=None, **arguments):
    nodes = {"user": NODES.assign(day=DATES), "item": pd.DataFrame({"id": [3, 2, 1], **(item_columns or {})})}
    edges = {BUYS: pd.DataFrame({"user": [*"abc"], "item": [1, 2, 3], **(edge_columns or {})})}
    return read_graph(nodes, edges, **{"label": "y"} | arguments)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["yes", "no", None], ColumnFormat("booleans")),
        ([1, 2, 3], ColumnFormat("numbers", None, "")),
        (["1", "2", "3"], ColumnFormat("numbers", None, "")),
        (["1.5", "2", "3"], ColumnFormat("numbers", ".", "")),
        (["1,5 kg", "2 kg", "0"], ColumnFormat("numbers", ",", "kg")),
        (["$1", "$2", "$3"], ColumnFormat("numbers", None, "$")),
        (DATES, ColumnFormat("dates")),
        (["13/01/2024", "01/02/2024", None], ColumnFormat("dates", "dmy")),
        (["01/13/2024", "01/02/2024", None], ColumnFormat("dates", "mdy")),
        (["3 17", "4", "5 6"], ColumnFormat("lists", "set")),
        (["[0.5, 1]", "[2, 3]", None], ColumnFormat("lists", "vector")),
        (["oak", "fir", "oak"], ColumnFormat("text")),
    ],
)
def test_schema_records_format(cells, expected):
    graph = read_column(cells)
    assert graph.schema.node_columns[ENTITY_TYPE]["x"] == Column("x", "feature", expected)
    assert conform_graph(graph, graph.schema) is graph


def test_schema_records_arguments_and_roles():
    edges = EDGES.assign(W=[1, 2, 3], memo="m", other=0)
    graph = read_graph(NODES, edges, label="y", weight="w", ignore="memo", features=np.eye(3))
    assert graph.schema.arguments == dict(
        label="y",
        weight="w",
        ignore=["memo"],
        features=True,
        id="Id",
        source="payer",
        target="payee",
        task="classification",
    )
    assert {column.name: column.role for column in graph.schema.edge_columns["edges"].values()} == {
        "payer": "edge source",
        "payee": "edge target",
        "W": "edge weight",
        "memo": "ignored",
        "other": "edge column, not used",
    }
    assert any("columns not used: other." in note for note in graph.notes)


def test_typed_arguments_survive_json_and_replay():
    graph = read_shop(None, {"at": DATES}, time="day", edge_time={BUYS: "at"}, label_time=pd.Timedelta(days=2))
    schema = Schema.from_state(json.loads(json.dumps(graph.schema.state())))
    assert schema == graph.schema and schema.arguments["id"] == {"user": "Id", "item": "id"}
    assert read_shop(None, {"at": DATES}, **schema.arguments).schema == schema


def test_generated_columns_are_not_arguments():
    without_ids = NODES.drop(columns="Id").assign(card=[1, 1, 2])
    for graph in (
        read_graph(without_ids, label="y", links="card"),
        read_graph(without_ids, sp.eye(3), label="y"),
    ):
        assert not graph.entities.has_ids and not graph.schema.arguments.keys() & {"id", "source"}
    network = read_graph(nx.path_graph(3), label=None)
    assert network.entities.has_ids and not network.schema.arguments
    assert read_graph(NODES.assign(card=1), label="y", links="card").entities.has_ids


@pytest.mark.parametrize(
    ("fitted", "later", "expected"),
    [
        (COMMAS, AMBIGUOUS, [4922, 1000, 7]),
        (COMMAS, ["4.922", "1.5", "7"], [4.922, 1.5, 7]),
        (["1 kg", "2 kg", "3 kg"], ["4", "5", "6"], [4, 5, 6]),
        (["1 kg", "2 kg", "3 kg"], ["4 kg", "5", "6 KG"], [4, 5, 6]),
        (["2A", "1.10", "01"], ["01", "1.10", "7"], ["01", "1.10", "7"]),
        (["oak", "fir", "ash"], ["5 kg", "6 kg", "7 kg"], ["5 kg", "6 kg", "7 kg"]),
        (["oak", "fir", "ash"], ["[0.5, 1]", "[2, 3]", "[4, 5]"], ["[0.5, 1]", "[2, 3]", "[4, 5]"]),
        (["02139", "94103", "94103"], ["94103", "10001", "94103"], ["94103", "10001", "94103"]),
        (["1", "20", "30"], ["01", "20", "30"], [1, 20, 30]),
        (["2A", "1", "2"], [1, 2, 3], ["1", "2", "3"]),
        (["1", "2", "3"], ["10000000", "10000001", "11000000"], [1e7, 1e7 + 1, 1.1e7]),
        (["[a, b]", "[a]", "[b]"], ["a;b", "c;d", "e"], [("a", "b"), ("c", "d"), ("e",)]),
        (["3 17", "4", "5 6"], ["3 3", "4 5", "6 7"], [("3", "3"), ("4", "5"), ("6", "7")]),
    ],
)
def test_later_column_follows_saved_format(fitted, later, expected):
    schema = read_column(fitted).schema
    for graph in (
        conform_graph(read_column(later), schema),
        read_with_schema(schema, NODES.assign(x=later), EDGES, label="y"),
    ):
        assert graph.table.to_dict("list") == {"x": expected}
        assert conform_graph(graph, schema) is graph


def test_numbers_of_unknown_format_join_digit_groups():
    graph = conform_graph(read_column(["13 32 37", "26 8", "7"]), make_schema(ColumnFormat("numbers")))
    assert graph.table["x"].tolist() == [133237, 268, 7]


def test_numbers_of_unknown_format_keep_a_time_of_day_only_after_the_year():
    cells = ["01/13/2024 2:30 PM", "Sat Jan 13 14:30:00 UTC 2024", "2024-01-13 14:30"]
    graph = conform_graph(read_column(cells), make_schema(ColumnFormat("numbers")))
    assert graph.table["x"].dt.hour.tolist() == [0, 0, 14]


def test_later_integer_lists_stay_vectors():
    graph = conform_graph(read_column(["1 2", "3 4", "5 6"]), read_column(["0.5 1", "2 3", "4 5"]).schema)
    assert graph.table.to_dict("list") == {"x[0]": [1, 3, 5], "x[1]": [2, 4, 6]}


@pytest.mark.parametrize(
    ("fitted", "later", "expected"),
    [
        ("1,234.5", "4,922", 4922),
        ("1.234,5", "4,922", 4.922),
        ("13/01/2024", "03/04/2024", pd.Timestamp("2024-04-03", tz="UTC")),
        ("01/13/2024", "03/04/2024", pd.Timestamp("2024-03-04", tz="UTC")),
    ],
)
def test_saved_notation_resolves_ambiguous_file(fitted, later, expected):
    with pytest.raises(ValueError, match="could"):
        read_column(later)
    schema = read_column(fitted).schema
    for graph in (
        read_with_schema(schema, NODES.assign(x=later), EDGES, label=None),
        conform_graph(read_column(later, label=None, ignore="y"), schema),
    ):
        assert graph.table.to_dict("list") == {"x": [expected] * 3}


@pytest.mark.parametrize("fitted", ["2024-01-13", "99-01-13"])
def test_year_first_format_does_not_resolve_day_and_month(fitted):
    with pytest.raises(ValueError, match="day or the month"):
        read_with_schema(read_column(fitted).schema, NODES.assign(x="03/04/2024"), EDGES, label=None)


@pytest.mark.parametrize(
    ("fitted", "later", "message"),
    [
        ("5 kg", "11 lb", r'"x".*"lb".*"kg"\. Convert'),
        ("5 kg", ["5 kg", "11 lb", "6 kg"], r'"x".*"lb".*"kg"\. Convert'),
        (0.05, "5%", r'"x".*"%".*bare numbers'),
        (DATES, 45_000, "fitted with dates"),
        (45_000, DATES, "fitted with numbers"),
    ],
)
def test_changed_unit_is_refused(fitted, later, message):
    schema = read_column(fitted).schema
    with pytest.raises(ValueError, match=message):
        conform_graph(read_column(later), schema)
    with pytest.raises(ValueError, match=message):
        read_with_schema(schema, NODES.assign(x=later), EDGES, label="y")


@pytest.mark.parametrize("column_format", [None, ColumnFormat(None), ColumnFormat("numbers")])
@pytest.mark.parametrize("cells", [AMBIGUOUS, "5 lb", DATES])
def test_unknown_format_changes_nothing(column_format, cells):
    graph = read_column(cells)
    assert conform_graph(graph, make_schema(column_format)) is graph


@pytest.mark.parametrize(("kind", "expected"), [("text", "blank"), ("verbatim", "NA")])
@pytest.mark.parametrize("cell", ["oak", "5 kg"])
def test_bare_na_is_a_word_only_in_verbatim_columns(tmp_path, kind, expected, cell):
    (tmp_path / "nodes.txt").write_text(f'"id" "x"\n"a" "{cell}"\n"b" NA\n"c" "{cell}"\n')
    graph = conform_graph(
        read_graph(tmp_path / "nodes.txt", EDGES, label=None), make_schema(ColumnFormat(kind))
    )
    assert graph.table["x"].fillna("blank").tolist() == [cell, expected, cell]


@pytest.mark.parametrize(("directed", "expected"), [(False, [4922, 1007]), (True, [4922, 1000, 7])])
def test_weights_are_conformed(directed, expected):
    def read(cells):
        return read_graph(NODES, EDGES.assign(w=cells), label="y", weight="w", directed=directed)

    schema = read(COMMAS).schema
    graph = conform_graph(read(AMBIGUOUS), schema)
    assert graph.edge_tables[0].weight.tolist() == expected and conform_graph(graph, schema) is graph
    proven = read(["4.922", "1.5", "1,000"])
    assert conform_graph(proven, schema) is proven
    with pytest.raises(ValueError, match=r'"w".*"\$"'):
        conform_graph(read("$5"), schema)


def test_every_table_of_a_typed_graph_is_conformed():
    def read(cells):
        edge_columns = {"paid": cells, "how": ["web", "app", "web"]}
        return read_shop({"price": cells}, edge_columns, edge_features="paid", edge_type="how")

    graph = conform_graph(read(AMBIGUOUS), read(COMMAS).schema)
    assert graph.node_tables["item"].table["price"].tolist() == [7, 1000, 4922]
    assert [table.table["paid"].tolist() for table in graph.edge_tables] == [[1000], [4922, 7]]


def test_attached_features_are_conformed():
    def read(cells):
        return read_graph(NODES, EDGES, label="y", features=pd.DataFrame({"id": [*"cba"], "x": cells}))

    assert conform_graph(read(AMBIGUOUS), read(COMMAS).schema).table["x"].tolist() == [7, 1000, 4922]


def test_regression_label_is_conformed():
    schema = read_column(COMMAS, label="x", task="regression").schema
    later = read_column(["4.922", None, "7"], label="x", task="regression")
    np.testing.assert_array_equal(conform_graph(later, schema).examples.y, [4922, np.nan, 7])
    assert read_with_schema(schema, NODES.assign(x=AMBIGUOUS), EDGES, label="x").examples.y[0] == 4922


def test_ignored_and_label_columns_are_dropped():
    schema = read_column([1, 2, 3], ignore="x").schema
    later = read_column([1, 2, 3], label=None)
    assert list(later.table) == ["y", "x"] and conform_graph(later, schema).table is None
    assert read_with_schema(schema, NODES, EDGES, label=None).table is None


def test_swapped_endpoints_are_reversed():
    fitted = read_graph(NODES, EDGES, label="y", directed=True, source="payee", target="payer")
    later = read_graph(NODES, EDGES, label="y", directed=True)
    for graph in (
        conform_graph(later, fitted.schema),
        read_with_schema(fitted.schema, NODES, EDGES, label="y"),
    ):
        assert graph.edge_tables[0].edge_index.tolist() == [[1, 2, 2], [0, 1, 1]]
        assert graph.schema == fitted.schema
    assert later.edge_tables[0].edge_index.tolist() == [[0, 1, 1], [1, 2, 2]]


def test_saved_arguments_may_name_absent_columns():
    schema = read_graph(NODES.assign(part="train"), EDGES, label="y", split="part").schema
    graph = read_with_schema(
        schema, NODES.rename(columns={"Id": "key"}), EDGES.set_axis([*"uv"], axis=1), label="y"
    )
    assert graph.ids.name == "key" and graph.num_edges == 2 and graph.split is None


def test_fitted_feature_does_not_become_the_id():
    table = pd.DataFrame({"name": ["al", "al", "bo"], "card": 1})
    graph = read_with_schema(read_graph(table, label=None, links="card").schema, table[1:], label=None)
    assert list(graph.table) == ["name"] and not graph.entities.has_ids


@pytest.mark.parametrize("dates", [DATES, pd.to_datetime(DATES), ["03/04/2024", "TBD", "05/06/2024"]])
def test_undeclared_date_column_is_refused(dates):
    with pytest.raises(ValueError, match=r'"Listed".* time=\{"item": "Listed"'):
        read_shop({"Listed": dates}, time="day")
    with pytest.raises(ValueError, match=r'"at".* edge_time='):
        read_shop(None, {"at": dates}, time="day")
    with pytest.raises(ValueError, match=r'"at".* edge_time="at"'):
        read_graph(NODES.assign(day=DATES), EDGES.assign(at=dates), label="y", time="day")


@pytest.mark.parametrize(
    "arguments",
    [
        {"time": {"user": "day", "item": None}, "edge_time": {BUYS: None}},
        {"time": "day", "ignore": ["listed", "at"]},
        {"time": "day", "ignore": "listed", "edge_features": "at"},
    ],
)
def test_declared_date_column_leaves_table_undated(arguments):
    graph = read_shop({"listed": DATES}, {"at": DATES}, **arguments)
    assert graph.node_tables["item"].time is None and graph.edge_tables[0].time is None
    assert graph.examples.cutoff_time.tolist() == [pd.Timestamp(date).timestamp() for date in DATES]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edge_time": "at"}, " in time="),
        ({"time": {"item": "listed"}}, " in time="),
        ({"time": {"user": None, "item": "listed"}}, " in time="),
        ({"label_time": "30D"}, " in time="),
        ({"time": {"shop": "day"}}, 'names the type "shop"'),
        ({"time": {"user": "listed"}}, 'no column "listed"'),
    ],
)
def test_inconsistent_time_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        read_shop({"listed": DATES}, {"at": DATES}, **arguments)


def test_ignored_edge_column_is_not_an_endpoint_candidate():
    edges = pd.DataFrame({"memo": "m", "u": [*"ab"], "v": [*"bc"]})
    assert read_graph(NODES, edges, label="y", ignore="memo").edges.tolist() == [[0, 1], [1, 2]]


def read_label_time(label_time, known=None, day=(1, 2, 3), label="y"):
    nodes = NODES.assign(day=day) if known is None else NODES.assign(day=day, known=known)
    return read_graph(nodes, EDGES, label=label, time="day", label_time=label_time)


def test_label_time_from_column_or_delay():
    graph = read_label_time("known", [5, 2, None])
    assert graph.examples.label_time.tolist() == [5, 2, 3] and graph.table is None
    assert (
        read_label_time(2).examples.label_time.tolist()
        == read_label_time("2").examples.label_time.tolist()
        == [3, 4, 5]
    )
    assert read_label_time("known", label=None).examples.label_time is None
    assert list(read_label_time("known", [5, 2, None], label=None).table) == ["y"]
    dated = read_label_time("known", ["2024-01-02", "2024-02-01", "TBD"], DATES).examples
    assert (dated.label_time - dated.cutoff_time).tolist() == [86_400, 0, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("known", [5, None, None]), "row 1 is blank"),
        (("known", [5, 1, None]), "row 1 .* earlier"),
        (("known", DATES), "label_time=, one holds dates"),
        (("known",), "neither a column"),
        (("30D",), "a number"),
        ((-1,), "at least 0"),
        ((30, None, DATES), '"30D"'),
        (("-30D", None, DATES), "at least 0"),
    ],
)
def test_invalid_label_time_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        read_label_time(*arguments)
