"""Write the scorer files of a format version, each beside a query and the answers that it must keep giving.

Run it once, when the version is introduced: `python tests/formats/make_scorers.py 3`. It never overwrites a file.
"""

import json
import runpy
import sys
from pathlib import Path

import hypergnn as hg

FORMATS_DIRECTORY = Path(__file__).parent
STREAM_OPTIONS = {
    "dated": {"kind": "both", "label_time": 5},
    "undated": {"kind": "edges", "task": "regression", "time": None, "ignore": "day"},
}


def compute_outputs(scorer, query):
    """The answers for the `query`, before and after its labels, and the monitor's figures."""
    before = scorer.predict(query["rows"], query["edges"])
    after = scorer.observe(query["labels"]).predict(query["rows"], query["edges"])
    tables = [before, after, scorer.monitor(20)[["rows", "labels", "coverage", "nll"]]]
    return [table.select_dtypes("number").to_numpy(float).round(6).tolist() for table in tables]


def write_scorers(directory):
    make_stream = runpy.run_path(str(FORMATS_DIRECTORY.parent / "test_scorer.py"))["Stream"]
    directory.mkdir()
    for name, options in STREAM_OPTIONS.items():
        stream = make_stream(**options)
        scorer = hg.Scorer(stream.fit(["linear"], clean=False))
        scorer.append(*stream.get_rows(240, 280))
        scorer.observe(stream.get_labels(slice(240, 260))).save(directory / f"{name}.hgnn")
        rows, edges = (
            table.astype(object).where(table.notna(), None).to_dict("records")
            for table in stream.get_rows(280, 285)
        )
        query = {"rows": rows, "edges": edges, "labels": stream.get_labels(slice(260, 280)).to_dict()}
        (directory / f"{name}.json").write_text(
            json.dumps({"query": query, "outputs": compute_outputs(scorer, query)})
        )


if __name__ == "__main__":
    write_scorers(FORMATS_DIRECTORY / sys.argv[1] / "scorers")
