"""Forecasts: the labels are right, nothing after a cut-off reaches its answer, and every interface works."""

import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest

import hypergnn as hg
from hypergnn.data.schema import DataWarning
from hypergnn.data.synthetic import make_shop_tables
from hypergnn.features.events import compute_aggregates, describe_aggregate, list_candidates
from hypergnn.features.leakage import add_label_table, find_entity_rows

HORIZON = pd.Timedelta(days=90)


def make_model(**settings):
    return hg.AutoGNN(**{"backbones": ["linear", "trees"], "verbose": False, "device": "cpu"} | settings)


def ask_any(tables, **options):
    return hg.read_database(tables).with_forecast("customers", "orders", "any", HORIZON, **options)


@pytest.fixture(scope="module")
def tables():
    return make_shop_tables(300)


@pytest.fixture(scope="module")
def model(tables):
    return make_model().fit(ask_any(tables))


@pytest.fixture(scope="module")
def own_examples(tables):
    """Monthly examples, whose windows overlap, in a random order."""
    orders, parts = tables["orders"], []
    for cutoff in pd.date_range("2022-06-01", "2024-09-01", freq="MS"):
        ids = tables["customers"].query("signed_up <= @cutoff")["id"]
        buyers = orders["customer_id"][(orders["date"] > cutoff) & (orders["date"] <= cutoff + HORIZON)]
        parts.append(
            pd.DataFrame({"who": ids, "day": cutoff, "fate": np.where(ids.isin(buyers), "stays", "goes")})
        )
    return pd.concat(parts).sample(frac=1, random_state=0, ignore_index=True)


def ask_own(tables, examples, label="fate", **options):
    return hg.read_database(tables).with_examples(examples, "customers", "who", "day", label, "90D", **options)


@pytest.mark.parametrize(
    ("aggregate", "column", "where", "compute"),
    [
        ("any", None, None, lambda rows: len(rows) > 0),
        (
            "count",
            None,
            "amount > 50 and `delivery days` != 1",
            lambda rows: ((rows.amount > 50) & (rows.delivery_days != 1)).sum(),
        ),
        ("sum", "amount", {"delivery_days": [1, "2"]}, lambda rows: rows.amount[rows.delivery_days < 3].sum()),
        ("mean", "amount", None, lambda rows: rows.amount.mean()),
        ("min", "amount", None, lambda rows: rows.amount.min()),
        ("max", "amount", {"channel": "Web"}, lambda rows: rows.amount[rows.channel == "web"].max()),
        ("max", None, "channel != 'web'", lambda rows: (rows.channel == "shop").max()),
        ("mean", None, "amount <= 40", lambda rows: (rows.amount <= 40).mean()),
    ],
)
def test_labels_equal_filtering(aggregate, column, where, compute):
    tables = make_shop_tables(25)
    orders = tables["orders"].assign(channel=lambda rows: np.array(["web", "shop", None])[rows["id"] % 3])
    graph = hg.read_database(tables | {"orders": orders}).with_forecast(
        "customers", "orders", aggregate, "200D", column, where
    )
    horizon, end, expected = pd.Timedelta(days=200), orders["date"].max(), {}
    for cutoff in pd.date_range(end=end - horizon, freq=horizon, periods=9):
        window = orders[(orders["date"] > cutoff) & (orders["date"] <= cutoff + horizon)]
        for customer in (
            tables["customers"].query("signed_up <= @cutoff")["id"] if cutoff >= orders["date"].min() else ()
        ):
            expected[customer, cutoff] = float(compute(window[window["customer_id"] == customer]))
    is_labeled = graph.examples.is_labeled
    labels = pd.Series(graph.examples.y[is_labeled].astype(float), graph.ids[is_labeled])
    pd.testing.assert_series_equal(
        labels, pd.Series(expected).dropna().sort_index(), check_names=False, check_index_type=False
    )
    assert graph.ids[~is_labeled].tolist() == [(customer, end) for customer in range(25)]


def test_undated_entity_has_no_example_before_its_first_event(tables):
    graph = ask_any(tables | {"customers": tables["customers"].drop(columns="signed_up")})
    first_order = tables["orders"].groupby("customer_id")["date"].min()
    assert (first_order[graph.ids.get_level_values(0)].to_numpy() <= graph.ids.get_level_values(1)).all()
    assert f"{300 - len(first_order)} rows of customers have no forecast" in graph.notes[0]


