"""Common variants of a CSV file give the same graph as the clean file, or an error that names the cause."""

import gzip
import json
import unicodedata

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import hypergnn as hg
from hypergnn.features.encoder import Encoder

NODES = """name,topic,score,city,joined
al,art,1.5,Köln,2024-01-31
bo,,-2.25,Köln,2024-02-15
cy,law,1234.5,Oslo,2024-03-20
di,law,0.5,Oslo,2024-04-25
"""
EDGES = "source,target,strength\nal,bo,1.5\nbo,cy,2\ncy,di,0.5\n"


@pytest.fixture
def read_csv_graph(tmp_path):
    def read_csv_graph(nodes=NODES, edges=EDGES, **options):
        for name, text in (("nodes.csv", nodes), ("edges.csv", edges)):
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return hg.read_graph(tmp_path / "nodes.csv", tmp_path / "edges.csv", **{"label": "topic"} | options)

    return read_csv_graph


def get_graph_contents(graph):
    graph = graph.take(graph.id_order)
    encoded = Encoder.fit(graph).transform(graph).toarray().round(4)
    return [part.tolist() for part in (graph.ids, graph.edges, graph.labels, graph.classes, encoded)]


def test_clean_file(read_csv_graph):
    graph = read_csv_graph(weight="strength")
    assert get_graph_contents(graph)[:4] == [
        ["al", "bo", "cy", "di"],
        [[0, 1, 2], [1, 2, 3]],
        [0, -1, 1, 1],
        ["art", "law"],
    ]
    assert graph.table["score"].tolist() == [1.5, -2.25, 1234.5, 0.5] and graph.weights.tolist() == [
        1.5,
        2,
        0.5,
    ]
    assert graph.table["joined"].dt.day.tolist() == [31, 15, 20, 25]


FILE_VARIANTS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "blank rows": lambda text: text.replace("\n", "\n\n"),
    "spaces": lambda text: text.replace(",", " , "),
    "header case": lambda text: text.replace("name,topic", "Name,TOPIC").replace("source", "Source"),
    "title": lambda text: "Export of 3 May\n\n" + text,
    "code fence": lambda text: f"```\n{text}```\n",
    "rows reversed": lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1]]),
    "thousands": lambda text: text.replace("1234.5", '"1,234.5"'),
    "trailing minus": lambda text: text.replace("-2.25", "2.25-"),
    "category spelt otherwise": lambda text: text.replace("Köln", unicodedata.normalize("NFD", "KÖLN"), 1),
    "day first": lambda text: pd.Series([text]).str.replace(r"2024-(..)-(..)", r"\2.\1.2024", regex=True)[0],
    "month names": lambda text: pd.Series([text]).str.replace(
        r"2024-..-..", lambda day: f"{pd.Timestamp(day[0]):%d %b %Y}", regex=True
    )[0],
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variant_gives_same_graph(read_csv_graph, variant):
    assert get_graph_contents(
        read_csv_graph(FILE_VARIANTS[variant](NODES), FILE_VARIANTS[variant](EDGES))
    ) == get_graph_contents(read_csv_graph())


@pytest.mark.parametrize(
    "edges",
    ["al,bo\nbo,cy\ncy,di\n", "al bo\nbo cy\ncy di\n", "from,to\nbo,al\nal,bo\nal,al\ncy,bo\ndi,cy\ndi,cy\n"],
)
def test_edges_without_header_or_with_duplicates(read_csv_graph, edges):
    assert get_graph_contents(read_csv_graph(edges=edges)) == get_graph_contents(read_csv_graph())


def test_unicode_normalization_forms_are_one_class(read_csv_graph):
    graph = read_csv_graph(
        NODES.replace("cy,law", "cy,café").replace("di,law", unicodedata.normalize("NFD", "di,café"))
    )
    assert graph.classes.tolist() == ["art", "café"] and graph.labels.tolist() == [0, -1, 1, 1]


def test_empty_edge_table(read_csv_graph):
    assert read_csv_graph(edges="source,target\n").num_edges == 0


def test_other_table_containers(read_csv_graph, tmp_path):
    expected = get_graph_contents(read_csv_graph())
    nodes, edges = (
        pd.read_csv(tmp_path / "nodes.csv", parse_dates=["joined"]),
        pd.read_csv(tmp_path / "edges.csv"),
    )
    nodes.to_parquet(tmp_path / "n.parquet")
    nodes.to_excel(tmp_path / "n.xlsx", index=False)
    (tmp_path / "n.csv.gz").write_bytes(gzip.compress(NODES.encode()))
    for source in (
        nodes,
        nodes.set_index("name"),
        *(tmp_path / name for name in ("n.parquet", "n.xlsx", "n.csv.gz")),
    ):
        assert get_graph_contents(hg.read_graph(source, edges, label="topic")) == expected
    network = nx.from_pandas_edgelist(edges)
    nx.set_node_attributes(network, nodes.set_index("name").to_dict("index"))
    assert get_graph_contents(hg.Graph.from_networkx(network, label="topic")) == expected


