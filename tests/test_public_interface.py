"""The names, arguments, attributes, flags and output files that the guide and the README document."""

import inspect
import json
import shutil
import subprocess
import sys
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from torch_geometric.nn import SAGEConv

import hypergnn as hg
from hypergnn.gasso import MixedOperation, StructureLearner, Supernet

FORMATS_DIRECTORY = Path(__file__).parent / "formats"
NODES_PATH, EDGES_PATH = FORMATS_DIRECTORY / "nodes.csv", FORMATS_DIRECTORY / "edges.csv"

COMMON_SETTINGS = {"calibration_size": 0.5, "random_state": 1, "device": "cpu", "verbose": False}
COMMON_SETTINGS |= {"hidden": 8, "epochs": 4, "patience": 3}
GCN_SETTINGS = COMMON_SETTINGS | {"layers": 2, "dropout": 0.1, "edge_dropout": 0.1, "learning_rate": 0.05}
GCN_SETTINGS |= {"weight_decay": 1e-4, "row_norm": "l1"}
SELF_TUNING_SETTINGS = COMMON_SETTINGS | {
    "layers": 3,
    "learning_rate": 0.05,
    "hyper_learning_rate": 0.1,
    "kl_weight": 0.5,
    "warmup": 1,
}
SELF_TUNING_SETTINGS |= {"init": {"dropout": [0.1, 0.2, 0.3], "edge_dropout": 0.1, "weight_decay": 1e-4}}
SELF_TUNING_SETTINGS |= {"draws": 2, "components": 2, "self_path": False, "batch_size": 32}
SEARCH_SETTINGS = COMMON_SETTINGS | {
    "layers": 2,
    "wiring": "dense",
    "dropout": 0.1,
    "learning_rate": 0.05,
    "weight_decay": 1e-4,
}
SEARCH_SETTINGS |= {"operations": ["gcn", "linear"], "architecture_learning_rate": 0.1, "warmup": 1}
OPERATIONS = ["gcn", "gat", "gin", "mrconv", "edgeconv", "linear", "skip", "zero", ("sage", SAGEConv)]
BACKBONES = ["shallow", "no graph", "long range", "self and neighbours", "deep residual", "joint"]
SETTINGS = {
    "AutoGNN": COMMON_SETTINGS
    | {"time_budget": 600, "backbones": BACKBONES, "clean": False, "hyper_learning_rate": 0.1, "draws": 2}
    | {"batch_size": None, "n_jobs": 1, "backend": "local"},
    "HyperUGCN": SELF_TUNING_SETTINGS,
    "GASSO": SEARCH_SETTINGS
    | {"operations": OPERATIONS, "smoothness": 2.0, "structure": "labels", "schedule": "structure first"}
    | {"batch_size": "auto", "architecture_samples": 3},
    **dict.fromkeys(["GCN", "ARMA", "DropEdge", "TemperatureGCN", "CaGCN"], GCN_SETTINGS),
    **dict.fromkeys(["DropGCN", "GKDEGCN"], GCN_SETTINGS | {"draws": 3}),
    **dict.fromkeys(["DARTS", "GDAS", "ASAP", "XNAS"], SEARCH_SETTINGS | {"search_epochs": 2}),
    "GAT": GCN_SETTINGS | {"heads": 2},
    "EnsembleGCN": GCN_SETTINGS | {"members": 2},
    "CaGCNst": GCN_SETTINGS | {"stages": 2},
    "STGCN": SELF_TUNING_SETTINGS,
    "GraphNAS": SEARCH_SETTINGS | {"children": 2},
}
CLASSES = sorted(pd.read_csv(NODES_PATH)["topic"].dropna().unique())
TABLE_COLUMNS = ["prediction", "confidence", *(f"p_{name}" for name in CLASSES)]
TABLE_COLUMNS += ["uncertainty_total", "uncertainty_data", "uncertainty_model", "prediction_set"]
METRIC_NAMES = {
    "accuracy",
    "nll",
    "brier",
    "ece",
    "ece_floor",
    "pooled_ece",
    "coverage",
    "set_size",
    "empty_sets",
}


@pytest.fixture(scope="module")
def table_graph():
    return hg.read_graph(NODES_PATH, EDGES_PATH, label="topic")


@pytest.fixture(scope="module")
def fitted_models(table_graph):
    estimator_classes = {
        name: getattr(hg.baselines if name in hg.baselines.__all__ else hg, name) for name in SETTINGS
    }
    return {
        name: estimator_class(**SETTINGS[name]).fit(graph=table_graph)
        for name, estimator_class in estimator_classes.items()
    }


