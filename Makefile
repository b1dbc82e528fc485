# Each target does its own set-up: a virtual environment, pinned tools, missing Debian packages.

PYTHON ?= python3
VENV := .venv
# The benchmarks' peers need another torch, and annbatch needs Python 3.12 or later.
PEERS := build/peers
ANNBATCH := build/annbatch
# PyPI's torchvision brings 5 GB of CUDA, so its tests use conda-forge's, with the torch of .venv.
VISION := build/vision
VISION_PINS := python=3.11 'pytorch=2.13.0=cpu*' 'torchvision=0.28.0=cpu*' pip
# The oldest versions that pyproject.toml allows. Building needs a newer NumPy than running does.
OLDEST := build/oldest
OLDEST_BUILDER := $(OLDEST)/builder
OLDEST_TORCHVISION := 'torchvision=0.21.0=cpu*'
# One wheel serves every environment but the oldest.
WHEEL := build/package
NEWER_PYTHON ?= $(shell tools/find-python 3.12)
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
# Most of what is installed is never imported, so Python is left to compile what is.
PIP_INSTALL := -m pip --disable-pip-version-check install --quiet --no-compile
PIP := $(VENV)/bin/python $(PIP_INSTALL)
unexport PYTHONDONTWRITEBYTECODE
# conda-forge's torch needs its own libstdc++, and a wheel would load the system's older one first.
in_conda = PATH="$(abspath $1)/bin:$$PATH" LD_PRELOAD="$(abspath $1)/lib/libstdc++.so.6"

CODECS := libblosc-dev libdeflate-dev libjpeg-dev libpng-dev libzstd-dev zlib1g-dev
C_FILES := $(shell find include src python tests examples -name '*.[ch]')
PACKAGE_FILES := $(shell find include src python -type f ! -name '*.pyc') meson.build pyproject.toml

.PHONY: demo test test-c test-python test-integration test-install test-vision test-oldest \
        test-newest sanitize soak gauntlet bench bench-datasets bench-tables bench-json \
        bench-stores bench-cells bench-images bench-tar bench-tokens bench-mixtures bench-steps \
        bench-memory lint lint-c lint-python lint-workflow format dist tools clean

demo: $(VENV)/.headrace
	python examples/train_digits.py

test: test-c test-python

test-c: build/test/build.ninja
	meson test -C build/test --verbose

# Many tests wait for a signal or a deadline, so three keep two cores busy. The files that take
# longest are left to test-integration.
LONG_TESTS := $(wildcard tests/python/worker/test_supervision_*.py) \
              tests/python/worker/test_host_programs.py tests/python/worker/test_worker_exit.py \
              tests/python/order/test_exactly_once.py tests/python/cli/test_command_run.py
test-python: $(VENV)/.headrace
	pytest --quiet --numprocesses=3 $(addprefix --ignore=,$(LONG_TESTS))

# With real frameworks, libraries and servers. The fault scenarios have time bounds, and run alone.
GAUNTLET := tests/integration/test_gauntlet.py
test-integration: $(VENV)/.headrace $(VENV)/.integration $(VENV)/bin/weed test-install test-vision
	tools/require-packages util-linux mount
	pytest --quiet --numprocesses=2 --dist=loadfile tests/integration --ignore=$(GAUNTLET)
	pytest --quiet --numprocesses=3 $(LONG_TESTS)
	pytest --quiet $(GAUNTLET)

dist: $(VENV)/.packaging
	tools/make-dist dist

# As users install it: the package in each way, and the library through pkg-config.
test-install: dist $(VENV)/.lint
	tools/require-packages g++
	pytest --quiet --numprocesses=2 --dist=loadfile tests/packaging

test-vision: $(VISION)/.headrace
	$(call in_conda,$(VISION)) pytest --quiet --numprocesses=2 tests/vision

# tests/vision runs apart, so that the other tests do not import torchvision. The tests of workers
# and of orders take long, and hardly depend on these versions.
test-oldest: $(OLDEST)/.headrace
	$(call in_conda,$(OLDEST)) \
	    pytest --quiet --numprocesses=3 --ignore=tests/python/worker --ignore=tests/python/order \
	    tests/python tests/integration/test_*soma*.py
	$(call in_conda,$(OLDEST)) pytest --quiet --numprocesses=2 tests/vision

test-newest: dist
	tests/packaging/newest build/newest

sanitize: build/asan/build.ninja build/tsan/build.ninja
	meson test -C build/asan --print-errorlogs
	meson test -C build/tsan --print-errorlogs --no-suite one-thread

soak: build/test/build.ninja
	meson compile -C build/test
	build/test/tests/c/test_soak 10000

bench: bench-datasets bench-steps bench-tables bench-json bench-stores bench-cells bench-images \
       bench-tar bench-tokens bench-mixtures bench-memory
	python bench/chart.py

bench-datasets: $(VENV)/.headrace
	python bench/run.py

bench-tables: $(VENV)/.headrace $(VENV)/.integration
	python bench/tables.py

bench-json: $(VENV)/.headrace $(VENV)/.integration
	python bench/json_lines.py

bench-mixtures: $(VENV)/.headrace
	python bench/mixtures.py

bench-memory: $(VENV)/.headrace
	python bench/memory.py

bench-steps: $(VENV)/.headrace $(VENV)/.integration
	python bench/steps.py

bench-stores: $(VENV)/.headrace $(VENV)/.integration
	python bench/stores.py

bench-cells: $(PEERS)/.headrace $(ANNBATCH)/.installed
	$(PEERS)/bin/python bench/cells.py --annbatch-python $(ANNBATCH)/bin/python
	$(PEERS)/bin/python bench/ranks.py

