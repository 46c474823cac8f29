"""Stated coverage holds by group and over time, and no threshold or trend reads a label too early."""

import numpy as np
import pandas as pd
import pytest

import hypergnn as hg
from hypergnn.data.synthetic import make_synthetic_graph
from hypergnn.estimator.split_record import complete_split, compute_entity_codes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROW_COUNT = 2000


def fit_linear(graph):
    return hg.AutoGNN(backbones=["linear"], clean=False, n_jobs=1, device="cpu", verbose=False).fit(graph)


def generate_cards(seed=0, row_count=ROW_COUNT):
    """Rows whose class belongs to their card, in one of five cities that say nothing."""
    rng = np.random.default_rng(seed)
    cards = rng.integers(row_count // 5, size=row_count)
    columns = {"card": cards, "city": rng.integers(5, size=row_count), "x": rng.normal(size=row_count)}
    return pd.DataFrame(columns).assign(id=range(row_count), y=rng.choice(["a", "b"], row_count)[cards])


def compute_hits(model, table, graph=None):
    return model.predict_set(graph)[table[["y"]].to_numpy() == model.classes_]


def read_as_keys(table):
    return hg.read_graph(table, label="y", links=["card", "city"])


def read_as_edges(table):
    previous = table.groupby("card")["id"].shift().dropna().astype(int)
    edges = pd.DataFrame({"source": previous.index, "target": previous.to_numpy()})
    return hg.read_graph(table.drop(columns=["card", "city"]), edges, label="y")


@pytest.mark.parametrize("read", [read_as_keys, read_as_edges])
def test_sets_cover_new_entities_and_stay_small_for_known_ones(read):
    table = generate_cards()
    is_new = (table["card"] % 3 == 0).to_numpy()
    model = fit_linear(read(table.assign(y=table["y"].mask(is_new))))
    assert compute_hits(model, table)[is_new].mean() >= 0.85
    assert model.evaluate()["set_size"] < 1.35
    assert not model.decide(positive="a", precision=0.8)["flag"].any()


def test_given_split_is_kept_and_new_entities_get_every_class():
    table = generate_cards().assign(card=lambda rows: rows["card"] % 50)
    table["y"] = np.where(table["card"] % 2, "a", "b")
    is_new = (table["card"] >= 40).to_numpy()
    graph = read_as_keys(table.assign(y=table["y"].mask(is_new))).with_split(0.6, 0.25, 0.15)
    model = fit_linear(graph)
    np.testing.assert_array_equal(model.split_.train, graph.split.train)
    sizes = model.predict_set().sum(1)
    assert (sizes[is_new] == 2).all() and sizes[~is_new].mean() < 1.1


def test_saved_model_tells_known_from_new_entities_without_their_history(tmp_path):
    table = generate_cards()
    fit_linear(read_as_keys(table)).save(tmp_path / "model.hgnn")
    pipeline = hg.load(tmp_path / "model.hgnn").pipeline_
    later = table.assign(id=table["id"] + ROW_COUNT, card=table["card"] + 10**6 * (table["id"] % 2), y=None)
    is_new = (
        pipeline.compute_units(hg.read_graph(later.drop(columns="y"), label=None, links=["card", "city"]))[:, 1]
        >= 0
    )
    assert is_new[1::2].all() and 0.05 < is_new[::2].mean() < 0.25  # the held-out cards are new too


def test_update_keeps_entities_held_out_and_trains_on_no_calibration_row():
    table = generate_cards(row_count=3000)
    model = fit_linear(read_as_keys(table[:1500]))
    before = model.split_
    after = model.update(read_as_keys(table)).split_
    cards = compute_entity_codes(model.graph_, "card")
    assert len(np.setdiff1d(cards[after.calibration], cards[np.r_[after.train, after.val]])) >= 60
    assert not np.isin(after.calibration, np.r_[before.train, before.val]).any()
    assert np.isin(before.calibration, after.calibration).all()


def test_rare_label_of_several_is_covered():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 3))
    labels = (x + rng.normal(size=x.shape) > [0, 0, 2.3]).astype(float)
    graph = hg.Graph.from_arrays([[0], [1]], np.where(np.arange(4000)[:, None] < 2000, labels, np.nan), x)
    model, has_rare_label = fit_linear(graph), labels[2000:, 2] == 1
    default, pooled = (model.predict_set(per_class=value)[2000:, 2][has_rare_label] for value in (None, False))
    assert pooled.mean() < 0.6 and default.mean() > 0.8


