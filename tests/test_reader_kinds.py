"""Each type of irregular input gives the expected value, or a message that states the remedy."""

import json
import sys
import warnings
from pathlib import Path

import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
import sklearn
import torch
from torch_geometric.data import Data
from typer.testing import CliRunner

import hypergnn as hg
from hypergnn.cli import app
from hypergnn.data.graph import NodeTable
from hypergnn.features.columns import Category, NodeEncoder, Text
from hypergnn.features.encoder import Encoder
from hypergnn.io.reader import read_with_schema
from hypergnn.views.page import list_omissions

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

NODE_COUNT, RNG = 30, np.random.default_rng(0)
NODES = pd.DataFrame({"id": range(1, NODE_COUNT + 1), "y": np.resize(["ash", "elm", "yew"], NODE_COUNT)})
NODES["x"] = RNG.normal(size=NODE_COUNT).round(2)
EDGES = pd.DataFrame({"source": range(1, NODE_COUNT), "target": range(2, NODE_COUNT + 1)})
AMOUNTS = np.arange(NODE_COUNT) * 101.25 + 0.5
DAYS = pd.date_range("2015-01-13", periods=NODE_COUNT, freq="41D", tz="UTC")


@pytest.fixture
def read_csv_graph(tmp_path):
    def read_csv_graph(nodes=NODES, edges=EDGES, **options):
        for name, table in (("nodes.csv", nodes), ("edges.csv", edges)):
            text = table if isinstance(table, str) else table.to_csv(index=False)
            (tmp_path / name).write_text(text, encoding="utf-8")
        return hg.read_graph(tmp_path / "nodes.csv", tmp_path / "edges.csv", **{"label": "y"} | options)

    return read_csv_graph


def assert_reference_graph(graph):
    assert [int(node) for node in graph.ids] == NODES["id"].tolist()
    assert graph.edges.tolist() == (EDGES.to_numpy().T - 1).tolist()
    assert graph.classes[graph.labels].tolist() == NODES["y"].tolist()
    assert graph.table.to_numpy().tolist() == NODES[["x"]].to_numpy().tolist()


def replace_at(values, cell, indices=(3,)):
    return [cell if index in indices else value for index, value in enumerate(values)]


def drop_direction_notes(format_rows):
    """These graphs list each edge once, which adds a directed=True note to the summary."""
    return [line for line in format_rows if "directed=True" not in line]


def read_with_warning(reader, *arguments, **options):
    """Returns the graph and the reader's only warning, and asserts that the summary repeats that warning."""
    with pytest.warns(UserWarning) as caught:
        graph = reader(*arguments, **options)
    (message,) = (str(warning.message) for warning in caught)
    assert drop_direction_notes(list_omissions(graph, Encoder.fit(graph))) == [message] and message in repr(
        graph.describe()
    )
    return graph, message


@pytest.mark.parametrize(
    "format_cell",
    [
        *(
            template.format
            for template in ("{} kg", "{}km/h", "{} °C", "{} m²", "{}元", "${:,}", "USD {}", "R$ {}")
        ),
        lambda value: f"{value:,} €".translate(str.maketrans(".,", ",.")),
        lambda value: f"{value:,}".translate(str.maketrans(".,", ", ")),
        lambda value: str(value).translate(str.maketrans("0123456789.", "٠١٢٣٤٥٦٧٨٩٫")),
    ],
)
def test_numbers_with_units_and_in_other_scripts(read_csv_graph, format_cell):
    assert read_csv_graph(NODES.assign(x=[*map(format_cell, AMOUNTS)])).table["x"].tolist() == AMOUNTS.tolist()


def test_mixed_units_are_named(read_csv_graph):
    with pytest.raises(ValueError, match=r'"x", row 5 .* mixed units \(£, €\)'):
        read_csv_graph(NODES.assign(x=replace_at([f"€{value}" for value in AMOUNTS], "£3")))
    with pytest.warns(UserWarning, match=r"mixed units \(kg, lb\)"):
        read_csv_graph(NODES.assign(x=[f"{value} {'kg' if value % 1 else 'lb'}" for value in AMOUNTS]))


@pytest.mark.parametrize(
    "codes", [["L100", "L200"], ["2A", "2B", "7"], ["1st", "2nd"], ["1", "2", "3+"], ["1.2.10", "1.3.11"]]
)
def test_codes_stay_text(read_csv_graph, codes):
    assert (
        read_csv_graph(NODES.assign(x=np.resize(codes, NODE_COUNT))).table["x"].tolist()
        == np.resize(codes, NODE_COUNT).tolist()
    )