bench-images: $(PEERS)/.headrace
	tools/require-packages ffmpeg
	$(PEERS)/bin/python bench/images.py

bench-tar: $(PEERS)/.headrace
	$(PEERS)/bin/python bench/tar.py

bench-tokens: $(PEERS)/.headrace
	$(PEERS)/bin/python bench/tokens.py

# The fault scenarios, against any loader: make gauntlet LOADER=torch.utils.data:DataLoader
LOADER ?= headrace:DataLoader
gauntlet: $(VENV)/.headrace $(VENV)/.integration
	cd tests/integration && python -m gauntlet --loader $(LOADER)

lint: lint-c lint-python

lint-c: $(VENV)/.lint build/lint/build.ninja
	clang-format --dry-run --Werror $(C_FILES)
	printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -n 4 -P 2 clang-tidy --quiet -p build/lint

lint-python: $(VENV)/.lint
	ruff format --check .
	ruff check .
	mypy

lint-workflow: build/actionlint/bin/actionlint
	$<

build/actionlint/bin/actionlint:
	tools/conda-create build/actionlint actionlint=1.7.12

format: $(VENV)/.lint
	clang-format -i $(C_FILES)
	ruff format .
	ruff check --fix .

clean:
	rm -rf build

tools: $(VENV)/.lint $(VENV)/.integration $(VENV)/.packaging $(VENV)/bin/weed $(VISION)/.installed

$(VENV)/.created:
	PYTHON=$(PYTHON) tools/require-packages compiler python pkg-config $(CODECS)
	$(PYTHON) -m venv $(VENV)
	touch $@

$(VENV)/.test: requirements/test.txt | $(VENV)/.created
	$(PIP) -r $<
	python -c 'import torch, anndata, pyarrow'  # so that no test's deadline pays for compiling
	touch $@

$(VENV)/.lint $(VENV)/.integration $(VENV)/.packaging: $(VENV)/.%: requirements/%.txt $(VENV)/.test
	$(PIP) -r $<
	touch $@

# The S3 server of the integration tests and of bench-stores.
$(VENV)/bin/weed: | $(VENV)/.created
	tools/conda-create $(VENV)/seaweedfs seaweedfs=4.18
	ln -sf ../seaweedfs/bin/weed $@

$(WHEEL)/.built: $(VENV)/.test $(PACKAGE_FILES)
	rm -rf $(WHEEL)
	pip --disable-pip-version-check wheel --quiet --no-build-isolation --no-deps \
	    --config-settings=build-dir=build/wheel --wheel-dir $(WHEEL) .
	touch $@

$(VENV)/.headrace: $(WHEEL)/.built
	$(PIP) --no-deps --force-reinstall $(WHEEL)/*.whl
	touch $@

$(VISION)/.headrace $(PEERS)/.headrace: %/.headrace: %/.installed $(WHEEL)/.built
	$*/bin/python $(PIP_INSTALL) --no-deps --force-reinstall $(WHEEL)/*.whl
	touch $@

$(VISION)/.installed: requirements/vision.txt requirements/test.txt
	tools/conda-create $(VISION) $(VISION_PINS)
	$(VISION)/bin/python $(PIP_INSTALL) -r $<
	$(call in_conda,$(VISION)) python -c 'import timm, anndata, pyarrow'
	touch $@

$(OLDEST)/.installed: pyproject.toml meson.build requirements/oldest.txt tools/oldest-pins
	tools/require-packages compiler pkg-config $(CODECS)
	set -ef; pins=$$($(PYTHON) tools/oldest-pins conda); \
	    tools/conda-create $(OLDEST) $$pins $(OLDEST_TORCHVISION)
	$(PYTHON) tools/oldest-pins run >$(OLDEST)/run.txt
	$(PYTHON) tools/oldest-pins build >$(OLDEST)/build.txt
	$(OLDEST)/bin/python $(PIP_INSTALL) --prefer-binary -r $(OLDEST)/run.txt -r requirements/oldest.txt
	$(call in_conda,$(OLDEST)) python -c 'import timm, anndata, pyarrow'
	$(OLDEST)/bin/python -m venv $(OLDEST_BUILDER)
	$(OLDEST_BUILDER)/bin/python $(PIP_INSTALL) -r $(OLDEST)/build.txt
	touch $@

$(OLDEST)/.headrace: $(OLDEST)/.installed $(PACKAGE_FILES)
	rm -f $(OLDEST)/*.whl
	PATH="$(abspath $(OLDEST_BUILDER))/bin:$(abspath $(OLDEST))/bin:$$PATH" \
	    pip wheel --quiet --no-build-isolation --no-deps --wheel-dir $(OLDEST) .
	$(OLDEST)/bin/python $(PIP_INSTALL) --no-deps --force-reinstall $(OLDEST)/*.whl
	touch $@

$(PEERS)/.installed: requirements/bench.txt | $(VENV)/.created
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP_INSTALL) -r $<
	touch $@

$(ANNBATCH)/.installed: requirements/annbatch.txt
	$(or $(NEWER_PYTHON),$(error set NEWER_PYTHON to a Python 3.12 or later)) -m venv $(@D)
	$(@D)/bin/python $(PIP_INSTALL) -r $<
	touch $@

OPTIONS_test := -Dbuildtype=debugoptimized
OPTIONS_asan := -Dbuildtype=debugoptimized -Db_sanitize=address,undefined -Dlibrary=false
OPTIONS_tsan := -Dbuildtype=debugoptimized -Db_sanitize=thread -Dlibrary=false
OPTIONS_lint := -Dpython=true -Dlibrary=false

build/%/build.ninja: | $(VENV)/.test
	tools/require-packages libcmocka-dev
	meson setup $(@D) -Dtests=true -Dwerror=true $(OPTIONS_$*)
