"""Writes the generated parts of the book: the index's results, the previous and next links, and README.md."""

import re
import runpy
from pathlib import Path

import nbformat
import yaml

ROOT = Path(__file__).parents[1]
NBS = ROOT / "nbs"
NAVIGATION_MARKER = "<!-- Reading order, written by nbs/book.py -->"


def get_reading_order() -> list[str]:
    """The paths of the notebooks in the site's sidebar, relative to nbs/."""
    config = yaml.safe_load((NBS / "_quarto.yml").read_text(encoding="utf-8"))
    index_path, *sections = config["website"]["sidebar"]["contents"]
    return [index_path, *(path for section in sections for path in section["contents"])]


def build_pages() -> dict[str, nbformat.NotebookNode]:
    """Each notebook by path, with current previous and next links, and the index with current results."""
    paths = get_reading_order()
    pages = {path: nbformat.read(NBS / path, as_version=4) for path in paths}
    titles = {path: page.cells[0].source.splitlines()[0].removeprefix("# ") for path, page in pages.items()}
    for previous_path, path, next_path in zip(paths, paths[1:], [*paths[2:], None], strict=False):
        root_prefix = "../" * path.count("/")
        links = " · ".join(
            f"{direction}: [{titles[target]}]({root_prefix}{target})"
            for direction, target in (("Previous", previous_path), ("Next", next_path))
            if target
        )
        cells = [cell for cell in pages[path].cells if not cell.source.startswith(NAVIGATION_MARKER)]
        navigation = nbformat.v4.new_markdown_cell(f"{NAVIGATION_MARKER}\n\n***\n\n{links}", id="reading-order")
        pages[path].cells = [*cells, navigation]
    (results_cell,) = (cell for cell in pages[paths[0]].cells if cell.source.startswith("## Results"))
    results_cell.source = runpy.run_path(str(NBS / "headline.py"))["build_results_section"]()
    return pages


def build_readme() -> str:
    """The text of the index, with links that are relative to the repository's root."""
    cells = nbformat.read(NBS / "index.ipynb", as_version=4).cells
    text = re.sub(r"\]\((?!\w+:)", "](nbs/", "\n\n".join(cell.source for cell in cells))
    return f"<!-- Made from nbs/index.ipynb by `make notebooks`. -->\n\n{text}\n"


if __name__ == "__main__":
    for path, page in build_pages().items():
        nbformat.write(page, NBS / path)
    (ROOT / "README.md").write_text(build_readme(), encoding="utf-8")