@pytest.mark.parametrize(
    "placeholder", ["unknown", "TBD", "#DIV/0!", "--", "okänt", "нет данных", "0000-00-00"]
)
@pytest.mark.parametrize("values", [AMOUNTS, DAYS], ids=["numbers", "dates"])
def test_placeholder_makes_only_its_cell_missing(read_csv_graph, values, placeholder):
    graph, message = read_with_warning(
        read_csv_graph, NODES.assign(x=replace_at(values.astype(str), placeholder, range(9)))
    )
    assert graph.table["x"][9:].tolist() == values[9:].tolist() and graph.table["x"].count() == NODE_COUNT - 9
    assert f'"x", row 2 is "{placeholder}"' in message and "9 in all" in message


@pytest.mark.parametrize(
    "template",
    [
        *[
            "%m/%d/%y",
            "%d/%m/%Y",
            "%d.%m.%y",
            "%d-%b-%y",
            "%d%b%Y",
            "%Y/%m/%d",
            "%Y.%m.%d",
            "%Y年%m月%d日",
            "%Y-%m-%dT00:00:00Z",
        ],
        *("%B %d, %Y", "%A, %d %B %Y", "%m/%d/%Y 12:00 AM", "%a %b %d 00:00:00 UTC %Y", "%d %b %y", "%b-%d-%y"),
    ],
)
def test_date_formats(read_csv_graph, template):
    assert (
        read_csv_graph(NODES.assign(x=[day.strftime(template) for day in DAYS])).table["x"].tolist()
        == DAYS.tolist()
    )


def test_localized_month_names_and_ambiguous_day_order(read_csv_graph):
    cells = ["3. März 2020", "3 de agosto de 2020", "3 juillet 2020", "3 juin 2020", "3 декабря 2020 г."]
    assert read_csv_graph(NODES.assign(x=np.resize(cells, NODE_COUNT))).table["x"].dt.month[:5].tolist() == [
        3,
        8,
        7,
        6,
        12,
    ]
    with pytest.raises(ValueError, match="day or the month could come first"):
        read_csv_graph(NODES.assign(x=np.resize(["1/2/16", "3/4/16"], NODE_COUNT)))


@pytest.mark.parametrize("letters", ["山川田森林海空雨風花", "あいうえおカキクケコ", "กขคงจฉชซญด"])
def test_text_without_spaces_is_free_text(read_csv_graph, letters):
    graph = read_csv_graph(NODES.assign(x=["".join(RNG.choice([*letters], 12)) for _ in range(NODE_COUNT)]))
    encoded = Encoder.fit(graph).transform(graph)
    assert "free text" in repr(graph.describe()) and ((encoded > 0).sum(axis=0) > 5).sum() >= 10


@pytest.mark.parametrize("values", [["same"] * NODE_COUNT, [f"code{n}" for n in range(NODE_COUNT)]])
def test_dropped_column_warns(read_csv_graph, values):
    assert '"Extra_1" is left out' in read_with_warning(read_csv_graph, NODES.assign(Extra_1=values))[1]


NOTATIONS = [
    (" ", "{}"),
    (", ", "{}"),
    (";", "{}"),
    ("|", "{}"),
    (", ", "[{}]"),
    (" ", "[ {}]"),
    (",", "{{{}}}"),
]
NOTATIONS += [(", ", "({})"), (", ", "c({})"), (", ", "array([{}], dtype=float32)")]


@pytest.mark.parametrize(("separator", "template"), NOTATIONS)
def test_lists_and_vectors_in_cell(read_csv_graph, separator, template):
    ids = [RNG.choice(60, 3, replace=False) for _ in range(NODE_COUNT)]
    vectors, bits = RNG.normal(size=(NODE_COUNT, 3)).round(3), RNG.integers(2, size=(NODE_COUNT, 8))
    columns = {"ids": ids, "v": vectors, "b": bits}
    cells = {
        name: [template.format(separator.join(map(str, row))) for row in rows] for name, rows in columns.items()
    }
    table = read_csv_graph(NODES.assign(**cells)).table
    assert table["ids"].tolist() == [tuple(map(str, row)) for row in ids]
    assert table.iloc[:, 2:].to_numpy().tolist() == np.hstack([vectors, bits]).tolist()


def test_digit_lists_are_not_parsed_as_numbers(read_csv_graph):
    ids = [tuple(map(str, 100 + RNG.choice(900, 3, replace=False))) for _ in range(NODE_COUNT)]
    assert read_csv_graph(NODES.assign(x=[*map(" ".join, ids)])).table["x"].tolist() == ids
    table = read_csv_graph(NODES.assign(x=[f"{n:08b}" for n in range(NODE_COUNT)])).table
    assert (table.to_numpy() @ 2 ** np.arange(8)[::-1]).tolist() == list(range(NODE_COUNT))


