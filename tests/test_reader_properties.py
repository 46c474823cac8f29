"""A random graph, written in a random style and in a random order, round-trips unchanged."""

import csv
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hypergnn as hg

ID_FORMATS = st.sampled_from(["{}", "n{}", "00{}", "é {}", "a, {}", 'the "{}"', "名{}", "#{}", "NA{}"])
NUMBER_FORMATS = st.sampled_from(["{:.2f}", "{:,.2f}", "{:.2f} kg", "€{:.2f}", "{:.6e}"])
DATE_FORMATS = st.sampled_from(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y", "%d-%b-%y", "%B %d, %Y"])
LIST_FORMATS = st.sampled_from([" ".join, ";".join, lambda items: f"[{', '.join(items)}]"])
CSV_DIALECTS = st.fixed_dictionaries(
    {
        "sep": st.sampled_from(",;\t|"),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "lineterminator": st.sampled_from(["\n", "\r\n"]),
        "index": st.booleans(),
    }
)
PREAMBLES = st.sampled_from(["", "\ufeff", "Export of today\n\n", "# made by a script\n"])


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    st.integers(0, 2**32),
    st.integers(6, 25),
    ID_FORMATS,
    NUMBER_FORMATS,
    DATE_FORMATS,
    LIST_FORMATS,
    CSV_DIALECTS,
    PREAMBLES,
)
def test_graph_round_trips_through_csv(
    seed, size, id_format, number_format, date_format, format_list, dialect, preamble
):
    rng = np.random.default_rng(seed)
    ids = np.array([id_format.format(number) for number in 100 + rng.choice(900, size, replace=False)])
    labels, pairs = rng.choice(["art", "law", ""], size), rng.integers(size, size=(2 * size, 2))
    amounts, vectors = rng.uniform(-3000, 3000, size).round(2), rng.normal(size=(size, 3)).round(3)
    days = pd.Timestamp("2001-01-25", tz="UTC") + pd.to_timedelta(np.arange(size) * 40, "D")
    columns = {"key": ids, "y": labels, "amount": [*map(number_format.format, amounts)]}
    columns |= {"day": days.strftime(date_format), "v": [format_list([*map(str, row)]) for row in vectors]}
    tables = pd.DataFrame(columns).sample(frac=1, random_state=0), pd.DataFrame(ids[pairs], columns=["a", "b"])
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        for name, table in zip("ne", tables, strict=True):
            Path(directory, name).write_bytes((preamble + table.to_csv(**dialect)).encode())
        graph = hg.read_graph(Path(directory, "n"), Path(directory, "e"), label="y")
    graph = graph.take(graph.ids.astype(str).get_indexer(ids))
    assert [*map(str, graph.ids)] == ids.tolist()
    assert np.r_[graph.classes, [""]][graph.labels].tolist() == labels.tolist()
    assert {*map(frozenset, graph.edges.T)} == {frozenset(pair) for pair in pairs if pair[0] != pair[1]}
    assert graph.table["day"].tolist() == days.tolist()
    np.testing.assert_allclose(graph.table.drop(columns="day"), np.c_[amounts, vectors])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_predictions_and_sets_are_invariant_to_row_order(make_estimator, tmp_path):
    """The irregular cells are outside the sampled head rows in one order, and inside them in the others."""
    rng, size = np.random.default_rng(0), 260
    is_tail_row = np.arange(size) >= 240
    nodes = pd.DataFrame({"id": range(size), "y": rng.choice(["a", "b"], size)})
    nodes["count"] = np.where(is_tail_row, "unknown", rng.integers(99, size=size).astype(str))
    nodes["day"] = np.where(is_tail_row, "25/3/21", [f"{1 + n % 12}/{1 + n % 7}/21" for n in range(size)])
    nodes["tags"] = [f"{n % 7} {7 + n % 5}" + " 30" * (n >= 240) for n in range(size)]
    nodes["share"] = np.where(is_tail_row, "0,5", [f"{1 + n % 9},{100 + n}" for n in range(size)])
    edges = pd.DataFrame(rng.integers(size, size=(400, 2)).repeat(3, 0), columns=["a", "b"])
    edges["w"] = rng.random(len(edges))

    def write_and_read(reorder_rows):
        for name, table in (("n", nodes), ("e", edges)):
            reorder_rows(table).to_csv(tmp_path / name, index=False)
        return hg.read_graph(tmp_path / "n", tmp_path / "e", label="y", weight="w")

    model = make_estimator("GCN", epochs=3, calibration_size=0.5).fit(write_and_read(lambda table: table))
    assert len(model.pipeline_.encoder.entities.columns) == 4
    for reorder_rows in (lambda table: table[::-1], lambda table: table.sample(frac=1, random_state=1)):
        pd.testing.assert_frame_equal(
            model.predict_table(write_and_read(reorder_rows)).sort_index(), model.predict_table()
        )