def test_positional_parameter_order(fitted_models):
    auto = fitted_models["AutoGNN"]
    positional_parameters = {
        hg.read_graph: "nodes edges",
        hg.load_dataset: "name split seed",
        hg.load: "path operations device",
        hg.Graph.from_arrays: "edges labels features",
        hg.Graph.with_split: "self train val test seed",
        auto.fit: "graph callback",
        auto.predict_set: "graph coverage per_class",
        auto.predict_table: "graph coverage per_class",
        auto.evaluate: "graph on coverage",
        auto.summary: "coverage",
        auto.report: "coverage",
        auto.label_next: "n graph",
        auto.embed: "graph",
        MixedOperation: "in_channels out_channels operations",
        Supernet: "in_channels hidden_channels num_layers out_channels dropout operations wiring",
        Supernet.forward: "self x edge_index edge_weight",
        StructureLearner: "model smoothness signals to_signal",
        StructureLearner.forward: "self x edge_index edge_weight",
        StructureLearner.compute_edge_weights: "self x edge_index edge_weight",
    }
    for function, names in positional_parameters.items():
        assert list(inspect.signature(function).parameters)[: len(names.split())] == names.split()


@pytest.mark.parametrize("name", SETTINGS)
def test_common_estimator_interface(name, fitted_models, table_graph, tmp_path):
    model, shape = fitted_models[name], (table_graph.num_nodes, len(CLASSES))
    assert SETTINGS[name].items() <= clone(model).get_params().items()
    assert model.classes_.tolist() == CLASSES and model.seed_ == 1
    assert model.cautions_ == []
    parts = [model.split_.train, model.split_.val, model.split_.calibration, model.split_.test]
    assert sorted(np.concatenate(parts)) == np.flatnonzero(table_graph.labels >= 0).tolist()
    assert {"train_loss", "val_loss", "val_accuracy", "kept"} <= set(model.history_)
    assert model.history_.index.name == "epoch"

    probabilities = model.predict_proba(graph=table_graph)
    probabilities *= 1  # the returned array is writable
    assert probabilities.shape == shape and set(model.predict(graph=table_graph)) <= set(CLASSES)
    assert len(model.embed(graph=table_graph)) == table_graph.num_nodes
    assert list(model.uncertainty(graph=table_graph)) == ["total", "data", "model"]
    sets = model.predict_set(graph=table_graph, coverage=0.5, per_class=False)
    assert sets.shape == shape and sets.dtype == bool
    assert (
        list(model.predict_table(graph=table_graph, coverage=0.5, per_class=False))[: len(TABLE_COLUMNS)]
        == TABLE_COLUMNS
    )
    for on, count in zip(["train", "val", "calibration", "test"], map(len, parts), strict=True):
        scores = model.evaluate(graph=table_graph, on=on, coverage=0.8)
        assert scores.keys() >= METRIC_NAMES and (scores.on, scores.nodes, scores.split) == (
            on,
            count,
            model.split_.name,
        )
    assert model.evaluate(on="all").nodes == sum(map(len, parts))

    model.save(path=tmp_path / "model.hgnn")
    loaded = hg.load(path=tmp_path / "model.hgnn", operations={"sage": SAGEConv}, device="cpu")
    np.testing.assert_allclose(loaded.predict_proba(table_graph), probabilities, atol=1e-6)
    assert type(loaded) is type(model) and loaded.classes_.tolist() == CLASSES
    assert loaded.history_["val_loss"].tolist() == model.history_["val_loss"].tolist()


@pytest.mark.parametrize("name", ["AutoGNN", "GASSO", "GCN"])
def test_summary_report_and_explorer(name, fitted_models, table_graph):
    model = fitted_models[name]
    summary = model.summary(coverage=0.8)
    assert summary.scores == model.evaluate(coverage=0.8) and summary.coverage == 0.8
    assert summary.verdict[0] in repr(summary)
    report = model.report(coverage=0.8)
    assert report.html(whole_page=True).startswith("<!doctype html>") and summary.verdict[0] in repr(report)
    assert "<table" in model._repr_mimebundle_()["text/html"]
    assert len(model.explore(graph=table_graph).children) >= 3
    with pytest.warns(UserWarning, match="calibration nodes"):
        assert model.predict_set(per_class=True).all() and model.predict_table(per_class=True).shape[0]