def test_unrecognized_format_warns(read_csv_graph):
    assert (
        "mostly digits"
        in read_with_warning(read_csv_graph, NODES.assign(x=[f"1:{n:02}:30:00" for n in range(NODE_COUNT)]))[1]
    )
    assert "multilabel" in read_with_warning(read_csv_graph, NODES.assign(y=["ash elm", "elm ash"] * 15))[1]
    with pytest.warns(UserWarning, match="each node's neighbours"):
        read_csv_graph(edges="1 2 3\n2 3\n3 4 5\n")


@pytest.mark.parametrize("format_cell", [";".join, ", ".join, json.dumps, str])
def test_lists_of_words(read_csv_graph, format_cell):
    lists = [
        RNG.choice(["red", "deep blue", "tan", "grey"], 1 + n % 3, False).tolist() for n in range(NODE_COUNT)
    ]
    assert read_csv_graph(NODES.assign(x=[*map(format_cell, lists)])).table["x"].tolist() == [
        *map(tuple, lists)
    ]


@pytest.mark.parametrize(
    ("values", "outlier"), [(AMOUNTS, 1e300), (AMOUNTS, -1e38), (AMOUNTS / 99, -999), (DAYS.date, "9999-12-31")]
)
@pytest.mark.parametrize("count", [1, 12])
def test_outlier_does_not_change_scale_of_other_values(read_csv_graph, values, outlier, count):
    graph, message = read_with_warning(
        read_csv_graph, NODES.assign(x=replace_at(values, outlier, range(count)))
    )
    assert Encoder.fit(graph).transform(graph)[count:, 0].std() == pytest.approx(1) and '"x", row 2' in message


@pytest.mark.parametrize("placeholder", ["-1", "-999", "99", "unknown", "#N/A", "not known", "None", "-", "?"])
def test_placeholder_class_is_refused_until_declared(read_csv_graph, placeholder):
    classes = ["0", "1"] if placeholder[-1].isdigit() else ["ash", "elm"]
    nodes = NODES.assign(y=np.resize([*classes, placeholder], NODE_COUNT))
    with pytest.raises(ValueError, match=r'row 4 .*10 in all.*unlabelled=\[.*unlabelled=\[""\]'):
        read_csv_graph(nodes)
    assert [*map(str, read_csv_graph(nodes, unlabelled=placeholder).classes)] == classes
    assert placeholder in map(str, read_csv_graph(nodes, unlabelled=[""]).classes)


@pytest.mark.parametrize("labels", [["1", "2", "None", ""], ["1", "2", "-", ""], ["0", "1", "-1", ""]])
def test_likely_class_that_resembles_a_placeholder_stays_with_a_warning(read_csv_graph, labels):
    graph, message = read_with_warning(read_csv_graph, NODES.assign(y=np.resize(labels, NODE_COUNT)))
    assert len(graph.classes) == 3 and "unlabelled=" in message


@pytest.mark.parametrize("labels", [[-1, 1], [-2, -1, 0, 1, 2], ["+", "-"], ["spam", "not spam"], [97, 98, 99]])
def test_real_classes_are_not_placeholders(read_csv_graph, labels):
    assert set(read_csv_graph(NODES.assign(y=np.resize(labels, NODE_COUNT))).classes) == set(labels)


@pytest.mark.parametrize(
    ("values", "placeholder", "count"),
    [(AMOUNTS, -1, 6), (AMOUNTS / 99 - 9, -999, 1), (AMOUNTS / 99, 9999, 2), (AMOUNTS / 99 - 9, -99.9, 3)],
)
def test_placeholder_quantity_is_refused_until_declared(read_csv_graph, values, placeholder, count):
    nodes = NODES.assign(y=replace_at(values, placeholder, range(count)))
    with pytest.raises(ValueError, match="unlabelled="):
        read_csv_graph(nodes)
    assert read_csv_graph(nodes, unlabelled=placeholder).examples.is_labeled.sum() == NODE_COUNT - count
    assert read_csv_graph(nodes, unlabelled="").examples.y[0] == placeholder


@pytest.mark.parametrize(("values", "value"), [(AMOUNTS / 99 - 9, -1), (AMOUNTS, 999), (-AMOUNTS, -999)])
def test_real_quantities_are_not_placeholders(read_csv_graph, values, value):
    assert read_csv_graph(NODES.assign(y=replace_at(values, value, range(6)))).examples.y[0] == value


def test_placeholder_among_label_lists_is_refused(read_csv_graph):
    with pytest.raises(ValueError, match="unlabelled="):
        read_csv_graph(NODES.assign(y=["a;b", "b", "unknown"] * 10), task="multilabel")


