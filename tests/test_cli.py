import json
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock

import hypergnn as hg
from hypergnn.auto.portfolio import Job
from hypergnn.cli import load_experiments, main
from hypergnn.experiments.benchmark import GRAPHS
from hypergnn.experiments.runner import Experiment
from hypergnn.io.storage import read_model, write_directory_atomically, write_model

FORMATS_DIRECTORY = Path(__file__).parent / "formats"
FIT_COMMAND = "fit nodes.csv edges.csv --label topic --out run"


@pytest.fixture
def run_cli(tmp_path, monkeypatch):
    """Runs a command line in a directory with nodes.csv and edges.csv, and returns the SystemExit code."""
    monkeypatch.chdir(tmp_path)
    for name in ("nodes.csv", "edges.csv"):
        shutil.copy(FORMATS_DIRECTORY / name, name)

    def run_command(command):
        monkeypatch.setattr(sys, "argv", ["hypergnn", *command.split()])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code

    return run_command


@pytest.fixture
def short_training(monkeypatch):
    """Limits training to 2 epochs, for tests of the output files."""
    monkeypatch.setattr(hg, "GASSO", partial(hg.GASSO, epochs=2, warmup=0, operations=["gcn"]))
    monkeypatch.setattr(hg, "AutoGNN", partial(hg.AutoGNN, epochs=2, n_jobs=1, clean=False))


def read_files(directory):
    return {path.name: path.is_file() and path.read_bytes() for path in Path(directory).iterdir()}


@pytest.mark.parametrize("method", ["hyperu", "gasso", "auto"])
def test_fit_then_predict(run_cli, method, monkeypatch):
    for name, epochs in {"HyperUGCN": 30, "GASSO": 30, "AutoGNN": 5}.items():
        monkeypatch.setattr(hg, name, partial(getattr(hg, name), epochs=epochs))
    assert run_cli(f"{FIT_COMMAND} --method {method}") == 0
    assert run_cli("predict run/model.hgnn nodes.csv edges.csv --out again.csv") == 0
    assert Path("again.csv").read_bytes() == Path("run/predictions.csv").read_bytes()
    table = pd.read_csv("again.csv")
    assert table.iloc[:, 0].equals(pd.read_csv("nodes.csv")["name"]) and "prediction_set" in table
    assert json.loads(Path("run/metrics.json").read_text())["accuracy"] > 0.7
    assert Path("run/edge_beliefs.csv").exists() == (method != "hyperu")


def test_demo(run_cli, monkeypatch):
    monkeypatch.setattr(hg, "AutoGNN", partial(hg.AutoGNN, epochs=3))
    assert run_cli("demo --out run") == 0
    accuracy = json.loads(Path("run/metrics.json").read_text())["accuracy"]
    assert accuracy > 0.95 and f"right on {100 * accuracy:.1f} %" in Path("run/report.html").read_text(
        encoding="utf-8"
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit lost.csv edges.csv --label topic --out run", "lost.csv: no such file"),
        ("fit nodes.csv edges.csv --label colour --out run", 'no column "colour"'),
        ("fit --dataset kora --out run", 'no data set "kora"'),
        ("fit --dataset digits --split full --out run", 'no split "full"'),
        ("fit one.csv edges.csv --label topic --out run", "at least two are needed"),
        ("fit nodes.csv --out run", "Give NODES, EDGES and --label"),
        (f"{FIT_COMMAND} --method magic", "--method cannot be"),
        (f"{FIT_COMMAND} --method gasso --time-budget 9", "--method auto only"),
        (f"{FIT_COMMAND} --time-budget 0", "positive number of seconds"),
        (f"{FIT_COMMAND} --coverage 90", "--coverage must lie"),
        (f"{FIT_COMMAND} --features lost.json", "lost.json"),
        ("fit nodes.csv edges.csv --label topic --out nodes.csv", "cannot be written"),
        ("predict nodes.csv nodes.csv edges.csv --out p.csv", "not a hypergnn model"),
        ("predict lost.hgnn nodes.csv edges.csv --out nodes.csv", "--force"),
        ("reproduce everything", "Choose from: hyperu"),
        ("reproduce hyperu --method MLP", "--method cannot be"),
    ],
)
def test_invalid_input_gives_one_line_error(run_cli, command, message):
    pd.read_csv("nodes.csv").assign(topic="same").to_csv("one.csv", index=False)
    line = run_cli(command)
    assert message in line and "\n" not in line and not Path("run").exists()