def test_estimator_specific_attributes(fitted_models, table_graph):
    auto, gasso = fitted_models["AutoGNN"], fitted_models["GASSO"]
    assert auto.leaderboard_.index.tolist() == BACKBONES
    leaderboard_columns = "weight val_accuracy val_nll temperature dropout weight_decay folds seconds"
    assert set(leaderboard_columns.split()) <= set(auto.leaderboard_) and {"member", "fold"} <= set(
        auto.history_
    )
    assert list(auto.uncertainty_sources(graph=table_graph)) == ["architecture", "hyperparameters"]
    suggestions = auto.label_next(n=2, graph=table_graph)
    assert list(suggestions) == ["prediction", "confidence", "uncertainty_total"] and len(suggestions) == 2
    for labels in (suggestions["prediction"], suggestions["prediction"].to_dict()):
        more = auto.with_labels(labels=labels)
        assert isinstance(more, hg.Graph) and (more.labels >= 0).sum() == (table_graph.labels >= 0).sum() + 2
    for model in (auto, gasso):
        edges = model.edge_table(graph=table_graph)
        assert list(edges) == ["source", "target", "belief"] and len(edges) == table_graph.num_edges
    assert list(gasso.architecture_) == [*OPERATIONS[:-1], "sage"]
    for name in ("DARTS", "GDAS", "ASAP", "XNAS", "GraphNAS"):
        assert fitted_models[name].architecture_.loc["0→1"].max() == 1
    for name in ("HyperUGCN", "STGCN"):
        assert fitted_models[name].hyperparameters_.keys() == SELF_TUNING_SETTINGS["init"].keys()
    assert fitted_models["GKDEGCN"].vacuity(graph=table_graph).index.equals(table_graph.ids)


def test_callback_can_query_model_at_each_epoch(fitted_models, table_graph):
    callback_records = []

    def record_epoch(model, epoch):
        callback_records.append(
            (epoch, model.architecture_.iloc[0, 0], len(model.edge_table()), len(model.predict()))
        )

    model = clone(fitted_models["GASSO"]).set_params(schedule="joint").fit(table_graph, callback=record_epoch)
    operation_weights = model.history_["share 0→1 gcn"]
    assert callback_records == [
        (epoch, share, table_graph.num_edges, table_graph.num_nodes)
        for epoch, share in operation_weights.items()
    ]
    epochs = []
    auto = hg.AutoGNN(backbones=["no graph"], epochs=2, verbose=False)
    auto.fit(table_graph, lambda model, epoch: epochs.append(epoch))
    assert epochs == auto.history_.index.tolist()


@pytest.mark.parametrize(
    "settings",
    [{"structure": name} for name in ("hidden", "features", "similarity", None)]
    + [{"schedule": "architecture first"}, {"random_state": None, "device": "auto", "patience": None}],
)
def test_gasso_accepts_documented_settings(settings, table_graph):
    model = hg.GASSO(epochs=2, warmup=1, hidden=4, verbose=False).set_params(**settings)
    assert model.fit(table_graph.to_pyg()).predict_proba(table_graph.to_pyg()).shape == (
        table_graph.num_nodes,
        len(CLASSES),
    )


def test_graph_attributes_and_constructors(tmp_path):
    nodes = pd.DataFrame({"key": [*"abcd"], "y": ["p", "q", None, "q"], "x": [1.5, 2, 3, 5], "z": [*"uuvv"]})
    nodes["part"] = ["train", "val", None, "test"]
    edges = pd.DataFrame({"one": [*"abc"], "other": [*"bcd"], "w": [1.0, 2, 3]})
    options = {"label": "y", "ignore": ["z"], "split": "part", "features": np.eye(4)}
    graph = hg.read_graph(
        nodes=nodes, edges=edges, id="key", source="one", target="other", weight="w", **options
    )
    assert isinstance(graph, hg.Graph) and (graph.num_nodes, graph.num_edges) == (4, 3)
    assert (
        graph.ids.tolist() == [*"abcd"] and graph.classes.tolist() == ["p", "q"] and list(graph.table) == ["x"]
    )
    assert graph.labels.tolist() == [0, 1, -1, 1] and graph.matrix.shape == (4, 4)
    assert [part.tolist() for part in (graph.split.train, graph.split.val, graph.split.test)] == [[0], [1], [3]]
    assert graph.notes and graph.name in repr(graph)
    assert "4 nodes" in repr(graph.describe()) and "<table" in graph._repr_html_()
    assert len(graph.with_split(train=None, val=1, test=0.0, seed=2).split.train) == 2
    assert graph.take(np.array([1, 2])).edges.tolist() == [[0], [1]] and graph.to_scipy().sum() == 6

    network = nx.from_pandas_edgelist(edges, "one", "other", "w")
    nx.set_node_attributes(network, {row["key"]: row[1:].dropna().to_dict() for _, row in nodes.iterrows()})
    nx.write_graphml(network, tmp_path / "graph.graphml")
    np.save(tmp_path / "features.npy", np.eye(4))
    adjacency, labels = nx.to_scipy_sparse_array(network, weight="w"), nodes["y"]
    more = {
        "features": sp.eye_array(4),
        "weights": [1, 2, 3],
        "ids": graph.ids,
        "split": graph.split,
        "name": "n",
    }
    for equal_graph in (
        graph,
        hg.Graph.from_networkx(graph=network, weight="w", **options | {"features": tmp_path / "features.npy"}),
        hg.read_graph(tmp_path / "graph.graphml", weight="w", **options),
        hg.read_graph(nodes, adjacency, id="key", **options),
        hg.Graph.from_arrays(edges=graph.edges, labels=labels, **more),
        hg.Graph.from_arrays(adjacency, labels),
        hg.Graph.from_pyg(data=graph.to_pyg()),
    ):
        assert equal_graph.edges.tolist() == [[0, 1, 2], [1, 2, 3]] and equal_graph.weights.tolist() == [
            1,
            2,
            3,
        ]
        assert equal_graph.labels.tolist() == [0, 1, -1, 1]


