PYTHON ?= python3
BIN := .venv/bin
CUDA ?= cuda13

.PHONY: demo test test-cuda test-platforms lint generate

demo: .venv/has-library
	$(BIN)/python examples/integer_division.py
	$(BIN)/python examples/digits.py

test: .venv/has-tests
	$(BIN)/pytest -q -n auto --dist worksteal

# What tells the most comes first. A step that fails is reported, the later ones still run, and so make fails at the end.
ON_CUDA := TEST_GPU=cuda TEST_GPU_SHARE=1 $(BIN)/pytest -q -n auto --dist worksteal
test-cuda: .venv/has-tests
	$(BIN)/pip install --quiet --editable ".[$(CUDA)]"
	$(BIN)/python -c "import evenflow; evenflow.ones(1).to('cuda')"
	@status=0; step() { echo "== $$*"; env "$$@" || status=1; }; \
	step $(ON_CUDA) tests/test_founding_cases.py -k cuda; \
	step $(ON_CUDA) tests/runtime/gpu/test_kernels.py tests/runtime/gpu/test_device.py; \
	step $(BIN)/evenflow bench resnet50 --device cuda --only training --rounds 3; \
	step $(BIN)/python tools/profile_gpu.py cuda; \
	step $(ON_CUDA); \
	exit $$status

test-platforms: | $(BIN)/python
	$(BIN)/python tools/check_platforms.py

lint: .venv/has-linters
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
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
