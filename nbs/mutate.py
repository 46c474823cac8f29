"""Mutation testing: lists the check cells of the named notebooks that fail on no mutant of the exported code.

A *mutant* is the notebook with one operator, constant or condition changed, on a line that a check cell runs. A check
cell passes this test when some mutant makes one of its assertions fail. A crash does not count. It needs `fork`.
"""

import ast
import contextlib
import io
import multiprocessing
import os
import random
import re
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

import matplotlib
import nbformat
import pytest

import hypergnn.experiments.catalogue  # noqa: F401  (so that no fork pays for the imports)

MUTANTS_PER_CHECK = 15
BASELINE_TIMEOUT_SECONDS = 1200
CHECK_PATTERN = re.compile(r"^ *(assert|\w+\.testing|with pytest\.)", re.MULTILINE)
OPERATOR_PAIRS = [
    (ast.Add, ast.Sub),
    (ast.Mult, ast.Div),
    (ast.And, ast.Or),
    (ast.Lt, ast.GtE),
    (ast.Gt, ast.LtE),
    (ast.Eq, ast.NotEq),
    (ast.In, ast.NotIn),
    (ast.Is, ast.IsNot),
    (ast.USub, ast.UAdd),
]
OPERATOR_SWAPS: dict[type, type] = dict(OPERATOR_PAIRS) | {second: first for first, second in OPERATOR_PAIRS}

MutationSite = tuple[int, int]  # a cell's index, and a node's index in `ast.walk` of that cell
Line = tuple[int, int]  # a cell's index, and a line number


def mutate_node(node: Any) -> bool:
    """Mutate the AST `node` in place, and return whether its type has a mutation."""
    if type(getattr(node, "op", None)) in OPERATOR_SWAPS:
        node.op = OPERATOR_SWAPS[type(node.op)]()
    elif isinstance(node, ast.Compare) and type(node.ops[0]) in OPERATOR_SWAPS:
        node.ops[0] = OPERATOR_SWAPS[type(node.ops[0])]()
    elif isinstance(node, ast.If | ast.IfExp):
        node.test = ast.UnaryOp(ast.Not(), node.test)
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        node.value = ast.Constant(None)
    elif isinstance(node, ast.Constant) and isinstance(node.value, bool):
        node.value = not node.value
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        node.value = "?"
    elif isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        node.value = 3 * node.value + 1
    else:
        return False
    return True


def run_cells(cells: list[str], site: MutationSite | None) -> tuple[set[int], list[set[Line]]]:
    """The indices of the cells in which an assertion failed and, if `site` is None, the lines that each cell ran."""
    failed_cells = set[int]()
    covered_lines = list[set[Line]]()
    namespace = dict(vars(sys.modules["__main__"]))

    def record_line(frame: FrameType, *_: object) -> Any:
        if frame.f_code.co_filename.isdecimal():
            covered_lines[-1].add((int(frame.f_code.co_filename), frame.f_lineno))
            return record_line

    sys.settrace(None if site else record_line)
    for cell_index, source in enumerate(cells):
        covered_lines.append(set())
        tree = ast.parse(source)
        if site and site[0] == cell_index:
            mutate_node(list(ast.walk(tree))[site[1]])
        try:
            exec(compile(ast.fix_missing_locations(tree), str(cell_index), "exec"), namespace)
        except (AssertionError, pytest.fail.Exception):
            failed_cells.add(cell_index)
        except Exception:
            if not site:
                raise
    return failed_cells, covered_lines


def run_in_fork(function: Callable[[], Any], timeout: float) -> Any:
    """The result of `function` in a forked process, or None if it raises or exceeds `timeout` seconds."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def send_result() -> None:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            sender.send(function())

    process = multiprocessing.get_context("fork").Process(target=send_result)
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(timeout) else None
    except EOFError:
        return None
    finally:
        process.kill()


def find_insensitive_checks(cells: list[str]) -> tuple[list[int], list[int]]:
    """The indices of all check cells, and of those that fail on no mutant."""
    exported = [index for index, source in enumerate(cells) if source.startswith("#| export")]
    checks = [
        index for index, source in enumerate(cells) if index not in exported and CHECK_PATTERN.search(source)
    ]
    if not exported or not checks:
        return [], []
    start_time = time.monotonic()
    baseline = run_in_fork(partial(run_cells, cells, None), BASELINE_TIMEOUT_SECONDS)
    failed_cells, covered_lines = baseline or (set(checks), [])
    if failed_cells:
        print("The next notebook fails with no mutant. It may need a Jupyter kernel.")
        return checks, checks
    timeout = 3 * (time.monotonic() - start_time) + 5
    rng = random.Random(0)
    line_by_site = {
        (cell_index, node_index): (cell_index, node.lineno)
        for cell_index in exported
        for node_index, node in enumerate(ast.walk(ast.parse(cells[cell_index])))
        if hasattr(node, "lineno") and mutate_node(node)
    }
    for check in checks:
        sites = [site for site, line in line_by_site.items() if line in covered_lines[check]] or list(
            line_by_site
        )
        for site in rng.sample(sites, min(MUTANTS_PER_CHECK, len(sites))):
            if check in failed_cells:
                break
            if result := run_in_fork(partial(run_cells, cells[: check + 1], site), timeout):
                failed_cells |= result[0]
    return checks, [check for check in checks if check not in failed_cells]


if __name__ == "__main__":
    matplotlib.use("agg")
    insensitive_count = 0
    for path in [Path(argument).resolve() for argument in sys.argv[1:]]:
        os.chdir(path.parent)
        code_cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
        cells = [cell.source for cell in code_cells if not cell.metadata.get("tags")]
        checks, insensitive_checks = find_insensitive_checks(cells)
        sensitive_count = len(checks) - len(insensitive_checks)
        print(
            f"{path.parent.name}/{path.stem}: {sensitive_count} of {len(checks)} check cells failed on a mutant",
            flush=True,
        )
        for check in insensitive_checks:
            first_assertion = cells[check][CHECK_PATTERN.search(cells[check]).start() :].splitlines()[0]
            print(f"  never failed: {first_assertion}", flush=True)
        insensitive_count += len(insensitive_checks)
    sys.exit(bool(insensitive_count))