def test_integer_quantity_is_not_read_as_classes():
    def infer_task(labels):
        return hg.read_graph(pd.DataFrame({"y": labels, "card": 1}), label="y", links="card").examples.task

    rng = np.random.default_rng(0)
    bell = rng.normal(10, 3.5, 600).round().clip(1, 20).astype(int)
    claims = rng.geometric(0.2, 600).clip(max=19) * (rng.random(600) < 0.5)
    assert {infer_task(labels) for labels in (bell, bell * 5, claims, bell / 2)} == {"regression"}
    topics = rng.choice(20, 2000, p=rng.dirichlet(np.ones(20)))
    assert infer_task(topics) == infer_task(pd.Categorical(bell)) == "classification"
    with pytest.raises(ValueError, match='task="regression" or task="classification"'):
        infer_task(np.arange(610) % 20)


def test_na_marker_is_missing_label(read_csv_graph):
    nodes = NODES.assign(y=np.resize(["1", "2", "NA"], NODE_COUNT))
    assert read_with_warning(read_csv_graph, nodes)[0].classes.tolist() == [1, 2]
    assert (
        hg.read_graph(
            NODES.assign(y=np.resize([0, 1, -1.0], NODE_COUNT)), EDGES, label="y", unlabelled=[-1]
        ).classes.size
        == 2
    )


def test_unlabelled_flag(read_csv_graph, tmp_path, monkeypatch):
    read_csv_graph()
    graphs = []
    monkeypatch.setattr("hypergnn.cli._fit_and_write", lambda model, fit, graph, *_, **__: graphs.append(graph))
    paths = [str(tmp_path / name) for name in ("nodes.csv", "edges.csv")]
    CliRunner().invoke(app, ["fit", *paths, "--label", "2", "--out", "unused", "--unlabelled", "elm"])
    assert graphs[0].classes.tolist() == ["ash", "yew"]


@pytest.mark.parametrize("format_cell", [";".join, "|".join, ", ".join, str])
def test_multiple_labels_in_cell(read_csv_graph, format_cell):
    table = NODES.assign(y=[format_cell(cell) for cell in [["a"], ["a", "b"], ["b", "a"]] * 10])
    assert 'task="multilabel"' in read_with_warning(read_csv_graph, table)[1]
    assert read_csv_graph(table, task="multilabel").examples.y[:3].tolist() == [[1, 0], [1, 1], [1, 1]]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("closing", ["ok", '"ok"', 'five"'])
def test_unmatched_quote_error_names_line(read_csv_graph, separator, closing):
    notes = replace_at(replace_at(["ok"] * len(EDGES), '"call'), closing, [6])
    rows = [["source", "target", "note"], *EDGES.assign(note=notes).to_numpy()]
    with pytest.raises(ValueError, match=r"quote .* line 5 "):
        read_csv_graph(edges="\n".join(separator.join(map(str, row)) for row in rows))


def test_duplicate_edges_are_summed_and_reverse_edges_merged(read_csv_graph):
    graph = read_csv_graph(edges="a,b,w\n1,2,10\n1,2,20\n2,3,5\n3,2,5\n", weight="w")
    assert graph.weights.tolist() == [30, 5] and any("summed" in note for note in graph.notes)
    assert any("weight=" in note for note in read_csv_graph(edges="a,b\n1,2\n1,2\n").notes)
    assert "larger weight" in read_with_warning(read_csv_graph, edges="a,b,w\n1,2,10\n2,1,20\n", weight="w")[1]


@pytest.mark.parametrize(
    "endpoint_columns", [["user_id", "item_id"], ["userId", "movieId"], [":START_ID(A1b)", ":END_ID(Cd)"]]
)
def test_bipartite_endpoint_columns_warn(read_csv_graph, endpoint_columns):
    assert (
        "two kinds of node"
        in read_with_warning(read_csv_graph, edges=EDGES.set_axis(endpoint_columns, axis=1))[1]
    )
    assert_reference_graph(
        read_csv_graph(
            edges=EDGES.set_axis(endpoint_columns, axis=1),
            source=endpoint_columns[0],
            target=endpoint_columns[1],
        )
    )


def format_rows(table, template):
    return "".join(template.format(*row) + "\n" for row in table.itertuples())