def test_example_limit_keeps_newest_cutoffs(tables, monkeypatch):
    whole = ask_any(tables)
    monkeypatch.setattr("hypergnn.io.forecast.MAX_EXAMPLES", 1100)
    graph = ask_any(tables)
    assert 900 < graph.examples.is_labeled.sum() <= 1100 and "Only the newest 4 cut-offs" in graph.notes[0]
    np.testing.assert_array_equal(graph.examples.y, whole.examples.y[whole.times >= graph.times.min()])


def make_random_tables(rng):
    """Users, a random tree of event tables below them, and dimension tables that users and events refer to."""

    def make_table(size, is_dated, **parents):
        columns = {"id": rng.permutation(size), "x": rng.normal(size=size), "kind": rng.choice([*"abc"], size)}
        columns["x"][rng.random(size) < 0.1] = np.nan
        for name, parent_size in parents.items():
            columns[f"{name}_id"] = np.where(
                rng.random(size) < 0.03, np.nan, rng.integers(parent_size + 1, size=size)
            )
        return pd.DataFrame(columns | ({"t": rng.integers(is_dated, size=size)} if is_dated else {}))

    tables = {"groups": make_table(6, rng.choice([0, 70])), "items": make_table(12, rng.choice([0, 70]))}
    tables["users"] = make_table(40, rng.choice([0, 70]), group=6, parent=40)
    sizes = {"user": 40}
    for index, name in enumerate(["event", "visit", "note"][: rng.integers(1, 4)]):
        parent = str(rng.choice(list(sizes)))
        parents = {parent: sizes[parent]} | ({"item": 12} if rng.random() < 0.7 else {})
        tables[f"{name}s"] = make_table(700, 100 if not index or rng.random() < 0.6 else 0, **parents)
        sizes[name] = 700
    return tables


def read_random_tables(tables):
    keys = {
        f"{name}.{column}": "users" if column == "parent_id" else f"{column[:-3]}s"
        for name, table in tables.items()
        for column in table.filter(like="_id")
    }
    return hg.read_database(tables, keys, {name: "t" for name, table in tables.items() if "t" in table})


def change_future(tables, times, cutoff, rng, kept_users):
    """The tables with rows after `cutoff` changed, deleted and added, and with all rows shuffled."""
    changed = {}
    for name, table in tables.items():
        is_later = times[name] > cutoff
        later = table[is_later].assign(x=lambda rows: rng.normal(size=len(rows)) * 1e15, kind="z")
        if "t" in table:
            later["t"] = cutoff + rng.integers(1, 40, len(later))
            for column in table.filter(like="_id"):
                later[column] = rng.permutation(later[column].tolist())
        is_kept = (rng.random(len(later)) < 0.6) | (later["id"].isin(kept_users) & (name == "users"))
        added = later.assign(id=later["id"] + 10_000)[: 20 * ("t" in table)]
        changed[name] = pd.concat([table[~is_later], later[is_kept], added]).sample(frac=1, random_state=0)
    return changed


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(12))
def test_rows_after_cutoff_change_no_answer(seed):
    rng, cutoff = np.random.default_rng(seed), [45, 60, 80][seed % 3]
    tables = make_random_tables(rng)
    examples = pd.DataFrame([(user, t) for user in range(40) for t in range(10, 100, 5)], columns=["user", "t"])
    examples["y"] = rng.normal(size=len(examples)) + examples["user"] % 3
    examples["y"] = examples["y"] if seed % 2 else examples["y"] > 1
    database = read_random_tables(tables)
    graph = database.with_examples(examples, "users", "user", "t", "y", 10)
    later_labels = examples["y"].where(examples["t"] + 10 <= cutoff, rng.permutation(examples["y"].tolist()))
    changed = read_random_tables(change_future(tables, database.database.times, cutoff, rng, range(40)))
    changed = changed.with_examples(examples.assign(y=later_labels), "users", "user", "t", "y", 10)
    is_earlier = graph.times <= cutoff

    # Every candidate, and not only those that a fit would choose.
    forecasts = [
        add_label_table(item.forecast, find_entity_rows(item), item.examples) for item in (graph, changed)
    ]
    candidates = list_candidates(forecasts[0], 10, find_entity_rows(graph), graph.times)
    assert len({describe_aggregate(forecasts[0].database, "users", item) for item in candidates}) == len(
        candidates
    )
    before, after = (
        compute_aggregates(forecast.database, "users", candidates, find_entity_rows(item), item.times)
        for forecast, item in zip(forecasts, (graph, changed), strict=True)
    )
    np.testing.assert_allclose(after[is_earlier], before[is_earlier], atol=1e-6)
    assert not np.allclose(after[~is_earlier], before[~is_earlier], equal_nan=True)

    if seed < 6:
        is_generated = seed in (2, 3)
        question = ("sum", 10, "x") if seed % 2 else ("any", 10)
        fitted = database.with_forecast("users", "events", *question) if is_generated else graph
        model = make_model(backbones=["linear", "trees", "no graph"], epochs=3).fit(fitted)
        before, after = (model.predict_table(item) for item in (graph, changed))
        pd.testing.assert_frame_equal(after[is_earlier], before[is_earlier], atol=1e-5)
        assert not after[~is_earlier].equals(before[~is_earlier])


