"""The report and the explorer in Chromium, with JupyterLab on loopback. Screenshots go to tmp_path."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import hypergnn as hg
from hypergnn.cli.outputs import write_run

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
FORMATS_DIRECTORY = Path(__file__).parent / "formats"
SPECIAL_CHARACTER_LABEL = "<img src=x> $x_1$ 猫"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    with browser.new_page(viewport={"width": 1150, "height": 1500}) as page:
        yield page


@pytest.fixture(scope="module")
def models(make_estimator):
    """By task, a model of 400 named towns on a ring, of which 122 have no label."""
    rng = np.random.default_rng(0)
    features = pd.DataFrame(rng.normal(size=(400, 34))).add_prefix("Measure_")
    signal = features["Measure_33"] + rng.normal(0, 0.3, 400)
    nodes = features.assign(code=range(2000, 2400), town=[f"Town{index}ville" for index in range(400)])
    edges = pd.DataFrame({"source": nodes["code"], "target": np.roll(nodes["code"], 1), "calls": 1})[:-1]
    labels = {
        "classification": {"Digit": np.digitize(signal, [-0.5, 0.5]).astype(str)},
        "regression": {"Vote_Margin": 1e5 * signal},
        "multilabel": {f"found_in_compartment_{index}": 1.0 * (signal > index / 2) for index in range(3)},
    }
    models = {}
    for task, columns in labels.items():
        table = nodes.join(pd.DataFrame(columns)[122:])
        label = list(columns) if task == "multilabel" else next(iter(columns))
        with pytest.warns(UserWarning, match='"town" is left out'):
            graph = hg.read_graph(table, edges, id="code", label=label, task=task)
        models[task] = make_estimator("AutoGNN", backbones=["linear"], clean=False).fit(graph)
    return models


def open_command_report(page, model, directory):
    write_run(model, directory, 0.9)
    page.goto((directory / "report.html").as_uri())


def open_card(page, model, query):
    """Show the explorer's card and explanation for the node that `query` finds."""
    _, _, id_input, card, button, explanation = model.explore().children[-1].children
    id_input.value = query
    button.click()
    page.set_content(card.value + explanation.value)


def count_clipped_elements(page):
    """The number of cells and lines whose text ends beyond the right edge of the viewport."""
    return page.evaluate(
        """[...document.querySelectorAll("th, td, p, li, div")].filter(element =>
            element.getBoundingClientRect().right > innerWidth || element.scrollWidth > element.clientWidth + 1
        ).length"""
    )


@pytest.fixture
def nodes_path(tmp_path):
    table = pd.read_csv(FORMATS_DIRECTORY / "nodes.csv")
    table.replace({"topic": {table["topic"].dropna().min(): SPECIAL_CHARACTER_LABEL}}).to_csv(
        tmp_path / "nodes.csv", index=False
    )
    return tmp_path / "nodes.csv"