@pytest.mark.parametrize(
    "edges",
    [
        "% sym unweighted\n% 29 30 30\n" + format_rows(EDGES, "{1} {2} "),
        "% asym positive\n" + format_rows(EDGES, "{1}  {2} 1 16000{0}") + "% the end\n",
        "# Undirected graph\n# FromNodeId\tToNodeId\n" + format_rows(EDGES, "{1}\t{2}"),
        "%%MatrixMarket matrix coordinate pattern symmetric\n30 30 29\n" + format_rows(EDGES, "{1} {2}"),
        '"from" "to"\n' + format_rows(EDGES, '"{0}" {1} {2}'),
        ":TYPE,:START_ID,:END_ID\n" + format_rows(EDGES, "KNOWS,{1},{2}"),
        "~id,~from,~to\n" + format_rows(EDGES, "e{0},{1},{2}"),
        "user_id,friend_id\n" + format_rows(EDGES, "{1},{2}"),
        "0,1\n" + format_rows(EDGES, "{1},{2}"),
        format_rows(EDGES, "{1} {2} {{}}"),
    ],
    ids=range(10),
)
def test_edge_list_formats_of_graph_tools(read_csv_graph, edges):
    assert_reference_graph(read_csv_graph(edges=edges))


@pytest.mark.parametrize(
    ("nodes", "label"),
    [
        ("# id,y,x\n" + format_rows(NODES, "{1},{2},{3}"), "y"),
        ("# Exported today, by me, again\n" + NODES.to_csv(index=False), "y"),
        ('"id" "y" "x"\n' + format_rows(NODES, '"{0}" {1} "{2}" {3}'), "y"),
        (NODES.set_axis(NODES["id"][::-1].to_numpy()).to_csv(), "y"),
        (format_rows(NODES, "{1}\t{3}\t{2}"), 3),
        (format_rows(NODES, "{2} {1} {3}"), "1"),
        (NODES.set_axis(range(3), axis=1).to_csv(index=False), "1"),
    ],
    ids=range(7),
)
def test_nodes_with_nonstandard_or_missing_header(read_csv_graph, nodes, label):
    assert_reference_graph(read_csv_graph(nodes, label=label))


def test_header_errors_and_warnings(read_csv_graph):
    for label in ("y", "ash"):
        with pytest.raises(ValueError, match="It has no header: name the column by its place"):
            read_csv_graph(format_rows(NODES, "{1},{3},{2}"), label=label)
    assert (
        "header that pandas wrote"
        in read_with_warning(read_csv_graph, NODES.assign(id=range(NODE_COUNT)), "0,1\n2,3\n")[1]
    )


def test_unquoted_na_from_r_is_missing(read_csv_graph):
    countries = np.resize(['"NA"', "NA", '"DE"'], NODE_COUNT)
    graph = read_csv_graph(
        '"id" "y" "land"\n'
        + format_rows(NODES.assign(x=countries, y=replace_at(NODES["y"], "NA")), '"{0}" {1} {2} {3}')
    )
    assert graph.table["land"].fillna("")[:3].tolist() == ["NA", "", "DE"] and graph.labels[3] == -1


@pytest.mark.parametrize("width", [2, 5])
def test_node2vec_embedding_file(read_csv_graph, tmp_path, width):
    vectors = pd.DataFrame(RNG.normal(size=(NODE_COUNT, width)).round(4), NODES["id"])
    (path := tmp_path / "v.emb").write_text(
        f"{NODE_COUNT} {width}\n" + vectors[::-1].to_csv(sep=" ", header=False)
    )
    assert read_csv_graph(features=path, ignore="x").table.to_numpy().tolist() == vectors.to_numpy().tolist()
    path.write_text(f"{NODE_COUNT} {width}\n" + vectors[1:].to_csv(sep=" ", header=False))
    with pytest.raises(ValueError, match="promises 30 rows, but 29"):
        read_csv_graph(features=path)


def test_workbooks(tmp_path):
    for name, sheets in (("good.xlsx", ["Edges", "Nodes"]), ("odd.xlsx", ["Calls", "People"])):
        with pd.ExcelWriter(tmp_path / name) as workbook:
            for sheet, table in zip(sheets, (EDGES, NODES), strict=True):
                table.to_excel(workbook, sheet_name=sheet, index=False)
    for edges in (None, tmp_path / "good.xlsx"):
        assert_reference_graph(hg.read_graph(tmp_path / "good.xlsx", edges, label="y"))
    with pytest.raises(ValueError, match="sheets are: Calls, People"):
        hg.read_graph(tmp_path / "odd.xlsx", label="y")
    workbook = openpyxl.load_workbook(tmp_path / "good.xlsx")
    workbook["Nodes"]["C2"] = "#DIV/0!"
    workbook.save(tmp_path / "error.xlsx")
    assert "1 cells hold an error" in read_with_warning(hg.read_graph, tmp_path / "error.xlsx", label="y")[1]
    workbook["Nodes"]["XFD200000"] = "oops"
    workbook.save(tmp_path / "far.xlsx")
    with pytest.raises(ValueError, match="row 200,000 and column 16,384"):
        hg.read_graph(tmp_path / "far.xlsx", label="y")