@pytest.fixture(scope="module")
def trend_table():
    rng = np.random.default_rng(0)
    table = generate_cards().assign(day=np.arange(ROW_COUNT) // 4)
    return table.assign(y=table["x"] + table["day"] / 50 + rng.normal(0, 0.2, ROW_COUNT))


def read_dated(table, **options):
    return hg.read_graph(table.drop(columns="city"), label="y", links="card", time="day", **options)


@pytest.mark.parametrize("delay", [0, 20])
def test_later_labels_change_only_answers_after_their_label_time(trend_table, delay, tmp_path):
    options = {"label_time": "known"}
    table = trend_table.assign(known=trend_table["day"] + delay)
    fit_linear(read_dated(table, **options)).save(tmp_path / "model.hgnn")
    model = hg.load(tmp_path / "model.hgnn")
    changed = table.assign(y=table["y"] + 5 * (table["day"] >= 450))
    before, after, truncated = (
        model.predict_table(read_dated(rows, **options))
        for rows in (table, changed, table[table["day"] <= 460])
    )
    is_earlier = (table["day"] <= 450 + delay).to_numpy()
    pd.testing.assert_frame_equal(before[is_earlier], after[is_earlier])
    assert (after["prediction"] - before["prediction"])[~is_earlier].median() > 3
    pd.testing.assert_frame_equal(before[: len(truncated)], truncated, atol=1e-4)


def test_trend_corrects_the_mean_whatever_the_row_order(trend_table):
    model = fit_linear(read_dated(trend_table))
    test, table = model.split_.test, model.predict_table()
    assert (
        abs((table["prediction"] - trend_table["y"]).iloc[test].mean()) < 0.2
    )  # the trend has risen by 3 or more
    assert model.evaluate()["coverage"] > 0.85
    shuffled = model.predict_table(read_dated(trend_table.sample(frac=1, random_state=0)))
    pd.testing.assert_frame_equal(shuffled.sort_index(), table)
    assert model.explain(ROW_COUNT - 1)["effect"].abs().min() < 0.1


def generate_series(drift):
    """Rows by day whose number is `x`, plus `drift(day)`, plus noise of 0.2."""
    rng = np.random.default_rng(1)
    table = generate_cards().assign(day=np.arange(ROW_COUNT), card=rng.integers(40, size=ROW_COUNT))
    return table.assign(y=table["x"] + drift(table["day"]) + rng.normal(0, 0.2, ROW_COUNT))


def compute_forecast_coverage(model, table, y_true):
    """The coverage from day 1,600 on, with the labels of those days withheld."""
    low, high = model.predict_interval(read_dated(table.assign(y=table["y"].where(table["day"] < 1600)))).T
    return y_true.between(low, high)[1600:].mean()


def test_mistyped_label_does_not_shift_the_forecast():
    table = generate_series(lambda day: 0)
    model = fit_linear(read_dated(table[:1600]))
    assert (
        compute_forecast_coverage(model, table.assign(y=table["y"].mask(table["day"] == 1595, 100)), table["y"])
        > 0.8
    )


def test_forecast_continues_the_trend_for_a_random_split_and_for_new_entities():
    table = generate_series(lambda day: day / 100)
    model = fit_linear(read_dated(table[:1600]).with_split(0.6, 0.25, 0.15))
    assert compute_forecast_coverage(model, table, table["y"]) > 0.8
    new_cards = table.assign(card=table["card"].where(table["day"] < 1600, 99))
    assert compute_forecast_coverage(model, new_cards, table["y"]) > 0.9


def test_drift_after_a_fit_on_three_snapshots_is_followed():
    table = generate_series(lambda day: 3 * (day >= 1200)).assign(day=lambda rows: rows["day"] // 200)
    model = fit_linear(read_dated(table[:800]))
    assert np.abs(model.predict(read_dated(table)) - table["y"])[1400:].mean() < 0.5


def test_update_fits_the_trend_anew():
    table = generate_series(lambda day: day.clip(upper=1000) / 100)
    assert fit_linear(read_dated(table[:1000])).update(read_dated(table)).evaluate()["width"] < 1.2


def test_key_that_rarely_repeats_gives_finite_intervals():
    table = generate_series(lambda day: 0)[:1000].drop(columns="day").assign(card=np.arange(1000) % 985)
    assert np.isfinite(fit_linear(read_as_keys(table)).predict_interval()).all()


def test_class_with_too_few_labels_is_in_every_set():
    table = generate_cards().assign(y=np.where(np.arange(ROW_COUNT) % 400, "ok", "fraud"))
    model = fit_linear(read_as_keys(table))
    with pytest.warns(UserWarning, match="in every set"):
        assert model.predict_set()[:, 0].all()


def test_sets_cover_new_nodes_without_edges(make_estimator):
    graph = make_synthetic_graph(0.3, 12, nodes=3000, classes=3, degree=10).with_split(0.3, 0.4, 0.3)
    for model in (fit_linear(graph), make_estimator("GCN", calibration_size=0.5).fit(graph)):
        isolated = graph.replace_edges(np.empty((2, 0), np.int64))
        scores = model.evaluate(isolated)
        assert model.score() > 0.9 and scores["accuracy"] < 0.85
        assert 0.87 < scores["coverage"] < 0.96


def test_entities_are_held_out_with_the_largest_seed():
    graph = read_as_keys(generate_cards())
    split, cards = complete_split(graph, 0.5, 2**64 - 1), compute_entity_codes(graph, "card")
    assert len(np.setdiff1d(cards[split.calibration], cards[np.r_[split.train, split.val]])) >= 50
