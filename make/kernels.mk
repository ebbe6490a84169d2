# docs/kernels.md describes these targets.
.PHONY: test-kernels test-tokamax test-helion bench-attention bench-experts bench-quantized

NEWER_TESTS := tests/kernels/test_tokamax.py tests/kernels/test_helion.py
# Tokamax needs Python 3.12, and Helion fails to import under 3.11.
NEWER_PYTHON ?= python3.12
NEWER := $(BUILDS)/tokamax

# Apart from the environment, or Transformers would import it in every process.
TORCHAO := $(BUILDS)/torchao

test-kernels bench-quantized: export PYTHONPATH := $(CURDIR)/$(TORCHAO)
test-kernels bench-quantized: $(TORCHAO)/installed

test-kernels: $(VENV)/installed
	XLA_FLAGS="$(UNOPTIMIZED_XLA)" pytest -q tests/kernels $(addprefix --ignore=,$(NEWER_TESTS))

test-tokamax test-helion: test-%: $(NEWER)/installed
	JAX_PLATFORMS=cpu TPU_SKIP_MDS_QUERY=1 $(NEWER)/venv/bin/pytest -q tests/kernels/test_$*.py

bench-attention bench-experts bench-quantized: bench-%: $(VENV)/installed
	@python bench/$*.py

$(TORCHAO)/installed: $(VENV)/tools
	$(PIP) install --quiet --no-deps --upgrade --target $(TORCHAO) torchao==0.18.0
	@touch $@

$(NEWER)/tools: tests/kernels/requirements.txt
	$(NEWER_PYTHON) -m venv $(NEWER)/venv
	$(NEWER)/venv/bin/python -m pip install --quiet --retries 1 $(CPU_INDEX) torch==$(TORCH)
	$(NEWER)/venv/bin/python -m pip install --quiet -r $<
	@touch $@

$(NEWER)/installed: $(NEWER)/tools $(SOURCES)
	PATH="$(CURDIR)/$(NEWER)/venv/bin:$$PATH" python -m pip $(INSTALL) --config-settings=build-dir=$(NEWER)/build
	@touch $@