def test_feature_ids_are_joined_by_node_id(read_csv_graph, tmp_path):
    (tmp_path / "f.json").write_text(json.dumps({"di": [7], "al": [3, 7]}))
    assert read_csv_graph(features=tmp_path / "f.json").table["feature ids"].dropna().to_dict() == {
        0: ("3", "7"),
        3: ("7",),
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"edges": EDGES + "al,zed,1\n"},
            'edges.csv: 1 endpoints are not in nodes.csv column "name" .first: "zed"',
        ),
        ({"nodes": NODES + "al,law,1,Oslo,2024-01-01\n"}, 'row 6 is "al". An earlier row has that id'),
        ({"nodes": NODES + "Total,,1234.25,,\n"}, "row of totals"),
        ({"nodes": NODES.replace("0.5", "inf")}, 'column "score", row 5 is "inf"'),
        ({"nodes": NODES.replace("di,law", "di,Law")}, 'row 5 is "Law". An earlier label differs'),
        ({"nodes": NODES.replace("di,law", "di,law.")}, 'row 5 is "law.". An earlier label differs'),
        ({"nodes": NODES.encode("cp1252")}, "not UTF-8.*encoding="),
        ({"nodes": ""}, "nodes.csv is empty"),
        ({"edges": EDGES.replace(",2", ",-2"), "weight": "strength"}, 'column "strength", row 3 is "-2"'),
        ({"edges": EDGES.replace(",2", ","), "weight": "strength"}, 'column "strength", row 3 is blank'),
        ({"ignore": ["hight"]}, 'no column "hight"'),
    ],
)
def test_invalid_input_is_named(read_csv_graph, changes, message):
    with pytest.raises(ValueError, match=message):
        read_csv_graph(**changes)


@pytest.mark.parametrize(("values", "message"), [([f"u{number}" for number in range(50)], "an id")])
def test_unique_string_label_is_rejected(values, message):
    with pytest.raises(ValueError, match=message):
        hg.read_graph(
            pd.DataFrame({"id": range(50), "y": values}), pd.DataFrame({"a": [0], "b": [1]}), label="y"
        )


@pytest.mark.parametrize("seed", range(10))
def test_random_tables_round_trip(read_csv_graph, seed):
    rng = np.random.default_rng(seed)
    ids = [
        f"{rng.choice(['é', 'a, b', 'x;', '00', '=', 'NA'])}{number}"
        for number in rng.choice(999, 12, replace=False)
    ]
    nodes = pd.DataFrame({"id": ids, "topic": rng.choice(["p", "q"], 12), "x": rng.normal(size=12).round(2)})
    edges = pd.DataFrame(rng.choice(ids, (20, 2)), columns=["source", "target"])
    options = {"index": False, "sep": [",", ";", "\t"][seed % 3]}
    graph = read_csv_graph(nodes.to_csv(**options), edges.to_csv(**options))
    assert graph.ids.tolist() == ids and graph.table["x"].tolist() == nodes["x"].tolist()
    assert graph.classes[graph.labels].tolist() == nodes["topic"].tolist()
    assert set(map(frozenset, graph.ids.to_numpy()[graph.edges.T])) == {
        frozenset(pair) for pair in edges.to_numpy() if pair[0] != pair[1]
    }


def build_long_tables(size=400):
    """Tables with more rows than the fast parsers sample."""
    rows = [f"{3 * n},{'pq'[n % 2]},{n / 8 + 0.0625},{n % 7}" for n in range(size)]
    links = [f"{3 * n},{3 * n + 3},{n % 3 + 1}" for n in range(size - 1)]
    return "\n".join(["id,topic,score,count", *rows, ""]), "\n".join(["source,target,strength", *links, ""])


LONG_FILE_VARIANTS = {
    **{variant: FILE_VARIANTS[variant] for variant in list(FILE_VARIANTS)[:10]},
    "a late n/a": lambda text: text.replace(",p,49.8125,", ",p,n/a,"),
    "a late thousands mark": lambda text: text.replace(",", ";").replace("49.9375;0", "49.9375;1,000"),
    "a late infinity": lambda text: text.replace("49.8125", "inf"),
    "a late padded id": lambda text: text.replace("1197,", "01194,"),
    "a late text id": lambda text: text.replace("1197,", "x,"),
    "a late huge id": lambda text: text.replace("1197,", "900719925474099312,") + "\n",
    "a late decimal id": lambda text: text.replace("1197,", "1194.10,"),
    "a late negative weight": lambda text: text.replace("1194,1197,3", "1194,1197,-3"),
    "a late blank end": lambda text: text.replace("1194,1197", "1194,"),
    "a late repeated row": lambda text: text + text.splitlines()[-1],
    "no edge header": lambda text: text.removeprefix("source,target,strength\n"),
}


