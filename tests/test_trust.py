"""Sets, decisions, explanations, drift, novelty, label issues and updates, through real models."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import hypergnn as hg
from hypergnn.data.examples import PARTS
from hypergnn.data.synthetic import make_synthetic_graph

MEMBERS = ["linear", "trees", "quick neighbours", "no graph"]


def build_account_tables(seed=0, size=800):
    """The label is "yes" if Days_Open < 12 or the only neighbor is risky. The other columns are noise."""
    rng = np.random.default_rng(seed)
    nodes = pd.DataFrame(
        {"id": [f"a{seed}-{number}" for number in range(size)], "Days_Open": rng.uniform(0, 100, size)}
    )
    nodes = nodes.assign(
        risky=rng.random(size) < 0.12, city=rng.choice([*"vwxyz"], size), size=rng.normal(size=size)
    )
    nodes["bad"] = np.where(
        (nodes["Days_Open"] < 12) | nodes["risky"].to_numpy()[np.arange(size) ^ 1], "yes", "no"
    )
    return nodes, pd.DataFrame({"source": nodes["id"][::2].to_numpy(), "target": nodes["id"][1::2].to_numpy()})


@pytest.fixture(scope="module")
def model(make_estimator):
    return make_estimator("AutoGNN", backbones=MEMBERS, clean=False).fit(
        hg.read_graph(*build_account_tables(), label="bad").with_split(0.5, 0.3, 0.2)
    )


@pytest.fixture(scope="module")
def loaded(model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("trust") / "model.hgnn")
    return hg.load(path)


def test_sets_contain_top_class_unless_allow_empty(model):
    sets, smallest = model.predict_set(coverage=0.6), model.predict_set(coverage=0.6, allow_empty=True)
    assert sets[np.arange(800), model.predict_proba().argmax(1)].all() and not smallest.any(1).all()


def test_explain_ranks_true_cause_first_with_actual_effect(model):
    nodes, edges = build_account_tables()
    has_risky_partner = nodes["risky"].to_numpy()[np.arange(800) ^ 1]
    for row in np.flatnonzero((nodes["Days_Open"] < 8) & ~has_risky_partner)[:5]:
        first = model.explain(nodes["id"][row]).iloc[0]
        assert (first["kind"], first["name"]) == ("column", "Days_Open") and first["effect"] < -0.3
    for row in np.flatnonzero((nodes["Days_Open"] > 30) & has_risky_partner)[:5]:
        table = model.explain(nodes["id"][row])
        causes = {("neighbour column", "risky"), ("neighbour", nodes["id"][row ^ 1])}
        assert set(zip(table["kind"][:2], table["name"][:2], strict=True)) == causes
    row = next(row for row in model.split_.test if has_risky_partner[row])
    graph_without_edge = hg.read_graph(nodes, edges.drop(row // 2), label="bad")
    actual_effect = (model.predict_proba(graph_without_edge) - model.predict_proba())[
        row, model.predict_proba()[row].argmax()
    ]
    assert model.explain(nodes["id"][row]).set_index("name")["effect"][nodes["id"][row ^ 1]] == pytest.approx(
        actual_effect, abs=0.01
    )
    with pytest.raises(ValueError, match='no node "nobody"'):
        model.explain("nobody")


@pytest.mark.filterwarnings("ignore:.*drifted")
@pytest.mark.parametrize("kind", ["column", "neighbour column"])
def test_column_effect_equals_change_from_blanking_those_cells(model, kind):
    nodes, edges = build_account_tables()
    is_young = nodes["Days_Open"].to_numpy() < 8
    row = next(row for row in model.split_.test if is_young[row] and not nodes["risky"][row ^ 1])
    is_blanked = (nodes.index == row) == (kind == "column")
    blanked = hg.read_graph(nodes.assign(Days_Open=nodes["Days_Open"].mask(is_blanked)), edges, label="bad")
    expected = (model.predict_proba(blanked) - model.predict_proba())[row, 1]
    table = model.explain(nodes["id"][row])
    assert table.columns.name == 'probability of "yes"'
    assert table.set_index(["kind", "name"])["effect"][kind, "Days_Open"] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("name", "change"),
    [("Days_Open", lambda days: days * 86_400), ("size", lambda _: np.nan), ("city", lambda city: city + "2")],
)
def test_drift_names_column_and_predict_warns_once(loaded, name, change):
    nodes, edges = build_account_tables(1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        loaded.predict_table(
            later_graph := hg.read_graph(nodes.assign(**{name: change(nodes[name])}), edges, label="bad")
        )
        assert (
            sum("has drifted" in str(warning.message) and name in str(warning.message) for warning in caught)
            == 1
        )
        assert set(loaded.drift(later_graph).query("alarm")["name"]) - {"prediction"} == {name}


@pytest.mark.filterwarnings("error")
def test_drift_has_no_false_alarm_and_detects_missing_edges(loaded):
    for seed in range(1, 11):
        loaded.predict(
            hg.read_graph(*build_account_tables(seed, 100 * seed), label="bad" if seed % 2 else None)
        )
    nodes, edges = build_account_tables(1)
    assert loaded.drift(hg.read_graph(nodes, edges[:50], label="bad")).iloc[0][["name", "alarm"]].tolist() == [
        "degree",
        True,
    ]


def test_novelty_is_p_value_that_detects_outlier(loaded):
    nodes, edges = build_account_tables(2, 2000)
    nodes.loc[0, ["Days_Open", "size"]] = 400, 9
    p_values = loaded.novelty(hg.read_graph(nodes, edges, label=None))
    assert p_values.iloc[0] == p_values.min() < 0.01 and 0.01 < (p_values <= 0.05).mean() < 0.11


def test_format_1_model_reports_unsupported_methods():
    directory = Path(__file__).parent / "formats"
    old_value, graph = (
        hg.load(directory / "1-auto.hgnn"),
        hg.read_graph(directory / "nodes.csv", directory / "edges.csv", label=None),
    )
    for method in (old_value.drift, old_value.novelty, partial(old_value.decide, capacity=3)):
        with pytest.raises(ValueError, match="holds no summaries"):
            method(graph)


def test_decide_by_capacity_precision_and_costs(model, loaded):
    later_graph = hg.read_graph(*build_account_tables(3), label="bad")
    is_bad, unlabeled_graph = (
        pd.Series(later_graph.labels == 1, later_graph.ids),
        later_graph.replace_examples(y=np.full(800, -1)),
    )
    top = loaded.decide(unlabeled_graph, capacity=50)
    assert top["flag"].tolist() == [True] * 50 + [False] * 750 and top["probability"].is_monotonic_decreasing
    assert (
        top.attrs["positive"] == "yes"
        and top.attrs["hits_low"] <= is_bad[top.index[:50]].sum() <= top.attrs["hits_high"]
    )
    precise = loaded.decide(unlabeled_graph, precision=0.8)
    assert is_bad[precise.index[precise["flag"]]].mean() > 0.75 and precise["flag"].sum() > 100
    high_cost_count, low_cost_count = (
        loaded.decide(unlabeled_graph, costs={"missed": cost, "false_alarm": 1})["flag"].sum()
        for cost in (200, 0.01)
    )
    assert (
        high_cost_count > low_cost_count
        and len(model.decide(capacity=1, positive="no", among=["a0-1", "a0-2"])) == 2
    )
    for invalid_arguments in (
        {},
        {"precision": 80},
        {"capacity": 1, "precision": 0.5},
        {"costs": {"miss": 1}},
        {"capacity": 1, "positive": "x"},
    ):
        with pytest.raises(ValueError, match=r"exactly one|must be|Choose from"):
            model.decide(**invalid_arguments)


@pytest.mark.parametrize(("no_fraction", "expected_positive"), [(0.46, "yes"), (0.54, "yes"), (0.2, "no")])
def test_decide_and_summary_use_same_positive_class(no_fraction, expected_positive):
    nodes, edges = build_account_tables(size=4000)
    nodes["bad"] = np.where(nodes["Days_Open"] < 100 * no_fraction, "no", "yes")
    model = hg.AutoGNN(backbones=["linear"]).fit(hg.read_graph(nodes, edges, label="bad"))
    assert model.decide(capacity=5).attrs["positive"] == model.summary().positive_class[0] == expected_positive


def test_label_issues_finds_flipped_labels(make_estimator):
    graph = make_synthetic_graph(0.8, 20, nodes=300, classes=3, degree=8)
    is_flipped = np.arange(300) % 10 == 0
    noisy = graph.replace_examples(y=(graph.labels + is_flipped) % 3)
    issues = make_estimator("AutoGNN", backbones=["linear"], epochs=10).fit(noisy).label_issues()
    assert (
        issues["score"].is_monotonic_decreasing
        and roc_auc_score(is_flipped, issues["score"].sort_index()) > 0.97
    )
    assert (issues["suggested"][:20] == graph.labels[issues.index[:20]]).all()


def test_cross_validate_scores_each_fold_and_leaves_model_unfitted(make_estimator, graph):
    table = (unfitted := make_estimator("GCN")).cross_validate(graph, folds=3)
    assert len(table) == 3 and table["accuracy"].min() > 0.8 and not hasattr(unfitted, "pipeline_")


def list_fold_ids(model):
    """The ids that each cross-fitting fold held out."""
    entry = model.pipeline_.match(model.graph_).entry
    folds = np.where(entry < 0, -1, model.pipeline_.record.model_fold[entry])
    return [set(model.graph_.ids[folds == fold]) for fold in range(folds.max() + 1)]


@pytest.mark.parametrize("name", ["AutoGNN", "HyperUGCN", "GASSO", "GCN"])
def test_update_preserves_splits_and_warm_starts(name, make_estimator, tmp_path):
    full_graph = make_synthetic_graph(0.6, 12, nodes=300, classes=3, degree=6)
    first = make_estimator(name, calibration_size=0.5).fit(full_graph.take(np.flatnonzero(np.arange(300) % 5)))
    first.save(tmp_path / "model.hgnn")
    second = hg.load(tmp_path / "model.hgnn").update(full_graph)
    for part in PARTS:
        before, after = (
            first.graph_.ids[getattr(first.split_, part)],
            full_graph.ids[getattr(second.split_, part)],
        )
        assert set(before) < set(after)
    assert second.score() > 0.85 and (name == "GCN" or len(second.history_) < len(first.history_) / 3)
    old_folds, new_folds = (list_fold_ids(fitted) for fitted in (first, second))
    assert len(old_folds) == (4 if name == "AutoGNN" else 0)
    for old_ids, new_ids in zip(old_folds, new_folds, strict=True):
        assert old_ids < new_ids

    labels = full_graph.labels.copy()
    labels[second.split_.calibration] = (labels[second.split_.calibration] + 1) % 3
    scrambled = hg.load(tmp_path / "model.hgnn").update(full_graph.replace_examples(y=labels))
    np.testing.assert_array_equal(scrambled.predict_proba(), second.predict_proba())


@pytest.mark.filterwarnings("ignore:.*has drifted")
def test_update_accepts_new_class_and_failed_update_changes_nothing(make_estimator):
    full_graph = make_synthetic_graph(0.8, 12, nodes=300, classes=3, degree=6)
    two_class_graph = hg.Graph.from_arrays(
        full_graph.edges, [label if label < 2 else None for label in full_graph.labels], full_graph.matrix
    )
    model = make_estimator("AutoGNN", backbones=["linear"]).fit(two_class_graph)
    before, calibration = model.predict_proba(), model.split_.calibration
    with pytest.raises(ValueError, match="matrix of 32"):
        model.update(two_class_graph.replace_nodes(matrix=two_class_graph.matrix[:, :5]))
    assert (model.predict_proba() == before).all()
    assert model.update(full_graph).classes_.tolist() == [0, 1, 2] and model.score() > 0.9
    assert set(calibration) < set(model.split_.calibration)


def test_removing_only_labeled_neighbor_on_reweighted_graph_matches_whole_graph(make_estimator, monkeypatch):
    """The label counts fall to zero, where a rounding error would decide the class fractions."""
    graph = make_synthetic_graph(nodes=400, classes=4, features=4, degree=3).with_split(30, 100, 100)
    model = make_estimator("AutoGNN", backbones=["label propagation", "linear"], clean=False).fit(graph)
    model.network_.reweighter.power.fill_(1)
    model.network_.reweighter.smoothness.fill_(4)
    for node in np.flatnonzero(np.diff(graph.to_scipy().indptr) == 1)[:12]:
        effects = []
        for node_budget in (10**9, 1):
            monkeypatch.setattr("hypergnn.diagnostics.explanation.NODE_BUDGET", node_budget)
            effects.append(model.explain(node).query("kind == 'neighbour'")["effect"].item())
        assert effects[1] == pytest.approx(effects[0], abs=0.005)
