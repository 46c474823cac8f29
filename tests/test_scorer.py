import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from torch_geometric.nn import SAGEConv

import hypergnn as hg
from hypergnn.data.graph import Graph
from hypergnn.loading import ESTIMATORS
from hypergnn.members.catalogue import MEMBERS

ROW_COUNT, FIT_COUNT = 360, 240
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Stream:
    """Generated payments in the order of their times, and the graph of any prefix."""

    def __init__(self, kind="keys", task="classification", seed=0, rows_per_day=1, **options):
        rng, self.kind = np.random.default_rng(seed), kind
        ids, card = np.arange(ROW_COUNT), rng.integers(60, size=ROW_COUNT)
        signal = rng.normal(size=60)[card] + rng.normal(size=ROW_COUNT) / 2
        self.rows = pd.DataFrame({"id": [f"p{id:03}" for id in ids], "day": ids // rows_per_day})
        self.rows["amount"] = signal + rng.normal(size=ROW_COUNT)
        self.rows["channel"] = rng.choice(["web", "shop", "phone"], ROW_COUNT)
        labels = {
            "classification": {"y": np.where(signal > 0.3, "fraud", "fine")},
            "regression": {"y": signal},
            "multilabel": {"y": (signal > 0) * 1.0, "z": (self.rows["amount"] > 1) * 1.0},
        }[task]
        self.labels = pd.DataFrame(labels).set_index(self.rows["id"])
        label = "y" if task != "multilabel" else ["y", "z"]
        self.options = {"label": label, "id": "id", "time": "day", "task": task}
        self.edges, self.context = None, {}
        if kind in ("keys", "both"):
            self.rows["card"] = pd.Series([f"c{value}" for value in card]).mask(rng.random(ROW_COUNT) < 0.1)
            self.rows["shop"] = rng.integers(4, size=ROW_COUNT)
            self.options["links"] = ["card", "shop"]
        if kind in ("edges", "both"):
            order = np.argsort(signal + rng.normal(size=ROW_COUNT) / 3)
            ends = order[
                (rng.integers(ROW_COUNT - 9, size=900) + np.array([[0], [1]]) * rng.integers(1, 9, 900))
            ]
            self.edges = pd.DataFrame(self.rows["id"].to_numpy()[ends.T], columns=["source", "target"])
            self.edges = self.edges.assign(size=rng.random(900) + 0.5, rating=rng.normal(size=900))
            self.edges["owner"] = ends.max(0)
            self.options["weight"] = "size"
            if kind == "both":
                self.options |= {"directed": True, "edge_features": "rating"}
        if kind == "types":
            self.edges = pd.DataFrame({"payment": self.rows["id"], "user": card, "owner": ids})
            self.edges["at"] = self.rows["day"] + 5 * (rng.random(ROW_COUNT) < 0.05) * (ids < 200)
            self.context = {
                "user": pd.DataFrame({"id": range(60), "age": rng.normal(size=60)}),
                "city": pd.DataFrame({"id": range(6), "size": rng.normal(size=6)}),
            }
            self.homes = pd.DataFrame({"user": range(60), "city": rng.integers(6, size=60)})
            self.options |= {"time": {"payment": "day"}, "edge_time": {("payment", "by", "user"): "at"}}
        self.options |= options

    def get_rows(self, start, stop):
        """The arguments of `predict` for these rows, without labels."""
        if self.edges is None:
            return (self.rows[start:stop],)
        edges = self.edges[self.edges["owner"].between(start, stop - 1)].drop(columns="owner")
        return self.rows[start:stop], {("payment", "by", "user"): edges} if self.context else edges

    def get_labels(self, rows):
        return self.labels.iloc[rows].squeeze(axis=1)

    def read(self, row_count, labeled=None):
        rows, edges, *_ = *self.get_rows(0, row_count), None
        rows = rows.join(self.labels.iloc[slice(row_count) if labeled is None else labeled], on="id")
        if self.context:
            rows, edges = {"payment": rows} | self.context, edges | {("user", "in", "city"): self.homes}
        return hg.read_graph(rows, edges, **self.options)

    def fit(self, backbones=("linear", "trees", "deep narrow"), **settings):
        settings = {"hidden": 16, "epochs": 4, "verbose": False, "device": "cpu"} | settings
        return hg.AutoGNN(backbones=list(backbones), **settings).fit(self.read(FIT_COUNT))


def assert_same_answers(table, expected, atol=1e-4):
    assert table.columns.tolist() == expected.columns.tolist() and table.index.equals(expected.index)
    numbers = table.select_dtypes("float").columns.difference(["low", "high"])
    np.testing.assert_allclose(table[numbers], expected[numbers], atol=atol, rtol=0)


@pytest.fixture(scope="module")
def stream():
    return Stream()


@pytest.fixture(scope="module")
def model(stream):
    return stream.fit(["linear", "trees"])


@pytest.fixture
def scorer(model):
    return hg.Scorer(model)


@pytest.mark.parametrize(
    ("kind", "task", "rows_per_day"),
    [
        ("keys", "classification", 1),
        ("keys", "multilabel", 6),
        ("edges", "classification", 6),
        ("both", "regression", 1),
        ("types", "classification", 1),
    ],
)
def test_answers_equal_batch_after_random_appends_and_labels(kind, task, rows_per_day, monkeypatch, tmp_path):
    monkeypatch.setattr("hypergnn.serving.cache.BLOCK_SIZE", 50)
    stream, rng = Stream(kind, task, rows_per_day=rows_per_day), np.random.default_rng(1)
    model = stream.fit()
    scorer, labeled, start = (
        hg.Scorer(model, stream.read(FIT_COUNT, np.arange(0, FIT_COUNT, 2))),
        {*range(0, FIT_COUNT, 2)},
        FIT_COUNT,
    )
    for size in rng.permutation([1, 1, 2, 8]) * 6 if rows_per_day > 1 else rng.permutation([1, 1, 3, 60]):
        stop = start + size
        expected = model.predict_table(stream.read(stop, sorted(labeled)))[start:]
        assert_same_answers(scorer.predict(*stream.get_rows(start, stop)), expected)
        assert_same_answers(scorer.append(*stream.get_rows(start, stop)), expected)
        late = rng.choice(np.arange(rng.choice([0, stop - 60]), stop), 25, replace=False)
        corrected = late[0]
        stream.labels.iloc[[corrected]] = stream.labels.iloc[[rng.integers(ROW_COUNT)]].to_numpy()
        scorer.observe(stream.get_labels(late))
        labeled, start = labeled | {*late}, stop
    scorer.save(tmp_path / "scorer.hgnn")
    rest, restored = stream.get_rows(start, ROW_COUNT), hg.load(tmp_path / "scorer.hgnn")
    assert_same_answers(
        scorer.predict(*rest), model.predict_table(stream.read(ROW_COUNT, sorted(labeled)))[start:]
    )
    pd.testing.assert_frame_equal(restored.append(*rest), scorer.append(*rest), atol=1e-4)
    pd.testing.assert_frame_equal(restored.monitor(40), scorer.monitor(40), atol=1e-4)


def test_every_member_equals_batch():
    stream = Stream("both")
    model = stream.fit(MEMBERS, hidden=24, epochs=2, draws=2)
    model.network_.leaderboard[["weight", "blind_weight"]] = 1 / len(MEMBERS)
    model.network_.reweighter.power.fill_(1)
    model.network_.reweighter.smoothness.fill_(4)
    scorer = hg.Scorer(model)
    scorer.append(*stream.get_rows(FIT_COUNT, 350))
    expected = model.predict_table(stream.read(ROW_COUNT, slice(FIT_COUNT)))[350:]
    assert_same_answers(scorer.predict(*stream.get_rows(350, ROW_COUNT)), expected, atol=1e-5)


@pytest.mark.parametrize("name", sorted(ESTIMATORS.keys() - {"AutoGNN", "SelfTuningGNN", "DropGCN", "GKDEGCN"}))
def test_every_estimator_equals_batch(name, make_estimator):
    stream = Stream("edges")
    model = make_estimator(name, epochs=5).fit(stream.read(FIT_COUNT))
    expected = model.predict_table(stream.read(ROW_COUNT, slice(FIT_COUNT)))[FIT_COUNT:]
    assert_same_answers(hg.Scorer(model).predict(*stream.get_rows(FIT_COUNT, ROW_COUNT)), expected)


def test_pyg_layers_are_served_without_edges_and_refused_with_them(make_estimator, stream):
    model = make_estimator("SelfTuningGNN", epochs=3).fit(stream.read(FIT_COUNT))
    expected = model.predict_table(stream.read(ROW_COUNT, slice(FIT_COUNT)))[FIT_COUNT:]
    assert_same_answers(hg.Scorer(model).predict(stream.rows[FIT_COUNT:]), expected)
    graph = Stream("edges").read(FIT_COUNT)
    for model in (make_estimator("SelfTuningGNN"), make_estimator("GASSO", operations=[("sage", SAGEConv)])):
        with pytest.raises(ValueError, match="predict_table on the whole graph"):
            hg.Scorer(model.set_params(epochs=2).fit(graph))


def test_stack_without_its_pyg_module_equals_served_model(make_estimator, tmp_path):
    stream = Stream("edges")
    model = stream.fit(["linear"], modules={"mine": make_estimator("SelfTuningGNN").build_module})
    with pytest.warns(UserWarning, match="leaves out mine"):
        scorer = hg.Scorer(model)
    scorer.save(tmp_path / "scorer.hgnn")
    expected = scorer.model_.predict_table(stream.read(ROW_COUNT, slice(FIT_COUNT)))[FIT_COUNT:]
    assert_same_answers(
        hg.load(tmp_path / "scorer.hgnn").predict(*stream.get_rows(FIT_COUNT, ROW_COUNT)), expected
    )
    with pytest.raises(ValueError, match="needs the rows and labels of the fit"):
        hg.Scorer(model, stream.read(100))


@pytest.mark.parametrize("kind", ["keys", "edges"])
def test_sets_equal_batch_before_any_later_label(kind):
    stream = Stream(kind)
    model = stream.fit(["linear", "label propagation"]).refit()
    expected = model.predict_table(stream.read(ROW_COUNT, slice(FIT_COUNT)), 0.95)[FIT_COUNT:]
    table = hg.Scorer(model, coverage=0.95).predict(*stream.get_rows(FIT_COUNT, ROW_COUNT))
    assert table["prediction_set"].tolist() == expected["prediction_set"].tolist()
    assert table["prediction_set"].map(len).nunique() > 1


def test_undated_row_of_a_one_layer_model_equals_batch(tmp_path):
    stream = Stream("keys", time=None, ignore="day")
    model = stream.fit(["no graph"])
    expected = model.predict_table(stream.read(FIT_COUNT + 1, slice(FIT_COUNT)))[FIT_COUNT:]
    pd.testing.assert_frame_equal(hg.Scorer(model).predict(stream.rows[FIT_COUNT:][:1]), expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["keys", "edges", "types"])
def test_undated_answers_are_near_batch_and_survive_labels_and_saving(kind, tmp_path):
    stream = Stream(kind, time=None, edge_time=None, ignore="day")
    model = stream.fit(["linear", "quick neighbours"])
    scorer = hg.Scorer(model)
    expected = model.predict_table(stream.read(FIT_COUNT + 1, slice(FIT_COUNT)))[FIT_COUNT:]
    assert (
        abs(scorer.predict(*stream.get_rows(FIT_COUNT, FIT_COUNT + 1))["p_fraud"] - expected["p_fraud"]).max()
        < 0.03
    )
    for start in range(FIT_COUNT, 270, 10):
        scorer.append(*stream.get_rows(start, start + 10))
    scorer.observe(stream.get_labels(slice(250, 270))).save(tmp_path / "scorer.hgnn")
    table = scorer.predict(*stream.get_rows(270, 290))
    pd.testing.assert_frame_equal(
        hg.load(tmp_path / "scorer.hgnn").predict(*stream.get_rows(270, 290)), table, atol=1e-4
    )


def test_model_from_arrays_takes_features_and_row_numbers(sparse_graph):
    history = sparse_graph.take(np.arange(140))
    model = hg.AutoGNN(backbones=["linear"], verbose=False).fit(history)
    edges = sparse_graph.edges[:, sparse_graph.edges.max(0) >= 140]
    table = hg.Scorer(model).predict(None, edges, sparse_graph.matrix[140:])
    assert table.index.tolist() == list(range(140, 150))
    assert (table["prediction"].to_numpy() == model.predict(sparse_graph)[140:]).mean() >= 0.9


def test_featureless_model_reads_the_ids_of_neighbors(graph):
    ids = pd.Index([f"n{row}" for row in range(150)])
    whole = Graph.from_arrays(graph.edges, graph.labels, ids=ids)
    model = hg.AutoGNN(backbones=["no graph"], epochs=5, verbose=False).fit(whole.take(np.arange(149)))
    edges = ids.to_numpy()[graph.edges[:, graph.edges.max(0) == 149]]
    table = hg.Scorer(model).predict(ids[149:], edges)
    np.testing.assert_allclose(table.filter(like="p_"), model.predict_proba(whole)[149:], atol=1e-5)


def test_new_nodes_of_other_types_equal_batch():
    stream = Stream("types")
    model = stream.fit(["linear"])
    scorer = hg.Scorer(model)
    user, home = pd.DataFrame({"id": [60], "age": [3.0]}), pd.DataFrame({"user": [60], "city": [2]})
    stream.edges.loc[FIT_COUNT : FIT_COUNT + 2, "user"] = 60
    rows, edges = stream.get_rows(FIT_COUNT, FIT_COUNT + 2)
    with pytest.raises(ValueError, match='names the "user" "60"'):
        scorer.predict(rows, edges)
    first = scorer.append({"payment": rows, "user": user}, edges | {("user", "in", "city"): home})
    second = scorer.predict(*stream.get_rows(FIT_COUNT + 2, 260))
    stream.context["user"], stream.homes = (
        pd.concat([stream.context["user"], user]),
        pd.concat([stream.homes, home]),
    )
    stream.homes["since"] = np.where(stream.homes["user"] == 60, FIT_COUNT, 0)
    stream.options["edge_time"] |= {("user", "in", "city"): "since"}
    expected = model.predict_table(stream.read(260, slice(FIT_COUNT)))[FIT_COUNT:]
    assert_same_answers(pd.concat([first, second]), expected)


def test_rows_in_any_order_and_form_get_the_same_answers(stream, scorer):
    rows = stream.rows[FIT_COUNT:260]
    expected = scorer.predict(rows)
    shuffled = rows.sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(scorer.predict(shuffled), expected.loc[shuffled["id"]])
    pd.testing.assert_frame_equal(scorer.predict(rows.to_dict("records")), expected)
    pd.testing.assert_frame_equal(scorer.predict(rows.iloc[0].to_dict()), expected[:1], atol=1e-6)
    pd.testing.assert_frame_equal(scorer.predict(rows.join(stream.labels, on="id")), expected)
    assert scorer.predict(rows[:0]).columns.equals(expected.columns) and scorer.append(rows[:0]).empty
    assert len(scorer) == FIT_COUNT


def test_rows_without_ids_continue_the_row_numbers(stream):
    table = stream.rows.drop(columns="id").assign(y=stream.labels["y"].to_numpy())
    graph = hg.read_graph(table[:FIT_COUNT], label="y", links=["card", "shop"], time="day")
    scorer = hg.Scorer(hg.AutoGNN(backbones=["linear"], verbose=False).fit(graph))
    assert scorer.append(table[FIT_COUNT:250].drop(columns="y")[::-1]).index.tolist() == list(
        range(FIT_COUNT, 250)
    )
    assert scorer.observe(table["y"][FIT_COUNT:250]).monitor()["labels"].sum() == 10


def test_labels_among_appended_rows_are_observed_after_the_prediction(stream, model):
    first, second = hg.Scorer(model), hg.Scorer(model)
    rows = stream.rows[FIT_COUNT:300]
    pd.testing.assert_frame_equal(first.append(rows.join(stream.labels, on="id")), second.append(rows))
    second.observe(stream.get_labels(slice(FIT_COUNT, 300)))
    pd.testing.assert_frame_equal(first.predict(stream.rows[300:]), second.predict(stream.rows[300:]))


def test_label_becomes_an_input_when_its_label_time_has_passed():
    stream = Stream(label_time=20)
    model = stream.fit(["linear"])
    scorer, first_row = hg.Scorer(model), stream.rows[FIT_COUNT:][:1]
    expected = hg.Scorer(model, stream.read(FIT_COUNT, slice(FIT_COUNT - 20))).predict(first_row)
    assert_same_answers(scorer.append(first_row), expected, atol=1e-6)
    later = stream.rows[FIT_COUNT + 1 :].assign(day=stream.rows["day"] + 400)
    stream.rows.update(later)
    expected = model.predict_table(stream.read(ROW_COUNT, slice(FIT_COUNT)))[FIT_COUNT + 1 :]
    assert (scorer.predict(later)["p_fraud"] - expected["p_fraud"]).abs().max() > 0.01
    assert_same_answers(scorer.append(later), expected)


def test_tied_row_receives_from_history_and_changes_nothing_in_it(stream, scorer, model):
    rows = stream.rows[FIT_COUNT:250]
    tables = [scorer.append(rows[index : index + 1].assign(day=FIT_COUNT - 1)) for index in range(10)]
    scorer.observe(stream.get_labels(slice(243, 250)))
    expected = model.predict_table(stream.read(ROW_COUNT, np.r_[:FIT_COUNT, 243:250]))[250:]
    assert_same_answers(scorer.predict(stream.rows[250:]), expected)
    assert_same_answers(pd.concat(tables), model.predict_table(stream.read(250, slice(FIT_COUNT)))[FIT_COUNT:])


def test_label_is_judged_against_the_first_prediction(stream, scorer):
    table = scorer.append(stream.rows[FIT_COUNT:])
    labels = stream.get_labels(slice(FIT_COUNT, None))
    scorer.observe(labels.map({"fraud": "fine", "fine": "fraud"})).observe(labels[::-1]).observe(labels)
    (window,) = scorer.monitor().to_dict("records")
    assert window["coverage"] == pytest.approx(
        np.mean([*map(list.__contains__, table["prediction_set"], labels)])
    )
    assert window["nll"] == pytest.approx(
        -np.log(table["p_fraud"].where(labels == "fraud", table["p_fine"])).mean()
    )


@pytest.mark.parametrize("time", ["day", None])
def test_sets_widen_when_observed_labels_contradict_the_model(time):
    stream = Stream(time=time, ignore=() if time else "day")
    scorer = hg.Scorer(stream.fit(["no graph"], epochs=40), coverage=0.7, per_class=False)
    table = scorer.append(stream.rows[FIT_COUNT:330])
    sizes = [scorer.predict(stream.rows[330:])["prediction_set"].map(len).mean()]
    scorer.observe(table["prediction"].map({"fraud": "fine", "fine": "fraud"}))
    sizes.append(scorer.predict(stream.rows[330:])["prediction_set"].map(len).mean())
    assert sizes[1] > sizes[0] + 0.4


def test_number_follows_a_jump_in_observed_labels():
    stream = Stream(task="regression")
    scorer = hg.Scorer(stream.fit(["no graph"], epochs=20))
    scorer.append(stream.rows[FIT_COUNT:330])
    before = scorer.predict(stream.rows[330:])["prediction"]
    scorer.observe(stream.get_labels(slice(FIT_COUNT, 330)) + 6)
    after, truth = scorer.predict(stream.rows[330:])["prediction"], stream.get_labels(slice(330, None)) + 6
    assert abs(after - truth).mean() < abs(before - truth).mean() / 2


BAD_CALLS = {
    "before the history's end at 239": lambda scorer, rows: scorer.append(rows.assign(day=[300, 238, 301])),
    'already has a row with the id "p007"': lambda scorer, rows: scorer.append(
        rows.assign(id=["a", "b", "p007"])
    ),
    "over 10 times the history's length": lambda scorer, rows: scorer.append(
        rows.assign(day=[240, 24100, 242])
    ),
    "An earlier row has that id": lambda scorer, rows: scorer.append(rows.assign(id="a")),
    'no column "amount"': lambda scorer, rows: scorer.append(rows.drop(columns="amount")),
    "must be finite": lambda scorer, rows: scorer.append(rows.assign(amount=[1, np.inf, 2])),
    "A time must be": lambda scorer, rows: scorer.append(rows.assign(day=[300, None, 301])),
    '"scam" is none of the model\'s classes': lambda scorer, rows: scorer.append(rows.assign(y="scam")),
    "fitted without the edge table": lambda scorer, rows: scorer.append(
        rows, {"source": "p240", "target": "p001"}
    ),
    'not in the history .first: "p240"': lambda scorer, rows: scorer.observe({"p001": "fraud", "p240": "fine"}),
    '"Fraud!" is none': lambda scorer, rows: scorer.observe({"p001": "fraud", "p002": "Fraud!"}),
}


def test_refused_calls_leave_the_state_as_it_was(stream, scorer, tmp_path):
    scorer.save(tmp_path / "before.hgnn")
    expected = scorer.predict(stream.rows[FIT_COUNT:])
    for message, call in BAD_CALLS.items():
        with pytest.raises(ValueError, match=message):
            call(scorer, stream.rows[FIT_COUNT:][:3])
    scorer.save(tmp_path / "after.hgnn")
    assert (tmp_path / "after.hgnn").read_bytes() == (tmp_path / "before.hgnn").read_bytes()
    pd.testing.assert_frame_equal(scorer.predict(stream.rows[FIT_COUNT:]), expected, check_exact=True)


def test_edges_must_name_known_nodes_and_a_new_row():
    stream = Stream("edges")
    scorer = hg.Scorer(stream.fit(["linear"]))
    for source, message in {"p999": 'names the row "p999"', "p001": "belong to no new row"}.items():
        with pytest.raises(ValueError, match=message):
            scorer.append(stream.rows[FIT_COUNT:][:1], {"source": source, "target": "p002", "size": 1})


def test_interrupted_calls_leave_the_answers_as_they_were(stream, scorer, model, monkeypatch):
    scorer.append(stream.rows[FIT_COUNT:300])
    expected, labels = scorer.predict(stream.rows[300:]), stream.get_labels(slice(FIT_COUNT, 300))

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("hypergnn.members.trees.Forest.__call__", interrupt)
        for call in (lambda: scorer.append(stream.rows[300:]), lambda: scorer.observe(labels)):
            with pytest.raises(KeyboardInterrupt):
                call()
    pd.testing.assert_frame_equal(scorer.predict(stream.rows[300:]), expected, check_exact=True)
    expected = model.predict_table(stream.read(ROW_COUNT, slice(300)))[300:]
    assert_same_answers(scorer.observe(labels).predict(stream.rows[300:]), expected)


def test_concurrent_predictions_see_whole_appends(stream, model):
    query = stream.rows[350:354]
    batches = [stream.rows[start : start + 10] for start in range(FIT_COUNT, 350, 10)]
    serial = hg.Scorer(model)
    states = [serial.predict(query)["p_fraud"].to_numpy()]
    for batch in batches:
        serial.append(batch)
        states.append(serial.predict(query)["p_fraud"].to_numpy())
    scorer, is_done = hg.Scorer(model), threading.Event()

    def predict_until_done():
        answers = []
        while not answers or not is_done.is_set():
            answers.append(scorer.predict(query)["p_fraud"].to_numpy())
        return answers

    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(predict_until_done) for _ in range(3)]
        try:
            for batch in batches:
                scorer.append(batch)
        finally:
            is_done.set()
        answers = np.array([answer for future in futures for answer in future.result()])
    distances = np.abs(answers[:, None] - np.array(states)).max(2)
    assert (distances.min(1) == 0).all() and len(set(distances.argmin(1))) > 1


def test_update_of_the_model_leaves_the_scorer_as_it_was(stream):
    model = stream.fit(["quick neighbours"])
    scorer = hg.Scorer(model)
    expected = scorer.predict(stream.rows[300:])
    model.update(stream.read(300))
    pd.testing.assert_frame_equal(scorer.predict(stream.rows[300:]), expected, check_exact=True)


def test_wrong_arguments_are_refused(model, tmp_path):
    model.save(tmp_path / "model.hgnn")
    for error, message, arguments in [
        (TypeError, "fitted estimator", ["model.hgnn"]),
        (ValueError, "not fitted", [hg.AutoGNN()]),
        (ValueError, "holds no graph", [hg.load(tmp_path / "model.hgnn")]),
        (ValueError, "coverage must lie", [model, None, 90]),
        (ValueError, "linear, trees", [model, None, 0.9, None, ["forest"]]),
        (ValueError, "must list", [model, None, 0.9, None, "trees"]),
    ]:
        with pytest.raises(error, match=message):
            hg.Scorer(*arguments)


def test_chosen_members_answer_as_a_fit_of_them_alone(stream, model):
    rows = stream.rows[FIT_COUNT:]
    table, expected = (
        hg.Scorer(model, members=["linear"]).predict(rows),
        hg.Scorer(stream.fit(["linear"])).predict(rows),
    )
    assert_same_answers(table, expected, atol=1e-3)
    assert table["prediction_set"].equals(expected["prediction_set"]) and len(model.leaderboard_) == 2


def test_probabilities_follow_a_wave_of_fraud_but_not_chargebacks_alone(stream, tmp_path):
    model = stream.fit(["no graph"], epochs=40)
    wave = pd.concat([stream.rows] * 2).assign(id=range(720), day=range(300, 1020), card=range(720))
    scorer, unchanged = hg.Scorer(model), hg.Scorer(model)
    before = scorer.append(wave[:600])["p_fraud"]
    scorer.observe(pd.Series("fraud", before.index)).save(tmp_path / "scorer.hgnn")
    unchanged.append(wave[:600])
    expected = unchanged.predict(wave[600:])["p_fraud"]
    assert hg.load(tmp_path / "scorer.hgnn").predict(wave[600:])["p_fraud"].mean() > 0.9 > 0.6 > expected.mean()
    unchanged.observe(pd.Series("fraud", before.index[np.random.default_rng(0).random(600) < before]))
    assert unchanged.predict(wave[600:])["p_fraud"].equals(expected)


def test_rare_class_stays_covered_when_a_wave_ends():
    rng = np.random.default_rng(0)
    rates = np.repeat([0.1, 0.7, 0.1], [3000, 1500, 1000])
    y = (rng.random(len(rates)) < rates).astype(int)
    table = pd.DataFrame(
        {
            "id": range(len(y)),
            "day": range(len(y)),
            "shop": rng.integers(5, size=len(y)),
            "x": rng.normal(2 * y),
        }
    )
    graph = hg.read_graph(table[:3000].assign(y=y[:3000]), label="y", links="shop", time="day")
    scorer = hg.Scorer(hg.AutoGNN(backbones=["no graph"], epochs=30, verbose=False).fit(graph))
    answers = [
        scorer.append(table[start : start + 250].assign(y=y[start : start + 250]))
        for start in range(3000, 5500, 250)
    ]
    sets = pd.concat(answers)["prediction_set"]
    assert sets.map(lambda labels: 1 in labels).loc[4750:][y[4750:] == 1].mean() > 0.82
    assert sets.loc[3750:4499].map(len).mean() < 1.5


def test_reports_of_fraud_alone_raise_no_alarm():
    rng = np.random.default_rng(0)
    y = (rng.random(6000) < 0.1).astype(int)
    table = pd.DataFrame(
        {"id": range(6000), "day": range(6000), "shop": rng.integers(5, size=6000), "x": rng.normal(y)}
    )
    graph = hg.read_graph(table[:3000].assign(y=y[:3000]), label="y", links="shop", time="day")
    scorer = hg.Scorer(hg.AutoGNN(backbones=["linear"], verbose=False).fit(graph))
    scorer.append(table[3000:])
    windows = scorer.observe(pd.Series(1, 3000 + np.flatnonzero(y[3000:]))).monitor()
    assert not windows["alarm"].any() and "Not tested" in windows.attrs["summary"]
    assert scorer.observe(pd.Series(1, range(5000, 5500))).monitor().attrs["update_due"]


def test_labels_are_matched_by_their_id_column_and_spelling(stream):
    table = stream.rows.assign(id=range(ROW_COUNT), y=(stream.labels["y"] == "fraud").to_numpy())
    graph = hg.read_graph(table[:FIT_COUNT], label="y", id="id", links=["card", "shop"], time="day")
    scorer = hg.Scorer(hg.AutoGNN(backbones=["linear"], verbose=False).fit(graph))
    new, query = table[FIT_COUNT:300].reset_index(drop=True), table[300:]
    scorer.append(new.drop(columns="y"))
    forms = [new.set_index("id")["y"], new, new.to_dict("records"), new.set_index("id")["y"].astype(int)]
    expected, *others = (pickle.loads(pickle.dumps(scorer)).observe(labels).predict(query) for labels in forms)
    assert not np.allclose(expected["p_True"], scorer.predict(query)["p_True"], atol=1e-3)
    for answers in others:
        pd.testing.assert_frame_equal(answers, expected)


def test_blank_among_several_labels_leaves_the_earlier_value():
    stream = Stream(task="multilabel")
    model = stream.fit(["linear"])
    scorer, labels = hg.Scorer(model), stream.get_labels(slice(FIT_COUNT, 300))
    scorer.append(stream.rows[FIT_COUNT:300])
    scorer.observe(labels.assign(z=np.nan)).observe(labels.assign(y=np.nan))
    assert_same_answers(
        scorer.predict(stream.rows[300:]), model.predict_table(stream.read(ROW_COUNT, slice(300)))[300:]
    )


def test_row_seconds_before_the_last_appended_one_is_a_tie():
    stream = Stream()
    stream.rows["day"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(stream.rows["day"] * 10, "s")
    scorer, rows = hg.Scorer(stream.fit(["linear"])), stream.rows
    with pytest.raises(ValueError, match="before the history's end"):
        scorer.append(rows[238:239].assign(id="new"))
    scorer.append(rows[250:251])
    pd.testing.assert_frame_equal(
        scorer.predict(rows[245:246]), scorer.predict(rows[245:246].assign(day=rows["day"][251]))
    )
    scorer.append(rows[245:246])
    with pytest.raises(ValueError, match="before the history's end at 2025-01-01 00:41:40"):
        scorer.append(rows[243:244])


def test_omitted_edges_and_lost_zeros_get_a_warning():
    stream = Stream("both")
    stream.rows["card"] = stream.rows["card"].str[1:].str.zfill(4)
    scorer, (rows, edges) = hg.Scorer(stream.fit(["linear"])), stream.get_rows(FIT_COUNT, 241)
    with pytest.warns(UserWarning, match="have no edges"):
        scorer.predict(rows)
    with pytest.warns(UserWarning, match='"42" counts as new, but the history has "0042"'):
        scorer.predict(rows.assign(card=42), edges[:0])
