"""Invalid settings, arguments and sizes raise errors that name them, before any large allocation."""

import json
import math
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from torch_geometric.nn import SAGEConv

import hypergnn as hg
from hypergnn.estimator.settings import estimate_min_weights, get_memory_limit
from hypergnn.loading import ESTIMATORS

FORMATS_DIRECTORY = Path(__file__).parent / "formats"


@pytest.fixture(scope="module")
def model(make_estimator, graph):
    return make_estimator("GCN", epochs=2, calibration_size=0.5).fit(graph)


@pytest.fixture
def address_space_limit():
    """Sets RLIMIT_AS to current usage plus 1 GiB, so that a missing check cannot exhaust the memory."""
    if sys.platform != "linux":
        pytest.skip("needs RLIMIT_AS on Linux")
    process = psutil.Process()
    previous_limits = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 2**30, previous_limits[1]))
    yield
    process.rlimit(psutil.RLIMIT_AS, previous_limits)


@pytest.mark.parametrize(
    "name",
    ["GAT", "EnsembleGCN", "CaGCNst", "DARTS", "GraphNAS", "HyperUGCN", "GASSO", "AutoGNN", "SelfTuningGNN"],
)
def test_every_setting_rejects_wrong_type(make_estimator, graph, name):
    for setting in ESTIMATORS[name]().get_params():
        for value in ("ten", np.ones((2, 2)), object()):
            with pytest.raises(ValueError, match=setting):
                make_estimator(name, **{setting: value}).fit(graph)


@pytest.mark.parametrize(
    "settings",
    [
        {"epochs": True},
        {"learning_rate": math.nan},
        {"learning_rate": 1e300},
        {"random_state": 2**64},
        {"layers": 10**9},
        {"draws": 10**12},
        {"components": 10**6},
        {"device": "meta"},
        {"init": {"dropout": "high"}},
        {"init": {"edge_dropout": [0.1, 0.2]}},
        {"init": {"weight_decay": [1e-4]}},
    ],
    ids=str,
)
def test_out_of_range_setting_is_named(make_estimator, graph, address_space_limit, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        make_estimator("HyperUGCN", **settings).fit(graph)


def test_unusual_valid_settings_are_accepted(make_estimator, graph):
    settings = {
        "hidden": np.int64(4),
        "epochs": 2,
        "dropout": 0,
        "verbose": np.False_,
        "random_state": 2**64 - 1,
    }
    assert make_estimator("GCN", **settings).fit(graph).seed_ == 2**64 - 1
    assert len(make_estimator("GCN", epochs=10**18, patience=1, learning_rate=1).fit(graph).history_) < 100


def test_invalid_argument_is_named(model, graph, tmp_path):
    for method in (model.predict_set, model.predict_table, model.evaluate, model.summary, model.report):
        for coverage in ("90%", 90, None, math.nan, [0.9]):
            with pytest.raises(ValueError, match="coverage must lie"):
                method(coverage=coverage)
    for method, name in [
        (model.predict_set, "per_class"),
        (model.evaluate, "on"),
        (model.save, "path"),
        (hg.load, "path"),
    ]:
        with pytest.raises(ValueError, match=f"^{name} "):
            method(**{name: np.ones(2)})
    with pytest.raises(ValueError, match="callback"):
        model.fit(graph, "print")
    with pytest.raises(OSError, match="it is a directory"):
        model.save(tmp_path)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {"hidden": 100_000}) for name in ("HyperUGCN", "GASSO", "DARTS", "ARMA", "DropEdge")),
        ("AutoGNN", {"hidden": 100_000, "backbones": hg.AutoGNN().backbones}),
        ("GCN", {"hidden": 10_000, "layers": 3}),  # exceeds only RLIMIT_AS
        ("GASSO", {"layers": 1000, "wiring": "dense"}),
        ("EnsembleGCN", {"members": 1000, "layers": 1000}),
    ],
    ids=str,
)
def test_weights_exceeding_memory_limit_are_rejected(
    make_estimator, graph, address_space_limit, name, settings
):
    assert get_memory_limit() < 1.1 * 2**30
    with pytest.raises(MemoryError, match=f"{name} with hidden=.* needs at least"):
        make_estimator(name, **settings).fit(graph)


@pytest.mark.parametrize("name", ["GCN", "ARMA", "EnsembleGCN", "HyperUGCN", "GASSO"])
def test_parameter_count_estimate_is_lower_bound(make_estimator, model, monkeypatch, name):
    monkeypatch.setattr("hypergnn.estimator.settings.MATRIX_OVERHEAD", 0)
    estimator = make_estimator(name, hidden=100, layers=4)
    parameter_count = sum(
        weight.numel() for weight in estimator._build_member(12, model.pipeline_.target).parameters()
    )
    assert parameter_count / 4 < estimate_min_weights(name, estimator.get_params(), 12) <= parameter_count


@pytest.mark.parametrize(
    ("name", "key_path", "value"),
    [
        *((name, "settings hidden", 10**8) for name in ("gcn", "auto")),
        *((name, "settings hidden", 100_000) for name in ("hyperu", "gasso", "arma")),
        ("gcn", "settings layers", 10**9),
        ("gcn", "settings dropout", "half"),
        ("gcn", "encoding matrix_width", 10**9),
        ("ensemblegcn", "settings members", 10**9),
        ("dropgcn", "settings draws", 10**12),
        ("auto", "draws", 10**12),
        ("auto", "leaderboard folds", [10**9] * 9),
        ("gasso", "settings operations", 7),
        ("gcn", "settings", None),
    ],
)
def test_edited_header_is_rejected_with_file_name(tmp_path, address_space_limit, name, key_path, value):
    with safe_open(path := FORMATS_DIRECTORY / "1" / f"{name}.hgnn", "numpy") as file:
        part = header = json.loads(file.metadata()["hypergnn"])
    *parents, key = key_path.split()
    for parent in parents:
        part = part[parent]
    part[key] = value[: len(part[key])] if key == "folds" else value
    save_file(load_file(path), tmp_path / "edited", {"hypergnn": json.dumps(header)})
    with pytest.raises(ValueError, match=r"edited (does not match|is not a hypergnn model)"):
        hg.load(tmp_path / "edited", {"sage": SAGEConv})