def test_arrow_tables_and_partitioned_parquet_directory(tmp_path):
    assert_reference_graph(hg.read_graph(pa.table(NODES), pa.table(EDGES).to_reader(), label="y"))
    NODES[:10].drop(columns="x").to_parquet(tmp_path / "part-0.parquet")
    NODES[10:].to_parquet(tmp_path / "part-1.parquet")
    (tmp_path / "_SUCCESS").touch()
    graph = hg.read_graph(tmp_path, EDGES, label="y")
    assert graph.num_nodes == NODE_COUNT and graph.table["x"].dropna().tolist() == NODES["x"][10:].tolist()


@pytest.mark.parametrize("file_format", ["parquet", "csv"])
def test_hive_directory_with_an_empty_part(tmp_path, file_format):
    for region, part in NODES.groupby(np.where(NODES["id"] < 9, "007", "012")):
        (directory := tmp_path / f"region={region}").mkdir()
        getattr(part, f"to_{file_format}")(directory / f"part-1.{file_format}", index=False)
    empty = NODES[:0] if file_format == "csv" else pd.DataFrame()
    getattr(empty, f"to_{file_format}")(tmp_path / "region=007" / f"part-0.{file_format}", index=False)
    (tmp_path / "region=007" / f"part-2.{file_format}").touch()
    (tmp_path / "_log.csv").write_text("started")
    assert_reference_graph(hg.read_graph(tmp_path, EDGES, label="y", ignore="region"))
    assert "region" not in hg.read_graph(directory / f"part-1.{file_format}", EDGES[:0], label="y").table
    assert hg.read_graph(tmp_path, EDGES, label="y").table["region"].tolist() == ["007"] * 8 + ["012"] * 22


def test_csv_parts_without_a_header_are_refused(tmp_path):
    for index in range(2):
        NODES[index::2].to_csv(tmp_path / f"part-{index}.csv", index=False, header=False)
    with pytest.raises(ValueError, match=r"CSV parts .* header"):
        hg.read_graph(tmp_path, EDGES, label=2)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["nodes.csv", "parts/nodes.csv"])
def test_encoding_is_passed_to_the_parser(tmp_path, encoding, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    NODES.assign(x=["Köln", "Genève"] * 15).to_csv(tmp_path / name, index=False, encoding=encoding)
    path = tmp_path / Path(name).parts[0]
    with pytest.raises(ValueError, match="encoding="):
        hg.read_graph(path, EDGES, label="y")
    graph = hg.read_graph(path, EDGES, label="y", encoding=encoding)
    for read in (graph, read_with_schema(graph.schema, path, EDGES, label=None)):
        assert read.table["x"][:2].tolist() == ["Köln", "Genève"]


def test_missing_optional_package_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "zstandard", None)
    (tmp_path / "nodes.csv.zst").touch()
    with pytest.raises(ValueError, match=r"hypergnn\[formats\]"):
        hg.read_graph(tmp_path / "nodes.csv.zst", EDGES, label="y")


