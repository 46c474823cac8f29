import gzip
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import scipy.sparse as sp

import hypergnn as hg
from hypergnn.io.datasets import SOURCES, list_raw_files


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback server that replaces every source URL. It sends `body` without its last `missing` bytes."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests += 1
            self.send_response(httpd.status)
            self.send_header("Content-Length", str(len(httpd.body)))
            self.end_headers()
            self.wfile.write(httpd.body[: len(httpd.body) - httpd.missing])

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.requests, httpd.missing, httpd.status, httpd.body = 0, 0, 200, build_small_npz(tmp_path)
        monkeypatch.setenv("HYPERGNN_DATA", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name, source in SOURCES.items():
            monkeypatch.setitem(SOURCES, name, replace(source, url=f"http://127.0.0.1:{httpd.server_port}"))
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        yield httpd
        httpd.shutdown()


def build_small_npz(directory):
    matrices = {"adj": sp.csr_array(np.eye(3, k=1)), "attr": sp.csr_array(np.eye(3) * 2)}
    parts = {
        f"{name}_{part}": getattr(matrix, part)
        for name, matrix in matrices.items()
        for part in ("data", "indices", "indptr", "shape")
    }
    np.savez(directory / "small.npz", labels=[0, 1, 1], **parts)
    return (directory / "small.npz").read_bytes()


def test_file_is_downloaded_once(server):
    for _ in range(2):
        graph = hg.load_dataset("corafull")
        assert graph.edges.tolist() == [[0, 1], [1, 2]] and graph.labels.tolist() == [0, 1, 1]
    assert server.requests == 1


def test_truncated_download_leaves_no_file(server):
    server.missing = 10
    with pytest.raises(OSError, match="bytes arrived"):
        hg.load_dataset("corafull")
    assert list(list_raw_files("corafull")[0].parent.iterdir()) == []
    server.missing = 0
    assert hg.load_dataset("corafull").num_nodes == 3


def test_download_error_names_files_and_directory(server):
    server.status = 503
    with pytest.raises(OSError, match=r"Put ind\.cora\.x, .*ind\.cora\.test\.index from") as error:
        hg.load_dataset("cora")
    assert str(list_raw_files("cora")[0].parent) in str(error.value)


def test_html_response_is_reported_as_corrupt_file(server):
    server.body = b"<html>Please sign in</html>"
    with pytest.raises(ValueError, match="damaged"):
        hg.load_dataset("photo")


def test_arxiv_is_read_from_ogb_layout(server, tmp_path):
    tables = {"raw/edge": "0,1\n2,1\n", "raw/node-label": "4\n7\n4\n", "raw/node-feat": "0.5,1\n1,2\n2,3\n"}
    tables |= {"split/time/train": "2\n", "split/time/valid": "0\n", "split/time/test": "1\n"}
    with zipfile.ZipFile(tmp_path / "arxiv.zip", "w") as archive:
        for name, text in tables.items():
            archive.writestr(f"arxiv/{name}.csv.gz", gzip.compress(text.encode()))
    server.body = (tmp_path / "arxiv.zip").read_bytes()
    graph = hg.load_dataset("ogbn-arxiv")
    assert graph.edges.tolist() == [[0, 1], [1, 2]] and graph.classes.tolist() == [4, 7]
    assert graph.split.train.tolist() == [2] and graph.matrix[0].tolist() == [0.5, 1]


PUBLISHED_SIZES = {
    "cora": (2708, 5278, 7),
    "citeseer": (3327, 4552, 6),
    "pubmed": (19717, 44324, 3),
    "photo": (7650, 119081, 8),
    "computers": (13752, 245861, 10),
    "physics": (34493, 247962, 5),
    "texas": (183, 279, 5),
    "actor": (7600, 26659, 5),
    "chameleon_filtered": (890, 8854, 5),
    "minesweeper": (10000, 39402, 2),
    "polblogs": (1490, 16715, 2),
}


@pytest.mark.parametrize("name", PUBLISHED_SIZES)
def test_public_graphs_have_published_sizes(name):
    if not all(path.exists() for path in list_raw_files(name)):
        pytest.skip("needs data")
    graph = hg.load_dataset(name)
    assert (graph.num_nodes, graph.num_edges, len(graph.classes)) == PUBLISHED_SIZES[name]


@pytest.mark.data
def test_named_splits_have_same_test_nodes():
    splits = [hg.load_dataset("cora", name).split for name in ("public", "full", "dropedge")]
    assert [(len(split.train), split.val[0], len(split.val)) for split in splits] == [
        (140, 140, 500),
        (1208, 140, 500),
        (1208, 1208, 500),
    ]
    assert all(split.test.tolist() == list(range(1708, 2708)) for split in splits)