@pytest.mark.filterwarnings("ignore")
def test_random_labels_cannot_be_forecast(tables, own_examples):
    labels = np.random.default_rng(0).random(len(own_examples)) < 0.5
    assert (
        abs(make_model().fit(ask_own(tables, own_examples.assign(fate=labels))).evaluate()["roc_auc"] - 0.5)
        < 0.06
    )


def test_events_after_validation_change_no_weight(tables, model):
    last_label = model.graph_.ids.get_level_values(1)[model.split_.val].max() + HORIZON
    orders = tables["orders"]
    changed = orders.assign(amount=orders["amount"].mask(orders["date"] > last_label, 1.0))
    changed["customer_id"] = changed["customer_id"].mask(orders["date"] > last_label, 0)
    other = make_model().fit(ask_any(tables | {"orders": changed}))
    np.testing.assert_allclose(other.predict_proba(ask_any(tables)), model.predict_proba(), atol=1e-6)


def test_own_examples_keep_order_and_windows_do_not_overlap(tables, own_examples):
    model = make_model().fit(ask_own(tables, own_examples))
    assert model.predict_table().index.tolist() == list(
        zip(own_examples["who"], own_examples["day"], strict=True)
    )
    days, split = own_examples["day"], model.split_
    assert days[split.train].max() + HORIZON <= days[np.r_[split.val, split.calibration]].min()
    assert days[np.r_[split.val, split.calibration]].max() + HORIZON <= days[split.test].min()
    assert model.evaluate()["roc_auc"] > 0.9
    reordered = make_model().fit(ask_own(tables, own_examples[::-1]))
    np.testing.assert_allclose(reordered.predict_proba()[::-1], model.predict_proba(), atol=1e-5)
    with pytest.warns(DataWarning, match="reads each entity's earlier ones"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*drifted")
        assert len(model.predict_table(ask_own(tables, own_examples[["who", "day"]][:5], None))) == 5


def test_given_split_is_purged_or_refused(tables, own_examples):
    parts = np.select(
        [own_examples["day"] < "2024-01-01", own_examples["day"] < "2024-07-01"], ["train", "val"], "test"
    )
    with pytest.warns(DataWarning, match="windows that overlap a later part"):
        split = ask_own(tables, own_examples.assign(part=parts), split="part").split
    assert own_examples["day"][split.train].max() == pd.Timestamp("2023-10-01")
    assert len(split.test) == (parts == "test").sum()
    with pytest.raises(ValueError, match="reaches into the period of a later part"):
        ask_own(tables, own_examples.assign(part=np.random.default_rng(0).permutation(parts)), split="part")


@pytest.mark.filterwarnings("ignore:.*drifted")
def test_later_database_is_scored_only_on_unseen_windows(tables):
    early = tables | {"orders": tables["orders"].query("date < '2024-05-20'")}
    with warnings.catch_warnings(action="ignore"):
        model = make_model().fit(ask_any(early)).refit()
    later = ask_any(tables)
    is_unseen = later.examples.is_labeled & (later.ids.get_level_values(1) >= early["orders"]["date"].max())
    assert model.evaluate(later).nodes == is_unseen.sum() > 0
    assert model.update(later).evaluate() == make_model().fit(later).evaluate()


@pytest.mark.parametrize("seed", range(3))
def test_overwritten_columns_are_left_out(seed):
    tables, rng = make_shop_tables(600, seed, with_leaks=True), np.random.default_rng(seed)
    customers, items = tables["customers"], tables["order_items"]
    customers["noisy_total"] = customers["lifetime_value"] * rng.lognormal(0, 0.05, 600)
    customers["closed_at"] = customers["last_order"].where(customers["status"] == "closed")
    customers["cohort"] = customers["signed_up"].dt.year
    tables["products"]["units_sold"] = items.groupby("product_id")["quantity"].sum()
    tables["tags"] = pd.DataFrame({"customer_id": customers["id"][customers["status"] == "closed"].repeat(2)})
    with pytest.warns(DataWarning) as record:
        model = make_model(backbones=["linear"]).fit(ask_any(tables))
    columns = ["status", "lifetime_value", "last_order", "noisy_total", "closed_at"]
    expected = {"tags", "products.units_sold", *(f"customers.{name}" for name in columns)}
    assert {str(warning.message).split('"')[1] for warning in record} == expected
    assert not model.graph_.table.filter(regex="|".join([*columns, "tags", "units_sold"])).shape[1]
    trusting = make_model(backbones=["linear"]).fit(
        ask_any(tables, static=["customers", "tags", "products.units_sold"])
    )
    assert trusting.graph_.table.filter(like="customers: status").shape[1]


def test_overwritten_keys_and_event_columns_are_left_out():
    tables = make_shop_tables(800, with_leaks=True)
    customers, orders = tables["customers"], tables["orders"]
    status = customers.pop("status")
    customers = customers[["id", "signed_up", "plan"]].assign(state_id=(status == "open").astype(int))
    customers["last_order_id"] = orders.groupby("customer_id")["id"].last().astype("Int64")
    tables |= {
        "customers": customers,
        "states": pd.DataFrame({"id": [0, 1], "name": ["gone", "here"]}),
        "subscriptions": pd.DataFrame(
            {"customer_id": customers["id"], "date": customers["signed_up"], "status": status}
        ),
        "orders": orders.assign(
            is_current=~orders.duplicated("customer_id", "last"), owner=status[orders["customer_id"]].array
        ),
    }
    with pytest.warns(DataWarning) as record:
        model = make_model(backbones=["linear"]).fit(ask_any(tables))
    expected = {
        "customers.state_id",
        "customers.last_order_id",
        "subscriptions.status",
        "orders.is_current",
        "orders.owner",
    }
    assert {str(warning.message).split('"')[1] for warning in record} == expected
    assert not model.graph_.table.filter(regex="state|last_order_id|status|is_current|owner").shape[1]


def test_loosely_cumulative_column_is_left_out_and_fixed_rate_is_kept():
    rng = np.random.default_rng(0)
    rate = rng.gamma(30, 0.2, 600)
    orders = pd.DataFrame({"customer_id": np.repeat(np.arange(600), rng.poisson(rate))})
    orders = orders.assign(day=rng.integers(720, size=len(orders)), amount=rng.gamma(2, 20, len(orders)))
    points = orders.groupby("customer_id")["amount"].sum().reindex(range(600)) * rng.uniform(0.5, 1, 600)
    tables = {
        "customers": pd.DataFrame({"id": range(600), "points": points.array, "rate": rate}),
        "orders": orders,
    }
    with pytest.warns(DataWarning) as record:
        make_model().fit(hg.read_database(tables, time="day").with_forecast("customers", "orders", "any", 90))
    assert [str(warning.message).split('"')[1] for warning in record] == ["customers.points"]


def test_summary_explanation_and_decision(tables, model):
    summary, table = model.summary(), model.predict_table()
    assert table.index.names == ["id", "cutoff"] and summary.periods["nodes"].sum() == summary.scores.nodes
    test_rows = table.iloc[model.split_.test]
    np.testing.assert_allclose(summary.periods['predicted "True"'], test_rows["p_True"].groupby(level=1).mean())
    reasons, end = model.explain(5).set_index("name"), tables["orders"]["date"].max()
    last_order = tables["orders"].query("customer_id == 5")["date"].max()
    assert reasons.loc["orders: days since the last", "value"] == (end - last_order).days
    pd.testing.assert_frame_equal(model.explain((5, str(end))), model.explain("5"))
    with pytest.raises(ValueError, match='no example "5" at 2001'):
        model.explain((5, "2001-01-01"))
    decision = model.decide(capacity=20)
    assert len(decision) == 300 and decision["flag"].sum() == 20
    assert len(model.decide(capacity=1, among=[3, 4])) == 2
    assert "The backtest, period by period" in model.report().html() and model.explore()


def test_saved_model_answers_for_bare_database_and_refuses_other_questions(tables, model, tmp_path):
    model.save(tmp_path / "a.hgnn")
    loaded, database = hg.load(tmp_path / "a.hgnn"), hg.read_database(tables)
    pd.testing.assert_frame_equal(loaded.predict_table(database), model.predict_table())
    graphs = {
        "that entity and horizon": database.with_forecast("customers", "orders", "any", "30D"),
        'and not "orders: count': database.with_forecast("customers", "orders", "count", "90D"),
        'lacks the column "orders.delivery_days"': hg.read_database(tables, ignore="delivery_days"),
        'lacks the foreign key "order_items': hg.read_database(tables, ignore="order_items"),
        "lacks time=": hg.read_database(tables, time={"customers": None}),
    }
    for message, graph in graphs.items():
        with pytest.raises(ValueError, match=message):
            loaded.predict_table(graph)


@pytest.mark.parametrize("name", ["HyperUGCN", "GASSO", "SelfTuningGNN", "GCN"])
def test_networks_forecast(name, tables, make_estimator):
    assert make_estimator(name, epochs=15).fit(ask_any(tables)).evaluate()["roc_auc"] > 0.85


@pytest.mark.filterwarnings("ignore:.*drifted")
def test_scorer_follows_new_events(tables, tmp_path):
    early = {"customers": tables["customers"].query("signed_up < '2024-09-01'")}
    early["orders"] = tables["orders"].query("date < '2024-09-01'")
    model = make_model().fit(ask_any(early))
    scorer, ids = hg.Scorer(model), early["customers"]["id"][:50]
    expected = model.predict_table().xs(early["orders"]["date"].max(), level=1, drop_level=False)[:50]
    pd.testing.assert_frame_equal(scorer.predict(ids), expected, atol=1e-5, check_index_type=False)
    recorded = scorer.append(pd.DataFrame({"customer_id": ids, "cutoff": "2024-09-15"}))
    scorer.append({name: tables[name].drop(early[name].index).astype(str) for name in early})
    with pytest.raises(ValueError, match="has a row with that key already"):
        scorer.append({"orders": tables["orders"][-1:]})
    with pytest.raises(ValueError, match="learned from later labels"):
        scorer.predict({"id": 3, "cutoff": "2024-09-20"})
    buyers = tables["orders"].query("'2024-09-15' < date <= '2024-12-14'")["customer_id"]
    window = scorer.monitor().iloc[0]
    assert window["labels"] == len(recorded) and window["true_True"] == ids.isin(buyers).mean()

    expected = model.predict_table(hg.read_database({name: tables[name] for name in early}))
    answers = scorer.predict(range(300))
    np.testing.assert_allclose(answers["p_True"], expected["p_True"][answers.index], atol=1e-5)
    scorer.save(tmp_path / "a.hgnn")
    for copy in (hg.load(tmp_path / "a.hgnn"), pickle.loads(pickle.dumps(scorer))):
        pd.testing.assert_frame_equal(copy.predict(range(300)), answers)


@pytest.mark.filterwarnings("ignore:.*drifted")
def test_scorer_reads_observed_labels_of_own_examples(tables, own_examples):
    is_new = own_examples["day"] == "2024-09-01"
    model = make_model().fit(ask_own(tables, own_examples[own_examples["day"] < "2024-06-01"]))
    scorer, query = hg.Scorer(model), pd.DataFrame({"who": range(20), "day": pd.Timestamp("2024-12-15")})
    index = scorer.append(own_examples.loc[is_new, ["who", "day"]]).index
    before = scorer.predict(query)
    after = scorer.observe(own_examples["fate"][is_new].set_axis(index)).predict(query)
    whole = pd.concat([own_examples[is_new | (own_examples["day"] < "2024-06-01")], query])
    np.testing.assert_allclose(
        after["p_goes"], model.predict_table(ask_own(tables, whole))["p_goes"][-20:], atol=1e-5
    )
    assert not np.allclose(before["p_goes"], after["p_goes"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("clients", "orders", "any", "90D"), 'entity= names the table "clients"'),
        (("order_items", "orders", "any", "90D"), "no column of unique ids"),
        (("products", "orders", "any", "90D"), "No foreign keys lead from orders to products"),
        (("customers", "orders", "median", "90D"), "aggregate cannot be 'median'"),
        (("customers", "orders", "sum", "90D"), "needs column="),
        (("customers", "orders", "any", "90D", "amount"), "To select events by it, pass where="),
        (("customers", "orders", "any", 90), 'a duration such as "90D"'),
        (("customers", "orders", "any", "90"), 'a duration such as "90D"'),
        (("customers", "orders", "any", "3m"), "Write months and years in days"),
        (("customers", "orders", "any", "90D", None, "amount > [1, 2]"), "its values are such as"),
        (("customers", "orders", "any", "-5D"), 'a duration such as "90D"'),
        (("customers", "orders", "any", "500D"), "Choose a shorter horizon"),
        (("customers", "orders", "any", "90D", None, "__import__('os')"), "must compare columns with values"),
        (("customers", "orders", "any", "90D", None, {"amount": "large"}), "its values are such as"),
    ],
)
def test_wrong_question_is_named(arguments, message, tables):
    with pytest.raises(ValueError, match=message):
        make_model().fit(hg.read_database(tables).with_forecast(*arguments))


