SHELL := bash
IN_VENV := source .venv/bin/activate &&

.PHONY: demo setup test benchmark

demo: setup  ## SOURCE=path/to/bag_or_scene replaces the simulated drive
	@$(IN_VENV) exec isovist-wm demo $(if $(SOURCE),"$(SOURCE)")

setup: .venv/.ready

test: setup
	$(IN_VENV) ruff check && ruff format --check
	$(IN_VENV) mypy
	$(IN_VENV) lint-imports
	$(IN_VENV) pytest

benchmark: setup
	@$(IN_VENV) python -m benchmarks

.venv/.ready: setup.py package.xml CMakeLists.txt tools/setup.sh $(wildcard msg/*.msg srv/*.srv)
	@tools/setup.sh
	@touch $@