def test_report_is_self_contained_and_escapes_html(page, nodes_path, make_estimator, tmp_path):
    model = make_estimator("AutoGNN").fit(
        hg.read_graph(nodes_path, FORMATS_DIRECTORY / "edges.csv", label="topic")
    )
    (report := tmp_path / "report.html").write_text(model.report().html(whole_page=True), encoding="utf-8")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    page.screenshot(path=tmp_path / "report.png", full_page=True)
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True, True]
    expect(page.get_by_role("cell", name=SPECIAL_CHARACTER_LABEL, exact=True).first).to_be_visible()
    headings = page.get_by_role("heading", level=2).all_inner_texts()
    assert headings[:4] == ["How good is it?", "Doubtful nodes", "Suspect labels", "Least believed edges"]

    table = page.get_by_role("table").first
    for is_descending in (False, True):
        table.get_by_role("button", name="confidence").click()
        confidences = [float(cell[:-2]) for cell in table.locator("td:nth-child(3)").all_inner_texts()]
        assert confidences == sorted(confidences, reverse=is_descending) and len(set(confidences)) > 2
    page.get_by_label("Search: Doubtful nodes").fill("<IMG")
    visible_rows = table.locator("tbody tr:visible").all_inner_texts()
    assert 0 < len(visible_rows) < len(confidences) and all(
        SPECIAL_CHARACTER_LABEL in row for row in visible_rows
    )

    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    page.screenshot(path=tmp_path / "narrow.png", full_page=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.evaluate("getComputedStyle(document.body).color") == "rgb(255, 255, 255)"


@pytest.mark.parametrize(
    ("task", "label"),
    [("classification", "Digit"), ("regression", "Vote_Margin"), ("multilabel", "found_in_compartment_0")],
)
def test_command_report_names_target_and_flags_and_fits_narrow_screen(page, models, tmp_path, task, label):
    open_command_report(page, models[task], tmp_path)
    expect(page.locator("h1 + p")).to_contain_text(f'"{label}"')
    text = page.locator("body").inner_text()
    assert all(advice in text for advice in ("--directed", "--ignore", "--weight", "hypergnn explain"))
    assert re.findall(r"\w+=|\w+\(\w*\)|Python", text) == []
    table = page.get_by_role("table").first
    assert table.get_by_role("button").last.inner_text() == "uncertainty"
    uncertainties = list(map(float, table.locator("td:last-child").all_inner_texts()))
    assert uncertainties == sorted(uncertainties, reverse=True) and uncertainties[0] > uncertainties[-1]
    page.screenshot(path=tmp_path / "report.png")
    page.set_viewport_size({"width": 390, "height": 1500})
    page.screenshot(path=tmp_path / "narrow.png")
    assert count_clipped_elements(page) == 0


def test_truncated_list_gives_its_size_its_file_and_the_match_count(page, models, tmp_path):
    model = models["regression"]
    open_command_report(page, model, tmp_path)
    expect(page.get_by_text("100 of 122 rows")).to_contain_text("predictions.csv")
    expect(page.get_by_text("100 of 399 rows")).to_contain_text("edge_beliefs.csv")
    for definition in ("R²: the fraction", 'between "low" and "high"'):
        expect(page.get_by_text(definition)).to_be_visible()

    ranking = model.uncertainty()["total"].iloc[:122].sort_values(ascending=False, kind="stable").index
    search_box, status = page.get_by_label("Search: Doubtful nodes"), page.get_by_role("status").first
    rows = page.get_by_role("table").first.locator("tbody tr:visible")
    for width in (1150, 390):
        page.set_viewport_size({"width": width, "height": 1500})
        search_box.fill(f"town{ranking[0] - 2000}VILLE ")
        expect(status).to_have_text("1 match in this list.")
        expect(rows).to_contain_text([str(ranking[0])])
        search_box.fill(str(ranking[-1]))
        expect(status).to_have_text("No match in this list.")
        expect(rows).to_have_count(0)
        search_box.clear()
        expect(status).to_be_empty()
        expect(rows).to_have_count(100)


def test_multilabel_card_follows_one_named_label_and_ranks_all_columns(page, models, tmp_path):
    model = models["multilabel"]
    probabilities = model.predict_table().filter(regex="^p_").rename(columns=lambda name: name[2:])
    node = probabilities.max(axis=1).iloc[1:-2].idxmin()
    likeliest = probabilities.idxmax(axis=1)
    agreeing_count = (likeliest[[node - 1, node + 1]] == likeliest[node]).sum()
    open_card(page, model, f"town{node - 2000}ville")
    text = page.locator("body").inner_text()
    assert "prediction: none, since no label reaches 50 %" in text
    assert f"2 neighbours, {agreeing_count} in its own colour (likeliest label “{likeliest[node]}”)" in text
    assert f'probability of "{likeliest[node]}" is {100 * probabilities.loc[node].max():.1f} %' in text
    expect(page.get_by_role("note")).to_contain_text(likeliest[node])

    columns = page.get_by_text(re.compile(r"^Measure_\d+:$")).locator("visible=true")
    expect(columns).to_have_count(8)
    expect(columns.first).to_have_text("Measure_33:")
    page.get_by_text("Show all 35 columns").click()
    expect(columns).to_have_count(34)
    page.set_viewport_size({"width": 390, "height": 1500})
    page.screenshot(path=tmp_path / "card.png")
    assert count_clipped_elements(page) == 0


def test_card_separates_numeric_class_from_probability_and_counts_one_neighbor(page, models):
    model = models["classification"]
    open_card(page, model, " 2399 ")
    prediction, confidence = model.predict_table().loc[2399, ["prediction", "confidence"]]
    text = page.locator("body").inner_text()
    assert f"probability of “{prediction}”: {100 * confidence:.1f} %" in text
    assert "It has 1 neighbour," in text
    _, name, effect = model.explain(2399).query("kind == 'column'").iloc[0]
    assert f"its own {name}: {100 * effect:+.1f} points" in text


@pytest.fixture
def notebook_url(tmp_path):
    token, directory_variables = secrets.token_hex(), ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR")
    options = [
        "--ip=127.0.0.1",
        "--port=0",
        "--no-browser",
        "--allow-root",
        f"--IdentityProvider.token={token}",
    ]
    offline_options = [
        "news_url=None",
        "check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "extension_manager=readonly",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options, *(f"--LabApp.{option}" for option in offline_options)],
        cwd=tmp_path,
        env=os.environ | dict.fromkeys(directory_variables, str(tmp_path / "jupyter")),
    ) as server:
        try:
            while not (
                server_files := [
                    path for path in tmp_path.glob("jupyter/jpserver-*.json") if path.stat().st_size
                ]
            ):
                assert server.poll() is None
                time.sleep(0.1)
            yield f"{json.loads(server_files[0].read_text())['url']}lab/tree/try.ipynb?token={token}"
        finally:
            server.terminate()


def test_explorer_updates_when_controls_change(page, nodes_path, notebook_url, tmp_path):
    fit_source = f"""import hypergnn as hg
graph = hg.read_graph("nodes.csv", {str(FORMATS_DIRECTORY / "edges.csv")!r}, label="topic")
model = hg.AutoGNN(backbones=["shallow"], epochs=40, verbose=False).fit(graph)
model.explore()"""
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(code) for code in (fit_source, "model")]
    )
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "try.ipynb")
    page.set_default_timeout(120_000)
    expect.set_options(timeout=120_000)
    page.goto(notebook_url)
    expect(page.get_by_text("| Idle")).to_be_visible()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.get_by_role("menu").get_by_text("Run All Cells", exact=True).click()

    page.get_by_text("This keeps").wait_for()
    expect.set_options(timeout=20_000)
    page.set_default_timeout(20_000)
    selection_text, coverage_text = (
        page.get_by_text("This keeps"),
        page.get_by_text("The sets hold the true class"),
    )
    before = coverage_text.inner_text()
    for slider, key in zip(page.locator(".noUi-handle").all(), ("Home", "End"), strict=True):
        slider.press(key)
    expect(selection_text).to_contain_text("keeps 100.0 %")
    expect(coverage_text).not_to_have_text(before)
    page.locator(".widget-readout").first.fill("70%")
    page.keyboard.press("Enter")
    expect(page.locator(".noUi-handle").first).to_have_attribute("aria-valuenow", "70.0")
    entry, id_input = page.get_by_label("most doubtful").locator("option").nth(2), page.get_by_label("node id")
    selected_id = entry.inner_text().split(":")[0]
    typed_id = pd.read_csv(FORMATS_DIRECTORY / "edges.csv")["source"][0]
    for query, expected in (("no such id", "No node has"), (f"{typed_id} ", f"Node {typed_id}")):
        entry.click()  # the second time, it is the entry that was highlighted before the typing
        expect(id_input).to_have_value(selected_id)
        expect(page.get_by_role("heading", name=f"Node {selected_id}", exact=True)).to_be_visible()
        id_input.fill(query)
        expect(page.get_by_text(expected)).to_be_visible()
    page.get_by_role("button", name="Explain").click()
    expect(page.get_by_text("Removing one input")).to_be_visible()
    card = page.locator(".widget-html-content", has=page.get_by_role("img", name="Neighbourhood"))
    expect(card).to_contain_text(SPECIAL_CHARACTER_LABEL)
    page.screenshot(path=tmp_path / "explorer.png")
    page.get_by_role("tab", name="File Browser").click()
    page.set_viewport_size({"width": 390, "height": 1500})
    page.wait_for_function(
        "card => card.getBoundingClientRect().right <= 390 && card.scrollWidth <= card.clientWidth",
        arg=card.element_handle(),
    )
    page.screenshot(path=tmp_path / "narrow-explorer.png")
    page.set_viewport_size({"width": 1150, "height": 1500})
    page.locator(".hypergnn h1").scroll_into_view_if_needed()
    expect(
        page.locator(".hypergnn").get_by_role("cell", name=SPECIAL_CHARACTER_LABEL, exact=True).first
    ).to_be_visible()
    page.screenshot(path=tmp_path / "notebook.png")