def test_wrong_data_is_named(tables, own_examples):
    orders = tables["orders"].copy()
    orders.loc[0, "date"] = pd.Timestamp("2025-03-01")
    with pytest.raises(ValueError, match=r"no events between 2024-12-.* and 2025-03-01"):
        ask_any(tables | {"orders": orders})
    orders = tables["orders"].assign(state="paid", amount=tables["orders"]["amount"].mask(lambda x: x > 300))
    with pytest.raises(ValueError, match="its values are such as: paid"):
        ask_any(tables | {"orders": orders}, where={"state": ["paid", "refnded"]})
    with pytest.warns(DataWarning, match='blanks in "amount" add nothing'):
        hg.read_database(tables | {"orders": orders}).with_forecast(
            "customers", "orders", "sum", "2 weeks", "amount"
        )
    with pytest.raises(ValueError, match="has no examples"):
        make_model().fit(hg.read_database(tables))
    with pytest.raises(ValueError, match=r'events="orders\.customer_id" or "orders\.gift_customer_id"'):
        ask_any(tables | {"orders": tables["orders"].assign(gift_customer_id=0)})
    for message, examples in {
        "1 such keys are not in customers": own_examples[:1].assign(who=999),
        "same entity and cut-off": own_examples.iloc[[0, 0]],
        "Write the cut-offs alike": own_examples[:1].assign(day=5),
    }.items():
        with pytest.raises(ValueError, match=message):
            ask_own(tables, examples)