def test_existing_output_is_kept_without_force_and_on_full_disk(run_cli, short_training, monkeypatch):
    Path("run").mkdir()
    Path("run/predictions.csv").write_text("earlier")
    assert "--force" in run_cli(f"{FIT_COMMAND} --method gasso")

    def raise_disk_full(*arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr("hypergnn.estimator.base.write_model", raise_disk_full)
    assert "No space left" in run_cli(f"{FIT_COMMAND} --method gasso --force")
    assert {path.name: path.read_text() for path in Path("run").iterdir()} == {"predictions.csv": "earlier"}


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_after_first_member_keeps_existing_output(
    run_cli, short_training, monkeypatch, capsys, signal_number
):
    Path("run").mkdir()
    Path("run/predictions.csv").write_text("earlier")
    call_counter, run_job = count(), Job.__call__

    def run_job_or_interrupt(*arguments):
        if next(call_counter):
            signal.raise_signal(signal_number)
        return run_job(*arguments)

    monkeypatch.setattr(Job, "__call__", run_job_or_interrupt)
    previous_handler = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # a background job starts with SIGINT ignored
    try:
        status = run_cli(f"{FIT_COMMAND} --force")
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert status == 130 and "Nothing in run was changed" in capsys.readouterr().err
    assert read_files("run") == {"predictions.csv": b"earlier"}


def test_interrupted_sweep_stores_no_partial_fit(run_cli, monkeypatch, graph):
    call_counter, run_job = count(), Job.__call__

    def run_job_or_interrupt(*arguments):
        if next(call_counter) == 1:
            raise KeyboardInterrupt
        return run_job(*arguments)

    monkeypatch.setattr(Job, "__call__", run_job_or_interrupt)
    monkeypatch.setitem(GRAPHS, "texas", lambda seed: graph)
    assert run_cli("reproduce league --method AutoGNN --dataset texas --seeds 2 --out rows") == 130
    assert next(call_counter) == 2 and not Path("rows/league.csv").exists()


def test_output_in_working_directory_excel_flag_and_corrupt_model(run_cli, short_training):
    before = read_files(".")
    assert run_cli("fit nodes.csv edges.csv --label topic --method gasso --out . --excel") == 0
    after = read_files(".")
    assert before.items() < after.items() and len(after) == len(before) + 6
    assert after["edge_beliefs.csv"].startswith(b"\xef\xbb\xbfsource,")
    predict = "predict model.hgnn nodes.csv edges.csv --out again.csv --force"
    assert run_cli(predict) == 0 and b"\xef\xbb\xbf" + read_files(".")["again.csv"] == after["predictions.csv"]
    assert run_cli(f"{predict} --excel") == 0 and read_files(".")["again.csv"] == after["predictions.csv"]
    damaged = bytearray(after["model.hgnn"])
    damaged[len(damaged) // 2] ^= 1
    Path("model.hgnn").write_bytes(damaged)
    assert (
        "model.hgnn is damaged" in run_cli(predict) and read_files(".")["again.csv"] == after["predictions.csv"]
    )


def test_lock_file_that_its_last_holder_deleted_is_not_trusted(tmp_path, monkeypatch):
    def delete_and_lock(path):
        path.unlink()
        return FileLock(path)

    monkeypatch.setattr("hypergnn.io.storage.FileLock", delete_and_lock)
    with pytest.raises(FileExistsError, match="Another run"), write_directory_atomically(tmp_path, []):
        pass


def test_model_path_may_start_with_a_tilde_and_is_synced_before_the_rename(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    existed_at_sync = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: existed_at_sync.append((tmp_path / "m.hgnn").exists()))
    write_model("~/m.hgnn", {"seed": 3})
    assert read_model("~/m.hgnn") == {"seed": 3} and existed_at_sync == [False]


def test_predict_writes_parquet_and_keeps_the_fitted_encoding(run_cli):
    ids = [f"@é{index}" for index in range(60)]
    table = pd.DataFrame({"id": ids, "x": range(60), "card": [1, 2, 3] * 20, "y": ["=a", "b"] * 30})
    table.to_csv("table.csv", index=False, encoding="cp1252")
    assert run_cli("fit table.csv --label y --links card --encoding cp1252 --method gasso --out run") == 0
    assert run_cli("predict run/model.hgnn table.csv --out later.parquet") == 0
    for written in map(pd.read_parquet, ("run/predictions.parquet", "later.parquet")):
        assert written["id"].tolist() == ids and set(written["prediction"]) <= {"=a", "b"}


@pytest.mark.parametrize("creation_time", ["before", "during", "never"])
def test_concurrent_fit_into_same_directory_is_rejected(run_cli, creation_time):
    if creation_time == "before":
        Path("run").mkdir()
    with write_directory_atomically(Path("run"), ["first"]) as staging_directory:
        if creation_time == "during":
            Path("run").mkdir()
        for _ in range(2):  # a rejected run must not release the lock
            assert "Another run is writing to run" in run_cli(f"{FIT_COMMAND} --force")
        (staging_directory / "first").write_text("whole")
        assert not Path("run/first").exists()
    assert read_files("run") == {"first": b"whole"} and read_files(".").keys() == {
        "run",
        "nodes.csv",
        "edges.csv",
    }


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize("failing_call_index", range(6))
def test_directory_swap_rolls_back_on_failure_at_any_rename(
    tmp_path, monkeypatch, failing_call_index, is_killed
):
    (directory := tmp_path / "run").mkdir()
    for name in ("only old", "last", "notes"):
        (directory / name).write_text("earlier")
    names, before, call_counter, replace = (
        ["only old", "only new", "last"],
        read_files(directory),
        count(),
        os.replace,
    )

    def replace_or_raise(source, destination):
        if next(call_counter) == failing_call_index:
            shutil.copytree(directory, tmp_path / "killed")  # the state that SIGKILL would leave at this call
            raise PermissionError("open in another program")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", replace_or_raise)
    with pytest.raises(PermissionError), write_directory_atomically(directory, names) as staging_directory:
        for name in names[1:]:
            (staging_directory / name).write_text("new")
    if is_killed:
        remaining_files = read_files(directory := tmp_path / "killed")
        assert len({remaining_files[name] for name in names if name in remaining_files}) <= 1
        with pytest.raises(KeyboardInterrupt), write_directory_atomically(directory, names):
            raise KeyboardInterrupt
    assert read_files(directory) == before


KILLED_SWEEP_SCRIPT = """
import psutil
from hypergnn.cli import main
from hypergnn.cli import load_experiments
from hypergnn.experiments.runner import Experiment

def measure(run, device):
    if run.seed == 1:
        psutil.Process().kill()
    return [{"process": "killed"}]

load_experiments()["stub"] = Experiment("", 0, ["method"], {"dataset": 2}, measure)
main()
"""


def test_killed_sweep_resumes(run_cli, monkeypatch):
    command = "reproduce stub --out results"
    assert subprocess.run([sys.executable, "-c", KILLED_SWEEP_SCRIPT, *command.split()]).returncode != 0
    results_path = Path("results/stub.csv")
    partial_results = results_path.read_text()
    experiment = Experiment("", 0, ["method"], {"dataset": 2}, lambda run, device: [{"process": "resumed"}])
    monkeypatch.setitem(load_experiments(), "stub", experiment)
    assert run_cli(command) == 0
    assert results_path.read_text().startswith(partial_results)
    assert pd.read_csv(results_path)[["seed", "process"]].to_numpy().tolist() == [[0, "killed"], [1, "resumed"]]


def test_predict_with_history_equals_the_end_of_the_whole_table(run_cli, short_training, capsys):
    rows = pd.DataFrame(
        {"id": range(300), "day": range(300), "card": [f"c{row * 7 % 40}" for row in range(300)]}
    )
    rows = rows.assign(amount=rows["id"] % 11, fraud=(rows["card"].str.len() == 2).astype(int)[:280])
    for name, table in {"all": rows, "past": rows[:280], "today": rows[280:].drop(columns="fraud")}.items():
        table.to_csv(f"{name}.csv", index=False)
    assert run_cli("fit past.csv --label fraud --links card --time day --out run") == 0
    assert run_cli("predict run/model.hgnn all.csv --out whole.csv") == 0
    assert run_cli("predict run/model.hgnn today.csv --history past.csv --out new.csv") == 0
    whole, new = (
        pd.read_csv(name, index_col="id").drop(columns="prediction_set") for name in ("whole.csv", "new.csv")
    )
    pd.testing.assert_frame_equal(new, whole[280:], atol=1e-4)
    assert "--history" not in capsys.readouterr().err
    assert run_cli("predict run/model.hgnn today.csv --out alone.csv") == 0
    assert capsys.readouterr().err.count("--history") == 1
    assert "history's end" in run_cli("predict run/model.hgnn today.csv --history all.csv --out again.csv")
