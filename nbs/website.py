"""Builds the site in _docs/ from the notebooks' stored outputs, exported cells included, and checks its links."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import nbformat

ROOT = Path(__file__).parents[1]


def copy_notebooks(build_directory: Path) -> None:
    """Copy the notebooks to `build_directory`, with nbdev's directives turned into ones that Quarto knows."""
    shutil.rmtree(build_directory, ignore_errors=True)
    shutil.copytree(ROOT / "nbs", build_directory, ignore=shutil.ignore_patterns(".*", "*.py", "runs"))
    for path in build_directory.rglob("*.ipynb"):
        notebook = nbformat.read(path, as_version=4)
        notebook.cells = [cell for cell in notebook.cells if not cell.source.startswith("#| default_exp")]
        for cell in notebook.cells:
            cell.source = re.sub(r"\A#\| export\s*", "#| classes: exported\n", cell.source)
        nbformat.write(notebook, path)


def find_broken_links(site_directory: Path) -> list[str]:
    """The links and images in the site's pages that lead to no file, or to no anchor in it."""
    broken_links = []
    for page in site_directory.rglob("*.html"):
        for link, anchor in re.findall(
            r'(?:href|src)="([^":#]*)(?:#([^"]+))?"', page.read_text(encoding="utf-8")
        ):
            target = page.parent / unquote(link) if link else page
            if (
                not target.exists()
                or link.endswith(".ipynb")
                or (anchor and f'id="{anchor}"' not in target.read_text(encoding="utf-8"))
            ):
                broken_links.append(f"{page.relative_to(site_directory)}: {link}#{anchor}")
    return broken_links


if __name__ == "__main__":
    build_directory = ROOT / "_proc"
    site_directory = ROOT / "_docs"
    copy_notebooks(build_directory)
    subprocess.run(["quarto", "render", "--quiet"], cwd=build_directory, check=True)
    shutil.rmtree(site_directory, ignore_errors=True)
    (build_directory / "_docs").rename(site_directory)
    sys.exit("\n".join(find_broken_links(site_directory)) or None)
