# README.md and CONTRIBUTING.md describe these targets.
DEFAULT_PYTHON := python$(file < .python-version)
PYTHON ?= $(DEFAULT_PYTHON)
# For the libraries that refuse the default.
OLDER_PYTHON ?= python3.12
# pyenv would offer only the default.
test-verl build/sglang/engine build/peers/tools: export PYENV_VERSION = 3.12
.DEFAULT_GOAL := run
DEFAULT_TORCH := 2.16.0
TORCH := $(DEFAULT_TORCH)
# PyPI's build of PyTorch brings gigabytes of CUDA libraries.
CPU_INDEX := --extra-index-url https://download.pytorch.org/whl/cpu

# Each Python and PyTorch version has its own environment and build folder.
ifeq ($(PYTHON) $(TORCH),$(DEFAULT_PYTHON) $(DEFAULT_TORCH))
BUILDS := build
VENV := .venv
else
BUILDS := build/$(notdir $(PYTHON))-torch-$(TORCH)
VENV := $(BUILDS)/venv
endif

USER_PATH := $(PATH)
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
export PIP_DISABLE_PIP_VERSION_CHECK := 1
# Modules are compiled when first imported, since most of those installed never are.
unexport PYTHONDONTWRITEBYTECODE
# The user's text reaches the program through the environment, so neither make nor a shell reads it.
override PROMPT := $(value PROMPT)
override MODEL := $(value MODEL)
override WORK := $(value WORK)
export PROMPT MODEL WORK

C_FILES := $(wildcard csrc/*/*.c csrc/*/*.cpp tests/*/*.c)
HEADERS := $(wildcard csrc/*/*.h)
SOURCES := $(C_FILES) $(HEADERS) $(shell find src scripts -name '*.py') CMakeLists.txt pyproject.toml
PIP := $(VENV)/bin/python -m pip
INSTALL := install --quiet --no-build-isolation --no-deps .
BUILD := $(PIP) $(INSTALL)
STRICT := --config-settings=cmake.define.TORCH_TPU_WERROR=$(if $(CI),ON,OFF)
TWO_RANKS := torchrun --standalone --local-addr=127.0.0.1 --nproc-per-node=2
BENCH = bench/run.py --groups $(GROUP) --against $(AGAINST) $(ROUNDS:%=--rounds=%) $(LIMIT:%=--limit=%)

# For runs that spend nearly all their time compiling, which it makes three times as fast.
ONE_MODULE := --xla_cpu_parallel_codegen_split_count=1
# JAX aborts on the last flag, so what uses it goes without.
UNOPTIMIZED_XLA := $(ONE_MODULE) --xla_backend_optimization_level=0
QUICK_XLA := $(UNOPTIMIZED_XLA) --xla_cpu_use_fusion_emitters=false
sweep-ops sweep-models test-sanitized test-simulated test-upstream: export XLA_FLAGS := $(QUICK_XLA)
# The test workers use every core already.
test-python: export XLA_FLAGS := $(ONE_MODULE)

.PHONY: run test test-python test-sanitized test-threads lint lint-python lint-c format check-install sweep-ops clean
.PHONY: test-slow test-simulated test-libraries test-upstream sweep-models bench bench-peers bench-gpu

run: $(VENV)/installed
	@$(VENV)/bin/python examples/generate.py $${MODEL:+"--model=$$MODEL"} $${PROMPT:+"--prompt=$$PROMPT"}

test: test-threads test-sanitized test-python test-simulated

test_files = $(patsubst %,tests/test_%.py,$(1))
# These spend their time compiling, and test nothing that XLA's code generator decides.
QUICK_TESTS := $(call test_files,padding modules layer_forms random_programs training user_faults \
  errors tensors device_calls compile libraries tools simulated_tpu tpu_programs distributed attention \
  packed_attention flex_attention dense_operators pallas quantized sparse sampling)
PYTEST := pytest -q -n 2 --dist worksteal

# The operators run apart, since they overflow the caches that tests of compile counts rely on.
test-python: $(VENV)/installed
	$(PYTEST) -m 'not slow' $(addprefix --ignore=,tests/test_operators.py $(QUICK_TESTS))
	XLA_FLAGS="$(QUICK_XLA)" $(PYTEST) -m 'not slow' $(QUICK_TESTS)
	XLA_FLAGS="$(QUICK_XLA)" $(PYTEST) tests/test_operators.py

# With XLA's default flags.
test-slow: $(VENV)/installed
	$(PYTEST) -m slow
	TORCH_TPU_TEST_PROGRAMS=12 $(PYTEST) $(call test_files,random_programs padding)
	$(PYTEST) tests/test_operators.py

test-simulated: $(VENV)/installed
	python tests/simulation/machine.py $(PYTEST) -m simulated

test-libraries: $(VENV)/installed $(VENV)/sweep-tools
	pytest -q tests/libraries

test-upstream: $(VENV)/installed $(VENV)/sweep-tools
	python tests/upstream.py $(EVERY:%=--every=%)

