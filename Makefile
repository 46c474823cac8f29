PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)
TESTS ?= tests
NOTEBOOKS ?= $(shell find nbs -name '*.ipynb' -not -path '*/.*' | sort)

.PHONY: demo test pytest lowest lint lab notebooks mutants docs

demo: $(VENV)/.package
	hypergnn demo --force

test: $(VENV)/.dev
	$(MAKE) -j 2 lint pytest

pytest: $(VENV)/.dev
	OMP_NUM_THREADS=1 pytest -q -n 2 --dist loadfile --nbval-lax --nbval-current-env --nbval-cell-timeout 300 tests nbs

# The tests on the lowest versions that settings.ini declares, in an environment of their own.
# The tests of the notebooks' tools and of Ray are left out, since those are not installed there.
lowest:
	$(PYTHON) -m venv $(VENV)-lowest
	$(VENV)-lowest/bin/pip install -q -e . pytest hypothesis \
		$$(sed -n '/^requirements/,/^notebook_/p' settings.ini | sed '$$d; s/^requirements =//; s/>=/==/g')
	OMP_NUM_THREADS=1 $(VENV)-lowest/bin/pytest -q $(TESTS) $(addprefix --ignore tests/test_,project.py browser.py ray.py)

lint: $(VENV)/.dev
	ruff check .
	ruff format --check .
	mypy

lab: $(VENV)/.dev
	cd nbs && jupyter lab index.ipynb

# Format, export, rerun and clean. For one notebook: make notebooks NOTEBOOKS=nbs/nn/sparse.ipynb
notebooks: $(VENV)/.dev
	ruff format -q $(NOTEBOOKS)
	nbdev-export
	python nbs/book.py
	python nbs/rerun.py $(NOTEBOOKS)

# Breaks the code under each check cell, and lists the cells that do not notice. Slow: name a few NOTEBOOKS.
mutants: $(VENV)/.dev
	OMP_NUM_THREADS=1 python nbs/mutate.py $(NOTEBOOKS)

docs: $(VENV)/.dev
	@command -v quarto >/dev/null || { echo "make docs needs Quarto (https://quarto.org) on the PATH."; exit 1; }
	python nbs/website.py

$(VENV)/.package: settings.ini constraints.txt
	test -d $(VENV) || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install -q -c constraints.txt -e .
	touch $@

$(VENV)/.dev: $(VENV)/.package
	$(VENV)/bin/pip install -q -c constraints.txt -e '.[dev]'
	touch $@
