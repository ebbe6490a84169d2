# docs/kernels.md describes these targets.
.PHONY: test-kernels test-tokamax test-helion bench-attention bench-experts bench-quantized

AUTHORING := $(BUILDS)/kernel-libraries

# Apart from the environment, or Transformers would import it in every process.
TORCHAO := $(BUILDS)/torchao

test-kernels bench-quantized: export PYTHONPATH := $(CURDIR)/$(TORCHAO)
test-kernels bench-quantized: $(TORCHAO)/installed

test-kernels: $(VENV)/installed
	XLA_FLAGS="$(UNOPTIMIZED_XLA)" pytest -q tests/kernels $(patsubst %,--ignore=tests/kernels/test_%.py,helion tokamax)

test-tokamax test-helion: test-%: $(VENV)/installed $(AUTHORING)/installed
	JAX_PLATFORMS=cpu TPU_SKIP_MDS_QUERY=1 PYTHONPATH=$(CURDIR)/$(AUTHORING) pytest -q tests/kernels/test_$*.py

bench-attention bench-experts bench-quantized: bench-%: $(VENV)/installed
	@python bench/$*.py

$(TORCHAO)/installed: $(VENV)/tools
	$(PIP) install --quiet --no-deps --upgrade --target $(TORCHAO) torchao==0.18.0
	@touch $@

$(AUTHORING)/installed: $(VENV)/tools tests/kernels/requirements.txt
	$(PIP) install --quiet --no-compile --upgrade --target $(AUTHORING) -r tests/kernels/requirements.txt
	@touch $@