@pytest.mark.parametrize("container", ["parquet", "arrow", "pandas", "polars"])
@pytest.mark.parametrize(
    ("key_type", "start"), [(pa.int64(), 10**18), (pa.uint64(), 2**63 - 4), (pa.decimal128(22), 10**21)]
)
def test_long_keys_with_nulls_stay_distinct(tmp_path, container, key_type, start):
    keys = pa.array([start + row // 3 if row % 3 else None for row in range(NODE_COUNT)], key_type)
    accounts = pa.table({"id": keys.drop_null().unique()})
    tables = [pa.table(NODES).append_column("key", keys), pa.table({"a": NODES["id"], "b": keys})]
    if container == "parquet":
        for index, table in enumerate(tables):
            pq.write_table(table.replace_schema_metadata(), tmp_path / f"{index}.parquet")
        tables = [tmp_path / "0.parquet", tmp_path / "1.parquet"]
    elif container == "pandas":
        tables = [table.to_pandas(types_mapper=pd.ArrowDtype) for table in tables]
    elif container == "polars":
        tables = [*map(pytest.importorskip("polars").from_arrow, tables)]
    linked = hg.read_graph(tables[0], label="y", links="key")
    assert linked.node_tables["key"].ids.tolist() == [str(start + index) for index in range(10)]
    with pytest.warns(UserWarning, match=r"row 0 is blank.*10 in all"):
        typed = hg.read_graph({"user": NODES, "key": accounts}, {("user", "has", "key"): tables[1]}, label="y")
    assert typed.edge_tables[0].edge_index.tolist() == linked.edge_tables[0].edge_index.tolist()


@pytest.mark.parametrize("keys", [1e18 + NODES["id"], ["1.23457E+17", "5"] * 15])
def test_rounded_keys_are_refused(keys):
    with pytest.raises(ValueError, match=r'"key", row 0 .* lost digits'):
        hg.read_graph(NODES.assign(key=keys), label="y", links="key")


@pytest.mark.parametrize("null", ["", "NULL", "\\N"])
def test_null_endpoint_drops_only_its_row(read_csv_graph, null):
    edges = f"source,target,w\n1,2,5\n2,{null},6\n{null},3,7\n3,4,8\n"
    with pytest.warns(UserWarning, match="is no edge") as caught:
        graph = read_csv_graph(edges=edges, weight="w")
    assert graph.edges.tolist() == [[0, 2], [1, 3]] and graph.weights.tolist() == [5, 8] and len(caught) == 2


def test_white_space_and_unicode_forms_do_not_split_a_key(read_csv_graph):
    spellings = np.resize(
        ["Café Nord", "Cafe\u0301 Nord", "Café\u00a0 Nord", "Café\tNord\0", "Other"], NODE_COUNT
    )
    graph = read_csv_graph(
        NODES.assign(shop=spellings, x=replace_at(spellings, "Other.", [4, 9])), links="shop"
    )
    assert graph.node_tables["shop"].ids.tolist() == ["Café Nord", "Other"]
    assert Encoder.fit(graph).entities.columns["x"].values == ["café nord", "other"]
    nodes = NODES.assign(id=[f"node  {index}" for index in NODES["id"]])
    graph = read_csv_graph(nodes, EDGES.map("node\u00a0{}".format))
    assert graph.ids.tolist() == nodes["id"].tolist() and graph.num_edges == len(EDGES)


@pytest.mark.parametrize(
    ("name", "values", "is_category"),
    [
        ("area", ["02139", "94103", "10001"], True),
        ("area", ["02139", "94103", "10001"] * 3 + ["n/a"], True),
        ("postal_code", [2139, 94103, 10001], True),
        ("visits", ["0", "12", "140"], False),
        ("amount", [f"{7 * index:06}" for index in range(NODE_COUNT)], False),
    ],
)
def test_digit_codes_are_categories(read_csv_graph, name, values, is_category):
    graph = read_csv_graph(NODES.assign(**{name: np.resize(values, NODE_COUNT)}))
    assert isinstance(Encoder.fit(graph).entities.columns[name.replace("_", " ")], Category) == is_category


@pytest.mark.parametrize("words", ["কাল কুল কিল", "कम काम कीम", "கல் கால் கொல்", "كَتَبَ كُتُب كُتِبَ"])
def test_combining_marks_are_part_of_a_word(words):
    assert Text.fit(pd.Series([words])).words == sorted(words.split())


@pytest.mark.parametrize("is_sparse", [False, True])
def test_nan_in_a_matrix_is_encoded_as_a_blank_cell_is(is_sparse):
    table = pd.DataFrame({"a": AMOUNTS, "b": NODES["x"].mask(NODES["id"] % 4 == 0)})
    matrix = sp.csr_array(table.to_numpy()) if is_sparse else table.to_numpy()
    from_matrix = hg.read_graph(NODES[["id", "y"]], EDGES, label="y", features=matrix)
    from_table = hg.read_graph(NODES[["id", "y"]].join(table), EDGES, label="y")
    actual, expected = (Encoder.fit(graph).transform(graph) for graph in (from_matrix, from_table))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_matrix_column_without_values_in_one_block_keeps_its_scale(monkeypatch):
    monkeypatch.setattr("hypergnn.nn.arrays.ROW_BLOCK_SIZE", 2)
    encoder = NodeEncoder.fit(NodeTable(pd.RangeIndex(4), np.array([[np.nan], [np.nan], [3], [7]])))
    assert (encoder.means, encoder.deviations) == ([5], [2])


def test_one_row_and_a_concatenated_index_do_not_warn(read_csv_graph):
    assert hg.read_graph(NODES[:1].assign(card=1, city="Oslo"), label="y", links="card").num_nodes == 1
    nodes = pd.concat([NODES[:15], NODES[15:].reset_index(drop=True)])
    assert_reference_graph(hg.read_graph(nodes, EDGES, label="y"))
    assert_reference_graph(read_csv_graph(nodes.to_csv()))


def test_scikit_learn_output_configuration_changes_nothing(make_estimator):
    words = [f"w{index} w{index % 7} w{index % 3}" for index in range(NODE_COUNT)]
    nodes = NODES.assign(city=["Oslo", "Lima"] * 15, text=words, card=NODES["id"] % 5)
    graph = hg.read_graph(nodes, EDGES, label="y", links="card", features=np.sin(np.arange(60).reshape(30, 2)))
    settings = {"backbones": ("linear", "trees"), "epochs": 2, "n_jobs": 1, "random_state": 0}
    with warnings.catch_warnings(action="ignore"):
        expected = make_estimator("AutoGNN", **settings).fit(graph).predict_proba()
        with sklearn.config_context(transform_output="pandas"):
            actual = make_estimator("AutoGNN", **settings).fit(graph).predict_proba()
    np.testing.assert_allclose(actual, expected)


def test_polars():
    pl = pytest.importorskip("polars")
    nodes = pl.from_pandas(NODES).with_columns(pl.col("y").cast(pl.Categorical))
    assert_reference_graph(hg.read_graph(nodes, pl.from_pandas(EDGES), label="y"))
    assert_reference_graph(hg.read_graph(nodes.drop("x"), EDGES, label="y", features=nodes.drop("y").reverse()))


def test_igraph():
    network = pytest.importorskip("igraph").Graph.DataFrame(EDGES, vertices=NODES, use_vids=False)
    assert_reference_graph(hg.read_graph(network, label="y"))


@pytest.mark.parametrize("suffix", ["gexf", "gml", "graphml"])
def test_graph_file_formats(tmp_path, suffix):
    network = nx.from_pandas_edgelist(EDGES)
    nx.set_node_attributes(network, NODES.set_index("id").to_dict("index"))
    getattr(nx, f"write_{suffix}")(network, tmp_path / f"g.{suffix}")
    assert_reference_graph(hg.read_graph(tmp_path / f"g.{suffix}", label="y"))


def build_pyg_data(**fields):
    return Data(
        **{"edge_index": torch.tensor([[0, 1], [1, 2]]), "y": torch.tensor([0, 1, 1])} | fields, num_nodes=3
    )


def test_pyg_data_fields():
    assert "edge_weight" in read_with_warning(hg.Graph.from_pyg, build_pyg_data(edge_attr=torch.ones(2, 4)))[1]
    assert hg.Graph.from_pyg(build_pyg_data(edge_weight=torch.tensor([[2.0], [3.0]]))).weights.tolist() == [
        2,
        3,
    ]
    for rows in ([2], [2, 0, 1]):
        assert hg.Graph.from_pyg(build_pyg_data(train_mask=torch.tensor(rows))).split.train.tolist() == sorted(
            rows
        )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"edge_weight": torch.ones(3)}, "one for each of 2 edges"),
        ({"edge_weight": torch.full((2,), 1e300, dtype=torch.float64)}, "too large"),
        ({"train_mask": torch.tensor([7])}, "train_mask"),
        ({"x": [[1], [2, 3], []]}, "x must be"),
        ({"x": ["a", "b", "c"]}, "features must be"),
        ({"y": ["a", "b", "c"]}, "y must hold"),
        ({"edge_index": torch.tensor([[0.5], [1]])}, "whole row numbers"),
    ],
)
def test_invalid_pyg_field_is_named(fields, message):
    with pytest.raises(ValueError, match=message):
        hg.Graph.from_pyg(build_pyg_data(**fields))


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.csv.gz", "a.zip", "a.npy", "a.npz", "a.json"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short"])
def test_corrupt_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"^{name}"):
        hg.read_graph(NODES, EDGES, label="y", features=tmp_path / name)


def test_model_fitted_on_text_columns_keeps_text_encoding():
    directory = Path(__file__).parent / "formats" / "retyped"
    with warnings.catch_warnings(action="ignore"):
        graph = hg.read_graph(directory / "nodes.csv", directory / "edges.csv", label=None)
    model = hg.load(directory / "model.saved", device="cpu")
    transformer_types = {
        name: type(rule).__name__ for name, rule in model.pipeline_.encoder.entities.columns.items()
    }
    assert (
        transformer_types["mass"] == transformer_types["vector"] == "Text"
        and graph.table["mass"].dtype == float
    )
    np.testing.assert_allclose(model.predict_proba(graph), np.loadtxt(directory / "expected.txt"), atol=1e-5)


def test_summary_repeats_reader_warnings(read_csv_graph, make_estimator):
    with pytest.warns(UserWarning) as caught:
        graph = read_csv_graph(
            NODES.assign(x=replace_at(NODES["x"], "unknown"), y=replace_at(NODES["y"], "ash;elm", range(6)))
        )
    assert sorted(drop_direction_notes(make_estimator("GCN", epochs=2).fit(graph).summary().unused)) == sorted(
        str(w.message) for w in caught
    )
    assert len(caught) == 2
