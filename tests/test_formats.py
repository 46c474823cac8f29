"""Models saved by earlier releases give their stored outputs, on the fitted graph and on a later one."""

import functools
import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import hypergnn as hg
from hypergnn.auto import reweighting
from hypergnn.diagnostics import explanation
from hypergnn.io import migrations

FORMATS_DIRECTORY = Path(__file__).parent / "formats"
MAKE = runpy.run_path(str(FORMATS_DIRECTORY / "make.py"))
MODEL_PATHS = sorted(FORMATS_DIRECTORY.glob("*/*.hgnn"))
LARGE_MODEL_PATHS = sorted(FORMATS_DIRECTORY.glob("1-*.hgnn"))

# The graphs have ignored columns and repeated edges on purpose.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def get_test_id(path):
    return f"{path.parent.name}-{path.stem}"


@functools.cache
def read_archives(directory):
    """The stored outputs in a directory, by model name and then by output name."""
    outputs = {}
    for path in directory.glob("*.npz"):
        with np.load(path) as archive:
            for key in archive:
                model_name, output_name = key.split()
                outputs.setdefault(model_name, {})[output_name] = archive[key]
    return outputs


def assert_stored_outputs(model, path, is_later):
    stored = read_archives(path.parent)[path.stem]
    output_names = [name for name in stored if name.startswith("later_") == is_later]
    assert ("later_probabilities" if is_later else "probabilities") in output_names
    for name, actual in MAKE["compute_outputs"](model, MAKE["MODELS"][path.stem], output_names).items():
        assert actual.shape == stored[name].shape, name
        if name == "sets":  # the node that set the threshold sits exactly on it
            assert (actual != stored[name]).sum() <= 1
        else:
            np.testing.assert_allclose(actual, stored[name], atol=1e-5, rtol=0, err_msg=name)


@pytest.mark.parametrize("path", MODEL_PATHS, ids=get_test_id)
def test_outputs_on_fitted_graph_match_before_and_after_saving_again(path, tmp_path):
    loaded = MAKE["load_model"](path)
    loaded.save(tmp_path / "copy.hgnn")
    for model in (loaded, MAKE["load_model"](tmp_path / "copy.hgnn")):
        assert type(model).__name__ == MAKE["MODELS"][path.stem].estimator_name
        assert_stored_outputs(model, path, is_later=False)


@pytest.mark.parametrize("path", MODEL_PATHS, ids=get_test_id)
def test_outputs_on_later_graph_match(path):
    assert_stored_outputs(MAKE["load_model"](path), path, is_later=True)


@pytest.mark.parametrize("path", LARGE_MODEL_PATHS, ids=lambda path: path.stem)
def test_large_format_1_model_on_fitted_graph(path):
    graph = hg.read_graph(FORMATS_DIRECTORY / "nodes.csv", FORMATS_DIRECTORY / "edges.csv", label=None)
    expected = pd.read_csv(FORMATS_DIRECTORY / "expected.csv")[path.stem]
    actual = hg.load(path, device="cpu").predict_proba(graph)[:, 0]
    np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("path", LARGE_MODEL_PATHS, ids=lambda path: path.stem)
def test_large_format_1_model_on_later_graph(path):
    actual = hg.load(path, device="cpu").predict_proba(MAKE["build_graph"]("csv", is_later=True))
    with np.load(FORMATS_DIRECTORY / "later.npz") as archive:
        np.testing.assert_allclose(actual, archive[f"{path.stem} later_probabilities"], atol=1e-5, rtol=0)


def test_format_1_model_keeps_its_subsample_of_hub_neighbors(monkeypatch, tmp_path):
    """`hubs.npz` holds the output of the format 2 release, with its hub degree set to 4."""
    monkeypatch.setattr(reweighting, "HUB_DEGREE", 4)
    with np.load(FORMATS_DIRECTORY / "hubs.npz") as archive:
        expected = archive["probabilities"]
    MAKE["load_model"](FORMATS_DIRECTORY / "1" / "cleaned.hgnn").save(tmp_path / "copy.hgnn")
    model = MAKE["load_model"](tmp_path / "copy.hgnn")
    actual = model.predict_proba(MAKE["build_noisy_graph"](is_later=False))
    np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=0)

    model.network_.reweighter.score.samples_within_row.fill_(True)
    assert abs(model.predict_proba(MAKE["build_noisy_graph"](is_later=False)) - expected).max() > 1e-3


def test_every_configured_model_is_stored():
    assert {path.stem for path in MODEL_PATHS} == set(MAKE["MODELS"])


def test_cleaned_model_has_active_edge_reweighting():
    """Otherwise no stored output would depend on edge reweighting. The check reads the file, not the model."""
    tensors = load_file(FORMATS_DIRECTORY / "1" / "cleaned.hgnn")
    assert tensors["cleaner.power"] > 0 and tensors["cleaner.smoothness"] > 0


@pytest.mark.parametrize(
    "path", sorted(FORMATS_DIRECTORY.glob("*/scorers/*.hgnn")), ids=lambda path: f"{path.parts[-3]}-{path.stem}"
)
def test_saved_scorer_gives_its_stored_answers(path):
    stored = json.loads(path.with_suffix(".json").read_text())
    compute_outputs = runpy.run_path(str(FORMATS_DIRECTORY / "make_scorers.py"))["compute_outputs"]
    for actual, expected in zip(
        compute_outputs(hg.load(path), stored["query"]), stored["outputs"], strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=0)


def test_released_default_portfolio_loads_as_the_current_default(monkeypatch):
    path = FORMATS_DIRECTORY / "2" / "reading.hgnn"
    listed = hg.load(path)
    assert list(listed.backbones) != list(hg.AutoGNN().backbones)
    monkeypatch.setattr(migrations, "_RELEASED_PORTFOLIO", ", ".join(listed.backbones))
    model = hg.load(path)
    assert model.backbones == hg.AutoGNN().backbones
    pd.testing.assert_frame_equal(model.leaderboard_, listed.leaderboard_)


@pytest.mark.parametrize(
    "name", ["auto_cross_fitted", "cleaned", "reading", "gats", "member_gasso", "hyperu", "gasso_weighted"]
)
@pytest.mark.parametrize("node", [90, 91])
def test_explanation_on_first_hop_matches_whole_graph(name, node, monkeypatch):
    """The stored models stand in for fitted ones of every kind."""
    model, graph = (
        MAKE["load_model"](FORMATS_DIRECTORY / "2" / f"{name}.hgnn"),
        MAKE["MODELS"][name].build_graph(),
    )
    baselines, predict = [], explanation.Occlusion.predict_without

    def record_baseline(*arguments):
        baselines.append((outputs := predict(*arguments))[0, 0].max())
        return outputs

    def compute_effects(node_budget):
        monkeypatch.setattr(explanation, "NODE_BUDGET", node_budget)
        table = model.explain(graph.ids[node], graph)
        assert baselines[-1] == pytest.approx(table.attrs["value"], abs=1e-5)
        return (
            table.astype({"name": str})
            .query("kind != 'neighbour column'")
            .set_index(["kind", "name"])["effect"]
        )

    monkeypatch.setattr(explanation.Occlusion, "predict_without", record_baseline)
    expected, actual = compute_effects(10**9), compute_effects(1)
    assert (actual - expected).abs().sum() < 0.1 * expected.abs().sum()