def test_public_dataset_names():
    assert len(hg.load_dataset(name="digits", split="random", seed=1).split.test) == 270
    assert hg.load_dataset("synthetic").num_nodes == 600
    with pytest.raises(ValueError, match="no data set") as error:
        hg.load_dataset("none")
    names = "cora citeseer pubmed photo computers physics corafull polblogs texas actor chameleon_filtered"
    assert all(name in str(error.value) for name in [*names.split(), "minesweeper", "ogbn-arxiv"])


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Runs the console script in process, in a directory with two tables, and returns its stdout."""
    monkeypatch.chdir(tmp_path)
    nodes = pd.read_csv(NODES_PATH)
    nodes.assign(part=np.resize(["train", "train", "val", "test"], len(nodes))).to_csv("nodes.csv", index=False)
    pd.read_csv(EDGES_PATH).assign(calls=2).to_csv("edges.csv", index=False)
    for name in ("AutoGNN", "GASSO"):
        monkeypatch.setattr(hg, name, partial(getattr(hg, name), epochs=2))
    np.save("more.npy", np.random.default_rng(0).random((len(nodes), 2)))

    def run_command(line):
        monkeypatch.setattr(sys, "argv", ["hypergnn", *line.split()])
        with pytest.raises(SystemExit) as exit_info:
            entry_points(group="console_scripts")["hypergnn"].load()()
        assert exit_info.value.code == 0
        return capsys.readouterr().out

    return run_command


def test_fit_and_predict_with_every_flag(run_cli):
    common_flags = "--id name --source source --target target --weight calls --features more.npy --ignore bio"
    common_flags += " --ignore city --coverage 0.8 --device cpu --force"
    fit_flags = "--label topic --split part --method auto --time-budget 600 --backend local --seed 3"
    run_cli(f"fit nodes.csv edges.csv --out run {fit_flags} {common_flags}")
    run_cli(f"predict run/model.hgnn nodes.csv edges.csv --out again.csv {common_flags}")
    table = pd.read_csv("run/predictions.csv")
    assert list(table)[: len(TABLE_COLUMNS) + 1] == ["name", *TABLE_COLUMNS] and pd.read_csv(
        "again.csv"
    ).equals(table)
    assert Path("run/predictions.csv").read_bytes().startswith(b"name,prediction,")
    assert all(set(json.loads(cell)) <= set(CLASSES) for cell in table["prediction_set"])
    assert list(pd.read_csv("run/edge_beliefs.csv")) == ["source", "target", "belief"]
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics.keys() >= METRIC_NAMES | {"split", "nodes"}
    assert (metrics["method"], metrics["seed"], metrics["on"]) == ("AutoGNN", 3, "test")
    assert Path("run/report.html").read_text(encoding="utf-8").startswith("<!doctype html>")


def test_dataset_demo_and_reproduce_commands(run_cli):
    run_cli("fit --dataset synthetic --split random --method gasso --out run")
    assert type(hg.load("run/model.hgnn")).__name__ == "GASSO"
    assert all(flag in run_cli("demo --help") for flag in ("--out", "--force"))
    listed = {line.split()[0] for line in run_cli("reproduce").splitlines()}
    parts = {
        "hyperu": "curves ablation splits starts",
        "gasso": "large splits",
        "denoising": "curves",
        "selection": "",
        "auto": "noise featureless ablation sets unknown labelling optuna",
        "speed": "fits products",
        "scale": "sampling auto reading",
    }
    assert listed >= {
        "structure-learner",
        *parts,
        *(f"{name}-{part}" for name in parts for part in parts[name].split()),
    }
    Path("results").mkdir()
    Path("results/hyperu.csv").write_text("method,dataset,seed\nGCN,cora,0\n")
    reproduce_command = (
        "reproduce hyperu --method GCN --dataset cora --out results --jobs 1 --backend local --device cpu"
    )
    assert all("1 earlier" in run_cli(f"{reproduce_command} {seeds}") for seeds in ("--seed 0", "--seeds 1"))


def test_invalid_input_gives_one_line_and_exit_status_1(tmp_path):
    program = shutil.which("hypergnn", path=Path(sys.executable).parent)
    process = subprocess.run([program, "fit", "--out", tmp_path], capture_output=True, text=True)
    assert process.returncode == 1 and len(process.stderr.splitlines()) == 1