def test_commands(run_command, tables, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(
        hg, "AutoGNN", lambda build=hg.AutoGNN, **settings: build(backbones=["linear"], **settings)
    )
    (tmp_path / "shop").mkdir()
    for name, table in tables.items():
        table.rename(columns={"customer_id": "buyer"}).to_csv(f"shop/{name}.csv", index=False)
    question = "forecast shop --entity customers --horizon 90D --foreign-keys orders.buyer=customers"
    assert run_command(f"{question} --events orders --out run") == 0
    forecast = pd.read_csv("run/forecast.csv")
    assert forecast["id"].tolist() == list(range(300)) and set(forecast["cutoff"]) == {
        str(tables["orders"]["date"].max().date())
    }
    assert json.loads((tmp_path / "run/metrics.json").read_text())["refitted"]
    assert run_command("predict run/model.hgnn shop --out again.csv") == 0
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), pd.read_csv("run/predictions.csv"))
    assert run_command("decide run/model.hgnn shop --capacity 7 --out calls.csv") == 0
    assert pd.read_csv("calls.csv")["flag"].sum() == 7
    assert run_command("explain run/model.hgnn shop --node 5") == 0
    assert "orders: days since the last" in capsys.readouterr().out

    pd.read_csv("run/predictions.csv", usecols=["id", "cutoff", "prediction"]).to_csv("own.csv", index=False)
    own = "--examples own.csv --key id --cutoff cutoff --label prediction"
    assert "Give either --events" in run_command(f"{question} --events orders {own} --out own")
    assert run_command(f"{question} {own} --no-refit --out own") == 0
    assert run_command("predict own/model.hgnn shop own.csv --out again.csv --force") == 0
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), pd.read_csv("own/predictions.csv"))