# Python is not built with ASan, so its runtime is preloaded, and only the C program checks leaks.
test-sanitized: $(VENV)/tools
	$(BUILD) $(STRICT) --upgrade --target $(BUILDS)/sanitized/site --config-settings=build-dir=$(BUILDS)/sanitized \
	  --config-settings=cmake.define.TORCH_TPU_SANITIZE=address,undefined \
	  --config-settings=cmake.define.TORCH_TPU_LTO=OFF --config-settings=install.strip=false
	cmake --build $(BUILDS)/sanitized --target core_tests
	LSAN_OPTIONS=suppressions=tests/core/leaks.txt:print_suppressions=0 \
	  $(BUILDS)/sanitized/core_tests $(BUILDS)/sanitized/cache
	PYTHONPATH=$(BUILDS)/sanitized/site ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	  LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	  $(PYTEST) --capture=sys -m sanitized

# ThreadSanitizer cannot share a build with ASan, and GCC 12's fails under wide address randomisation.
test-threads: $(VENV)/tools
	cmake -S . -B $(BUILDS)/threads -GNinja --log-level=WARNING -DCMAKE_C_FLAGS=-O1 -DTORCH_TPU_CORE_ONLY=ON \
	  -DTORCH_TPU_SANITIZE=thread -DPython_EXECUTABLE=$(CURDIR)/$(VENV)/bin/python
	cmake --build $(BUILDS)/threads --target core_tests
	TSAN_OPTIONS=ignore_noninstrumented_modules=1:halt_on_error=1 \
	  $$(setarch -R true 2>/dev/null && echo setarch -R) $(BUILDS)/threads/core_tests

lint: lint-python lint-c

lint-python: $(VENV)/installed
	ruff check
	ruff format --check
	mypy

lint-c: $(VENV)/installed
	@echo clang-format; clang-format --dry-run --Werror $(C_FILES) $(HEADERS)
	@echo clang-tidy; printf '%s\n' $(BUILDS)/release/UnifiedSource?.cpp $(filter %.c,$(C_FILES)) \
	  | xargs -P "$$(nproc)" -n 1 clang-tidy --quiet -p $(BUILDS)/release

format: $(VENV)/tools
	ruff check --fix-only
	ruff format
	@clang-format -i $(C_FILES) $(HEADERS)

bench: GROUP = headline wide interfaces moving scaling
bench: AGAINST = cpu strict compiled
bench: $(VENV)/installed
	@python $(BENCH) -- "$$WORK"

bench-peers: GROUP = headline
bench-peers: AGAINST = cpu torch_xla torchax jax
bench-peers: $(VENV)/installed build/peers/tools
	@python $(BENCH) --peers-python=build/peers/bin/python -- "$$WORK"

# It uses the user's own Python as it is, and installs only into build/.
bench-gpu: PATH := $(USER_PATH)
bench-gpu: PYTHON = python3
bench-gpu: PLATFORM = cuda
bench-gpu: GROUP = gpu
bench-gpu: AGAINST = $(PLATFORM) inductor-$(PLATFORM) jax
bench-gpu: LIMIT = 600
bench-gpu:
	$(PYTHON) -m pip $(INSTALL) --no-index --upgrade --target build/gpu/site \
	  --config-settings=build-dir=build/gpu \
	  --config-settings=cmake.define.TORCH_TPU_PJRT_INCLUDE=$(abspath $(PJRT_INCLUDE))
	@PYTHONPATH=build/gpu/site$${PYTHONPATH:+:$$PYTHONPATH} TORCH_TPU_PLATFORM=$(PLATFORM) \
	  HF_HUB_OFFLINE=1 $(PYTHON) $(BENCH) -- "$$WORK"

sweep-ops: $(VENV)/installed
	rm -rf build/sweep
	pytest -q -n auto --dist worksteal --all-samples tests/test_operators.py tests/test_modules.py \
	  tests/test_optimizers.py
	python tests/sweep_report.py

sweep-models: $(VENV)/installed $(VENV)/sweep-tools
	HF_HUB_OFFLINE=1 TORCH_TPU_CACHE_DIR=build/sweep-models/cache PYTHONPATH=tests:$(VISION) \
	  python -m models.sweep $(MODES:%=--modes=%) $(RESUME:%=--resume) -- "$$WORK"

check-install: $(VENV)/tools
	PYTHON=$(PYTHON) CPU_INDEX="$(CPU_INDEX)" bash tests/check_install.sh

include $(wildcard make/*.mk)

clean:
	rm -rf .venv build

$(VENV)/tools: requirements-dev.txt constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) install --quiet --no-compile --retries 1 $(CPU_INDEX) torch==$(TORCH)
	$(PIP) install --quiet --no-compile -r requirements-dev.txt
	@touch $@

$(VENV)/sweep-tools: $(VENV)/tools requirements-sweeps.txt
	$(PIP) install --quiet torch==$(TORCH) -r requirements-sweeps.txt
	@touch $@

$(VENV)/installed: $(VENV)/tools $(SOURCES)
	$(BUILD) $(STRICT) --config-settings=build-dir=$(BUILDS)/release
	@touch $@

build/peers/tools: requirements-peers.txt
	$(OLDER_PYTHON) -m venv build/peers
	build/peers/bin/python -m pip install --quiet --retries 1 $(CPU_INDEX) -r $<
	@touch $@
