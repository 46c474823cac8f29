"""Default settings give right results on data that invites leakage, misreading or miscalibration.

Only the members and the epochs are fixed, to keep the fits deterministic and short.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import HeteroData

import hypergnn as hg
from hypergnn.cli import app

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """A function that runs one command line in a temporary working directory."""
    monkeypatch.chdir(tmp_path)
    return lambda command: app(command.split(), standalone_mode=False)


def fit_auto(graph, backbones=("linear",), epochs=10):
    return hg.AutoGNN(backbones=list(backbones), epochs=epochs, n_jobs=1, device="cpu", verbose=False).fit(
        graph
    )


def read_linked(table, label="y", **options):
    """A graph whose rows are related by the column `card` alone."""
    if isinstance(table, pd.DataFrame):
        table = table.reset_index(drop=True)
    return hg.read_graph(table, label=label, links="card", **options)


def generate_noise_table(rng, row_count, feature_count=1):
    """Features x0, x1, ..., a key `card` with about 10 rows each, and a label `y` independent of them all."""
    columns = {f"x{index}": rng.normal(size=row_count) for index in range(feature_count)}
    columns["card"] = rng.integers(row_count // 10, size=row_count)
    columns["y"] = np.array(["a", "b"])[rng.integers(2, size=row_count)]
    return pd.DataFrame(columns)


def generate_card_table(rng, row_count):
    """A noise table in which `card` determines `y`."""
    table = generate_noise_table(rng, row_count)
    label_by_card = np.array(["a", "b"])[rng.integers(2, size=row_count // 10)]
    return table.assign(y=label_by_card[table["card"]])


def generate_arrays(rng, node_count):
    """Edges that mostly join nodes of one class, the classes, and features that carry a weak signal."""
    labels = rng.integers(2, size=node_count)
    pairs = rng.integers(node_count, size=(2, 5 * node_count))
    is_kept = (labels[pairs[0]] == labels[pairs[1]]) | (rng.random(pairs.shape[1]) < 0.15)
    edges = np.unique(np.sort(pairs[:, is_kept & (pairs[0] != pairs[1])], axis=0), axis=1)
    return edges, labels, rng.normal(size=(node_count, 4)) + labels[:, None] / 2


def add_label_noise(rng, is_positive):
    return is_positive ^ (rng.random(len(is_positive)) < 0.05)


# Identity


def test_reversed_table_without_ids_has_the_same_test_scores(rng):
    table = generate_noise_table(rng, 400, feature_count=30)
    model = fit_auto(read_linked(table))
    expected, actual = model.evaluate(), model.evaluate(read_linked(table[::-1]))
    assert actual.nodes == expected.nodes
    assert actual["roc_auc"] == pytest.approx(expected["roc_auc"], abs=0.01)


def test_training_nodes_are_not_scored_after_appending_a_node(rng):
    edges, labels, features = generate_arrays(rng, 301)
    model = fit_auto(hg.Graph.from_arrays(edges[:, edges[1] < 300], labels[:300], features[:300]))
    graph = hg.Graph.from_arrays(edges, labels, features).with_split(0.6, 0.25, 0.15, seed=1)
    assert model.evaluate(graph).nodes <= len(np.setdiff1d(graph.split.test, model.split_.train))


def test_duplicate_rows_share_a_split(rng):
    table = generate_noise_table(rng, 200, feature_count=6)
    split = fit_auto(read_linked(pd.concat([table, table]))).split_
    assert len(split.test) > 0
    assert not set(split.test % 200) & set(np.r_[split.train, split.val, split.calibration] % 200)


def test_unrelated_table_without_ids_has_no_test_split(rng):
    model = fit_auto(read_linked(generate_card_table(rng, 200)))
    unrelated = read_linked(generate_card_table(rng, 200))
    try:
        scored_count = model.evaluate(unrelated).nodes
    except ValueError:
        scored_count = 0
    assert scored_count == 0


def test_update_does_not_train_on_the_test_nodes_of_another_graph(rng):
    model = fit_auto(hg.Graph.from_arrays(*generate_arrays(rng, 200)))
    graph = hg.Graph.from_arrays(*generate_arrays(rng, 200)).with_split(0.6, 0.25, 0.15, seed=5)
    assert not set(graph.split.test) & set(model.update(graph).split_.train)


# Time


def test_copies_under_distinct_ids_share_a_split(rng):
    table = generate_noise_table(rng, 200, 4)
    split = fit_auto(read_linked(pd.concat([table, table]).assign(id=range(400)))).split_
    assert set(split.test % 200).isdisjoint(split.train % 200)


def test_given_split_that_separates_copies_gets_a_caution(rng):
    table = generate_noise_table(rng, 200, 4)
    table = pd.concat([table.assign(part="train"), table[:50].assign(part="test")])
    assert "50 test rows" in fit_auto(read_linked(table, split="part")).cautions_[0]


def test_reordered_featureless_entities_are_refused(rng):
    def build_data(order):
        data = HeteroData(user={"y": torch.tensor(labels[order]), "num_nodes": 200}, item={"x": torch.eye(20)})
        data["user", "buys", "item"].edge_index = torch.tensor(np.stack([np.argsort(order)[users], items]))
        return data

    labels, users, items = rng.integers(2, size=200), rng.integers(200, size=600), rng.integers(20, size=600)
    model = fit_auto(build_data(np.arange(200)))
    assert model.evaluate(build_data(np.arange(200))) == model.evaluate()
    with pytest.raises(ValueError, match="id="):
        model.evaluate(build_data(rng.permutation(200)))


def test_whole_number_ids_match_as_floats(rng):
    edges, labels, features = generate_arrays(rng, 200)
    model = fit_auto(hg.Graph.from_arrays(edges, labels, features, ids=np.arange(200)))
    assert (
        model.evaluate(hg.Graph.from_arrays(edges, labels, features, ids=np.arange(200.0))) == model.evaluate()
    )


def test_update_without_a_recognised_row_trains_from_the_start(rng):
    table = generate_noise_table(rng, 300, 4)
    edited = read_linked(table.assign(x0=table["x0"] + 0.01))
    model = fit_auto(read_linked(table), ["no graph"]).update(edited)
    fresh = fit_auto(edited.replace_examples(split=model.split_), ["no graph"])
    assert len(model.history_.query("fold == 0")) == len(fresh.history_)


def test_rows_that_coincide_by_chance_are_not_recognised(rng):
    def generate_categories():
        table = generate_noise_table(rng, 800, 0).assign(card=rng.integers(50, size=800))
        return read_linked(
            table.assign(city=rng.choice([*"abcdefghij"], 800), size=rng.choice([*"vwxyz"], 800))
        )

    with pytest.raises(ValueError, match=r"no labelled nodes|id="):
        fit_auto(generate_categories()).evaluate(generate_categories())


def test_dated_updates_keep_no_stale_calibration_rows(rng):
    table = generate_card_table(rng, 900).assign(id=range(900), day=range(900))
    model = fit_auto(read_linked(table[:300], time="day"))
    for row_count in (600, 900):
        split = model.update(read_linked(table[:row_count], time="day")).split_
    assert split.train.tolist() == list(range(540)) and split.calibration.min() >= 540


def test_new_labels_of_a_dated_graph_do_not_train_on_the_future(rng):
    table = generate_card_table(rng, 400).assign(id=range(400), day=range(400))
    model = fit_auto(read_linked(table.assign(y=table["y"][:300]), time="day"))
    split = model.fit(model.with_labels(table["y"][300:])).split_
    assert split.train.max() < split.test.min()


def test_update_splits_dated_rows_by_time(rng):
    table = generate_card_table(rng, 400).assign(id=range(400), day=range(400))
    model = fit_auto(read_linked(table[:200], time="day")).update(read_linked(table, time="day"))
    assert model.split_.test.min() > model.split_.train.max()


def test_later_rows_use_the_newest_labels(rng):
    table = generate_card_table(rng, 1500).assign(id=range(1500))
    is_recent_card = table["card"] >= 115
    table["day"] = np.where(is_recent_card, rng.integers(80, 100, 1500), rng.integers(100, size=1500))
    model = fit_auto(read_linked(table, time="day"))
    batch = table[is_recent_card].drop_duplicates("card")
    batch = batch.assign(id=batch["id"] + 1500, day=101)
    predicted = model.predict(read_linked(pd.concat([table, batch.assign(y=None)]), time="day"))
    assert (predicted[1500:] == batch["y"]).mean() > 0.9


def test_time_of_day_is_kept_in_month_first_timestamps(rng):
    """Only a row five hours later, on the same card, carries the label."""
    morning = generate_noise_table(rng, 600).assign(card=range(600))
    morning["time"] = pd.Timestamp("2024-01-13 09:30") + pd.to_timedelta(np.arange(600) // 10, "D")
    afternoon = morning.assign(x0=np.where(morning["y"] == "a", 4.0, 0.0), y=None)
    afternoon["time"] += pd.Timedelta(hours=5)
    table = pd.concat([morning, afternoon])
    table["time"] = table["time"].dt.strftime("%m/%d/%Y %H:%M")
    assert fit_auto(read_linked(table, time="time")).evaluate()["roc_auc"] < 0.7


# Node types with time


def generate_shop_tables(rng, order_delay_days):
    """One dated example and one dated order for each undated customer. The order's amount gives the label away."""
    rows, is_positive = np.arange(400), rng.random(400) < 0.5
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(rows // 4, "D")
    nodes = {
        "example": pd.DataFrame({"id": rows, "x0": rng.normal(size=400), "date": dates}),
        "customer": pd.DataFrame({"id": rows, "age": rng.normal(size=400)}),
        "order": pd.DataFrame({"id": rows, "amount": 4 * is_positive + rng.normal(size=400) / 4}),
    }
    nodes["example"]["y"] = np.where(is_positive, "a", "b")
    nodes["order"]["date"] = dates + pd.Timedelta(days=order_delay_days)
    edges = {
        ("example", "describes", "customer"): pd.DataFrame({"example": rows, "customer": rows}),
        ("order", "placed_by", "customer"): pd.DataFrame({"order": rows, "customer": rows}),
    }
    return nodes, edges


def test_date_column_with_another_name_is_refused(rng):
    nodes, edges = generate_shop_tables(rng, order_delay_days=5)
    nodes["order"] = nodes["order"].rename(columns={"date": "placed_at"})
    with pytest.raises(ValueError, match=r"(?s)(?=.*placed_at)(?=.*time=\{)"):
        hg.read_graph(nodes, edges, label="y", time="date")


def test_past_events_cross_an_undated_parent(rng):
    graph = hg.read_graph(*generate_shop_tables(rng, order_delay_days=-5), label="y", time="date")
    assert fit_auto(graph).evaluate()["roc_auc"] > 0.95


def test_future_events_do_not_cross_an_undated_parent(rng):
    graph = hg.read_graph(*generate_shop_tables(rng, order_delay_days=5), label="y", time="date")
    assert fit_auto(graph).evaluate()["roc_auc"] < 0.7


def test_edge_time_without_time_is_refused(rng):
    """Without node times no example has a cut-off, so the edge times could exclude nothing."""
    nodes, edges = generate_shop_tables(rng, order_delay_days=5)
    edges["order", "placed_by", "customer"]["created"] = nodes["order"]["date"]
    nodes = {node_type: table.drop(columns="date", errors="ignore") for node_type, table in nodes.items()}
    with pytest.raises(ValueError, match=r"\btime="):
        fit_auto(hg.read_graph(nodes, edges, label="y", edge_time="created"))


# A later table is read as the fitted one was


def test_large_unlabelled_batch_uses_the_known_labels(rng):
    table = generate_card_table(rng, 600).assign(id=range(600))
    model = fit_auto(read_linked(table))
    batch = pd.concat([table] * 4).assign(id=range(600, 3000), x0=rng.normal(size=2400))
    predicted = model.predict(read_linked(pd.concat([table, batch.assign(y=None)])))
    assert (predicted[600:] == batch["y"]).mean() > 0.9


def test_disconnected_edge_weight_changes_no_probability(rng):
    edges, labels, features = generate_arrays(rng, 200)
    weights = np.ones(edges.shape[1])
    model = fit_auto(hg.Graph.from_arrays(edges, labels, features, weights=weights))
    arrays = np.c_[edges, [200, 201]], np.r_[labels, 0, 1], np.r_[features, rng.normal(size=(2, 4))]
    expected, actual = (
        model.predict_proba(hg.Graph.from_arrays(*arrays, weights=np.r_[weights, weight]))
        for weight in (1, 1e5)
    )
    np.testing.assert_allclose(actual[:200], expected[:200], atol=1e-5, rtol=0)


def test_update_command_keeps_ignoring_a_column(rng, run_command):
    """The new class forces a fit from the start, in which `outcome` would give the label away."""
    table = generate_noise_table(rng, 450).assign(id=range(450))
    table.loc[430:, "y"] = "c"
    table["outcome"] = table["y"].where(rng.random(450) > 0.1, "open")
    table[:150].to_csv("first.csv", index=False)
    table.to_csv("second.csv", index=False)
    run_command("fit first.csv --label y --links card --ignore outcome --method hyperu --out first")
    run_command("update first/model.hgnn second.csv --out second")
    assert json.loads(Path("second/metrics.json").read_text())["accuracy"] < 0.7


def test_predict_command_keeps_the_edge_direction(rng, run_command):
    nodes, referrers = pd.DataFrame({"id": range(150), "x0": rng.normal(size=150)}), rng.integers(150, size=150)
    nodes["y"] = np.where(nodes["x0"].to_numpy()[referrers] > 0, "a", "b")
    nodes.to_csv("nodes.csv", index=False)
    pd.DataFrame({"account": nodes["id"], "referrer": referrers}).to_csv("edges.csv", index=False)
    edge_flags = "--directed --source referrer --target account"
    run_command(f"fit nodes.csv edges.csv --label y {edge_flags} --method hyperu --out run")
    run_command("predict run/model.hgnn nodes.csv edges.csv --out repeated.csv")
    expected, actual = pd.read_csv("run/predictions.csv"), pd.read_csv("repeated.csv")
    np.testing.assert_allclose(actual["p_a"], expected["p_a"], atol=1e-4, rtol=0)


def test_later_file_keeps_the_thousands_separator(rng, tmp_path):
    """The decimal commas in `x0` show that 4.922 means 4922. The later file has none."""
    table, amounts = generate_noise_table(rng, 400), rng.integers(100, 3000, 400)
    table["y"] = np.where(add_label_noise(rng, amounts > 1000), "large", "small")
    table["amount"] = [f"{amount:_}".replace("_", ".") for amount in amounts]
    table["x0"] = np.where(rng.random(400) < 0.25, "1,5", "0")
    batch = table[(amounts > 2500) & (table["x0"] == "0")].head(5).drop(columns="y")
    table.to_csv(tmp_path / "first.tsv", sep="\t", index=False)
    batch.to_csv(tmp_path / "second.tsv", sep="\t", index=False)
    model = fit_auto(read_linked(tmp_path / "first.tsv"))
    assert model.predict(read_linked(tmp_path / "second.tsv", label=None)).tolist() == ["large"] * 5


def test_another_unit_is_converted_or_refused(rng):
    table, masses = generate_noise_table(rng, 400), rng.uniform(40, 100, 400)
    table["y"] = np.where(add_label_noise(rng, masses > 70), "heavy", "light")
    model = fit_auto(read_linked(table.assign(mass=[f"{mass:.1f} kg" for mass in masses])))
    batch = table.head(5).drop(columns="y").assign(mass=[f"{pounds}.5 lb" for pounds in range(100, 125, 5)])
    try:
        predicted = model.predict(read_linked(batch, label=None))
    except ValueError as error:
        assert "mass" in str(error) and "lb" in str(error)
    else:
        assert predicted.tolist() == ["light"] * 5


def test_fit_command_writes_exact_ids_to_parquet(rng, run_command):
    table = generate_card_table(rng, 100).assign(id=[f"@user{index}" for index in range(100)])
    table.to_csv("nodes.csv", index=False)
    run_command("fit nodes.csv --label y --links card --method hyperu --out run")
    assert not pd.read_csv("run/predictions.csv")["id"].str.startswith("@").any()
    assert Path("run/predictions.parquet").exists()
    assert sorted(pd.read_parquet("run/predictions.parquet").reset_index()["id"]) == sorted(table["id"])


# Placeholder labels


def test_regression_placeholder_is_refused_or_ignored(rng):
    table = generate_noise_table(rng, 400)
    y_true = (50 + 10 * table["x0"] + rng.normal(scale=3, size=400)).round(2)
    try:
        model = fit_auto(read_linked(table.assign(y=y_true.where(rng.random(400) > 0.3, -1))))
    except ValueError as error:
        assert "unlabelled=" in str(error)
    else:
        assert abs((model.predict() - y_true).mean()) < 2


@pytest.mark.parametrize(("task", "placeholder"), [(None, -1), ("regression", -999)])
def test_placeholder_in_an_array_is_refused_until_it_is_explained(task, placeholder):
    labels = np.r_[np.arange(90) % 3, [placeholder] * 10]
    with pytest.raises(ValueError, match="unlabelled="):
        hg.Graph.from_arrays([[0], [1]], labels, task=task)
    for unlabelled, expected_count in (([placeholder], 90), ([], 100)):
        graph = hg.Graph.from_arrays([[0], [1]], labels, task=task, unlabelled=unlabelled)
        assert graph.examples.is_labeled.sum() == expected_count


def test_class_placeholder_is_refused_or_ignored(rng):
    table = generate_noise_table(rng, 400)
    table["y"] = np.select([rng.random(400) < 0.6, table["x0"] > 0], ["unknown", "a"], "b")
    try:
        model = fit_auto(read_linked(table))
    except ValueError as error:
        assert "unlabelled=" in str(error)
    else:
        assert "unknown" not in model.predict()


# Stated coverage and precision. The bounds allow for sampling error.


@pytest.fixture(scope="module")
def unseen_card_fit():
    """A model, its table with all labels, and the mask of rows whose cards have no label in the fit."""
    table = generate_card_table(np.random.default_rng(0), 3000).assign(id=range(3000))
    is_unseen = (table["card"] >= 200).to_numpy()
    return fit_auto(read_linked(table.assign(y=table["y"].where(~is_unseen)))), table, is_unseen


def test_sets_cover_rows_of_unseen_cards(unseen_card_fit):
    model, table, is_unseen = unseen_card_fit
    is_covered = model.predict_set()[table[["y"]].to_numpy() == model.classes_]
    assert is_covered[is_unseen].mean() >= 0.85


def test_decide_reaches_its_precision_on_unseen_cards(unseen_card_fit):
    model, table, is_unseen = unseen_card_fit
    decision = model.decide(positive="a", precision=0.9, among=table["id"][is_unseen])
    flagged_labels = table["y"][decision.index[decision["flag"]]]
    assert flagged_labels.empty or (flagged_labels == "a").mean() >= 0.85


@pytest.fixture(scope="module")
def rare_class_fit():
    """A model of a 5 % class whose last 2,000 rows are unlabelled, and the mask of that class."""
    rng = np.random.default_rng(0)
    table, is_fraud = generate_noise_table(rng, 6000), rng.random(6000) < 0.05
    table = table.assign(x0=table["x0"] + 1.5 * is_fraud, y=np.where(is_fraud, "fraud", "ok"))
    table.loc[4000:, "y"] = None
    return fit_auto(read_linked(table)), is_fraud


def test_sets_cover_a_rare_class(rare_class_fit):
    model, is_fraud = rare_class_fit
    contains_fraud = model.predict_set()[4000:, model.classes_.tolist().index("fraud")]
    assert contains_fraud[is_fraud[4000:]].mean() >= 0.8


def test_decide_flags_only_unlabelled_rows(rare_class_fit):
    decision = rare_class_fit[0].decide(capacity=100)
    assert decision["flag"].sum() == 100
    assert not decision["known"][decision["flag"]].any()


def test_intervals_cover_later_rows_under_a_trend(rng):
    table = generate_noise_table(rng, 3000).assign(day=range(3000))
    table["y"] = (table["x0"] + table["day"] / 300 + rng.normal(scale=0.2, size=3000)).round(3)
    assert fit_auto(read_linked(table, time="day"), ["trees"]).evaluate()["coverage"] >= 0.85


def test_summary_does_not_credit_random_links(rng):
    table = generate_noise_table(rng, 2000, feature_count=4)
    table["y"] = np.where(add_label_noise(rng, table["x0"] > 0.5), "a", "b")
    model = fit_auto(read_linked(table), ["no graph", "trees"], epochs=40)
    assert "So the graph helps." not in model.summary().verdict
