"""Behavior inherited from the estimator base class, and the model file."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch_geometric.data import Data

import hypergnn as hg
from hypergnn.io.storage import read_model, write_model


def test_pyg_data_and_graph_give_equal_predictions(make_estimator, graph):
    np.testing.assert_array_equal(
        make_estimator("GCN").fit(graph.to_pyg()).predict_proba(),
        make_estimator("GCN").fit(graph).predict_proba(),
    )


def test_unlabeled_nodes_are_predicted_and_in_no_split(make_estimator, graph):
    data = graph.to_pyg()
    data = Data(x=data.x, edge_index=data.edge_index, y=data.y.where(torch.arange(150) % 3 > 0, -1))
    model = make_estimator("GCN").fit(data)
    parts = [model.split_.train, model.split_.val, model.split_.test]
    assert [len(part) for part in parts] == [60, 25, 15] and (np.concatenate(parts) % 3 > 0).all()
    assert (model.predict() == graph.labels)[::3].mean() > 0.8


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("GCN", {"epochs": 0}, "epochs must be"),
        ("GCN", {"dropout": 1}, "dropout must be"),
        ("GCN", {"device": "abacus"}, "abacus"),
        ("GASSO", {"operations": ["gnc"]}, "Choose from gcn"),
        ("GASSO", {"structure": "x"}, "structure cannot be"),
        ("HyperUGCN", {"init": {"drop": 0.1}}, "unknown key"),
        ("HyperUGCN", {"init": {"weight_decay": 1}}, "weight_decay from"),
    ],
)
def test_invalid_setting_is_named_and_previous_fit_is_kept(make_estimator, graph, name, settings, message):
    model = make_estimator(name, epochs=4).fit(graph)
    before = model.predict_proba()
    with pytest.raises(ValueError, match=message):
        model.set_params(**settings).fit(graph)
    np.testing.assert_array_equal(model.predict_proba(), before)


def test_predict_set_without_calibration_nodes_names_calibration_size(make_estimator, graph):
    with pytest.raises(ValueError, match="calibration_size"):
        make_estimator("GCN").fit(graph).predict_set()


def test_patience_none_disables_early_stopping(make_estimator, graph):
    settings = {"epochs": 80, "learning_rate": 0.2, "weight_decay": 0}
    assert len(make_estimator("GCN", patience=2, **settings).fit(graph).history_) < 80
    assert len(make_estimator("GCN", patience=None, **settings).fit(graph).history_) == 80


def test_learned_hyperparameters_initialize_another_fit(make_estimator, graph):
    learned = make_estimator("HyperUGCN").fit(graph).hyperparameters_
    frozen = make_estimator("HyperUGCN", init=learned, hyper_learning_rate=0).fit(graph).hyperparameters_
    assert frozen["dropout"] == pytest.approx(learned["dropout"], abs=1e-5)
    assert frozen["weight_decay"] == pytest.approx(learned["weight_decay"], rel=1e-3)


def test_edge_table_lists_each_edge_once_and_downweights_inter_class_edges(make_estimator, graph):
    model = make_estimator("GASSO", epochs=60, patience=None).fit(graph)
    for input_graph in (graph, graph.replace_edges(graph.edges[:, ::2])):
        table = model.edge_table(input_graph)
        assert sorted(table[["source", "target"]].to_numpy().tolist()) == input_graph.edges.T.tolist()
        assert table["belief"].is_monotonic_increasing
        is_inter_class = graph.labels[table["source"]] != graph.labels[table["target"]]
        assert table["belief"][is_inter_class].mean() < 0.8 * table["belief"][~is_inter_class].mean()


def test_saved_model_predicts_identically_in_new_process(make_estimator, tmp_path):
    graph, names = hg.load_dataset("synthetic"), ["HyperUGCN", "GASSO", "GCN"]
    models = [make_estimator(name).fit(graph) for name in names]
    for name, model in zip(names, models, strict=True):
        model.save(tmp_path / name)
    script = f"""
import hypergnn as hg, numpy as np, sys
np.save("out.npy", [hg.load(name, device="cpu").predict_proba(hg.load_dataset("synthetic")) for name in {names}])
assert "nbdev" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), [model.predict_proba() for model in models])


def test_corrupt_foreign_and_newer_files_are_rejected(make_estimator, graph, tmp_path):
    make_estimator("GCN").fit(graph).save(valid_path := tmp_path / "good")
    contents, tensors, file_bytes = read_model(valid_path), {"weight": torch.ones(2)}, valid_path.read_bytes()
    (tmp_path / "cut").write_bytes(file_bytes[:-100])
    (tmp_path / "flipped").write_bytes(file_bytes[:2000] + bytes([file_bytes[2000] ^ 1]) + file_bytes[2001:])
    torch.save(tensors, tmp_path / "pickle")
    save_file(tensors, tmp_path / "foreign")
    save_file(tensors, tmp_path / "newer", {"hypergnn": json.dumps({"format": 99})})
    write_model(tmp_path / "unknown", contents | {"estimator": "os.system"})
    write_model(tmp_path / "mismatched", contents | {"settings": {"hidden": 5}})
    messages = dict.fromkeys(["cut", "pickle", "foreign"], "not a hypergnn model") | {
        "flipped": "flipped is damaged"
    }
    for name, message in (
        messages | {"newer": "Upgrade", "unknown": "does not have", "mismatched": "does not match"}
    ).items():
        with pytest.raises(ValueError, match=message):
            hg.load(tmp_path / name)


@pytest.mark.parametrize("name", ["GCN", "HyperUGCN", "GASSO", "AutoGNN"])
def test_save_stores_fit_time_settings(name, make_estimator, graph, tmp_path):
    model = make_estimator(name, epochs=4).fit(graph)
    expected = model.predict_proba()
    for _ in range(2):  # a loaded model too
        model.set_params(hidden=8).save(tmp_path / "model")
        np.testing.assert_array_equal(model.predict_proba(graph), expected)
        model = hg.load(tmp_path / "model", device="cpu")
        assert model.hidden == 16
    np.testing.assert_array_equal(model.predict_proba(graph), expected)


def test_default_portfolio_can_be_pickled_after_a_fit(graph):
    model = hg.AutoGNN(epochs=1, time_budget=0.5, verbose=False).fit(graph)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(), model.predict_proba())