@pytest.mark.parametrize("variant", LONG_FILE_VARIANTS)
def test_fast_parsers_match_general_parsers(read_csv_graph, variant, monkeypatch):
    def read_or_get_error():
        try:
            graph = read_csv_graph(
                *map(LONG_FILE_VARIANTS[variant], build_long_tables()),
                weight="3" if variant == "no edge header" else "strength",
            )
        except ValueError as error:
            return str(error)
        parts = (
            graph.ids,
            graph.edges,
            graph.weights,
            graph.classes[graph.labels],
            graph.table.fillna(-1).to_numpy(),
        )
        return [part.tolist() for part in parts]

    fast_result = read_or_get_error()
    assert isinstance(fast_result, str) == any(word in variant for word in ("infinity", "negative")), (
        fast_result
    )
    monkeypatch.setattr("hypergnn.io.cells._cast_numbers", lambda text: None)
    monkeypatch.setattr("hypergnn.io.cells._are_plain_digits", lambda text: False)
    assert fast_result == read_or_get_error()


def test_graphml_and_scipy_adjacency(read_csv_graph, tmp_path):
    expected, nodes = read_csv_graph(weight="strength"), pd.read_csv(tmp_path / "nodes.csv")
    network = nx.from_pandas_edgelist(pd.read_csv(tmp_path / "edges.csv"), edge_attr=True)
    nx.set_node_attributes(network, {row["name"]: row[1:].dropna().to_dict() for _, row in nodes.iterrows()})
    nx.write_graphml(network, tmp_path / "g.graphml")
    matrix = nx.to_scipy_sparse_array(network, weight="strength")
    for graph in (
        hg.read_graph(tmp_path / "g.graphml", label="topic", weight="strength"),
        hg.read_graph(tmp_path / "nodes.csv", matrix, label="topic", id="name"),
    ):
        assert get_graph_contents(graph) == get_graph_contents(expected) and graph.weights.tolist() == [
            1.5,
            2,
            0.5,
        ]
    assert hg.read_graph(tmp_path / "nodes.csv", matrix, label="topic").ids.tolist() == [0, 1, 2, 3]
    (tmp_path / "cut.graphml").write_text("<graphml><gra")
    for arguments, message in [
        ([tmp_path / "cut.graphml"], "cannot be read as GraphML"),
        ([tmp_path / "nodes.csv"], "edges are missing"),
        ([nodes, matrix[:3]], "but there are 4 nodes"),
    ]:
        with pytest.raises(ValueError, match=message):
            hg.read_graph(*arguments, label="topic")


def test_describe_lists_roles_and_notes(read_csv_graph):
    text = repr(
        read_csv_graph(NODES + NODES.splitlines()[-1], EDGES + "bo,al,1\nal,al,1\n", ignore="city").describe()
    )
    for expected_text in (
        "4 nodes, of which 3 have a label, and 3 two-way edges",
        "1 repeated node rows dropped",
        "2 one-way edges made two-way",
        "1 self-loops dropped",
        "1 repeated or reversed edges merged",
        "100.0 % of the 1 edge between labelled nodes",
    ):
        assert expected_text in text
    lines = {" ".join(line.split()) for line in text.splitlines()}
    assert {
        "name node id",
        "city ignored",
        "joined feature: date",
        "strength edge column, not used",
        "law 2",
    } <= lines


@pytest.mark.parametrize(
    "format_id", [lambda n: n, lambda n: -n * 10**6, "u{}".format], ids=["close", "far", "text"]
)
def test_id_column_is_inferred_in_long_table(format_id):
    rng = np.random.default_rng(0)
    ids, pairs = (
        np.array([format_id(n) for n in rng.permutation(30_000)]),
        rng.integers(30_000, size=(2, 9000)),
    )
    nodes = pd.DataFrame({"id": range(20_000, 50_000), "x": rng.random(30_000), "key": ids})
    edges = pd.DataFrame({"a": ids[pairs[0]], "b": ids[pairs[1]]})
    graph = hg.read_graph(nodes, edges, label=None)
    assert graph.ids.name == "key" and set(map(frozenset, graph.edges.T)) == {
        frozenset(p) for p in pairs.T if p[0] != p[1]
    }
    edges.loc[0] = [format_id(-1), format_id(10**6)]
    with pytest.raises(ValueError, match="2 endpoints are not in"):
        hg.read_graph(nodes, edges, label=None)
