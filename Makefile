PYTHON ?= python3
BIN := .venv/bin
CUDA ?= cuda13

.PHONY: demo test test-cuda lint generate

demo: .venv/has-library
	$(BIN)/python examples/integer_division.py
	$(BIN)/python examples/digits.py

test: .venv/has-tests
	$(BIN)/pytest -q -n auto --dist worksteal

test-cuda: .venv/has-tests
	$(BIN)/pip install --quiet --editable ".[$(CUDA)]"
	TEST_GPU=cuda TEST_GPU_SHARE=1 $(BIN)/pytest -q -n auto --dist worksteal
	$(BIN)/evenflow bench resnet50 --device cuda

lint: .venv/has-linters
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generate: .venv/has-linters
	$(BIN)/python tools/generate_stubs.py
	$(BIN)/python tools/generate_op_table.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-library: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

# torchvision's wheel asks for its own build of PyTorch, and the tests need only its Python code.
# It comes first, so that timm finds it installed.
.venv/has-tests: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-deps torchvision==0.28.0
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@

.venv/has-linters: .venv/has-tests
	$(BIN)/pip install --quiet --editable ".[lint]"
	touch $@
