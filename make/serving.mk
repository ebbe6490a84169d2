# Each engine has an environment of its own, since their requirements conflict.
ENGINES := vllm sglang
SERVED_MODEL := HuggingFaceTB/SmolLM2-135M-Instruct
# The engines would otherwise report statistics.
OFFLINE := HF_HUB_OFFLINE=1 VLLM_NO_USAGE_STATS=1 DO_NOT_TRACK=1 TPU_SKIP_MDS_QUERY=1
in_engine = PATH="$(CURDIR)/build/$(1)/bin:$$PATH"
override PRICE := $(value PRICE)
export PRICE

.PHONY: $(ENGINES:%=test-%) $(ENGINES:%=bench-%)

$(ENGINES:%=test-%): test-%: build/%/installed
	$(call in_engine,$*) $(OFFLINE) XLA_FLAGS=$(ONE_MODULE) PYTHONPATH=bench pytest -q tests/serving

$(ENGINES:%=bench-%): bench-%: build/%/installed
	@$(call in_engine,$*) $(OFFLINE) python bench/serving.py $* "$$WORK" $${PRICE:+"--price=$$PRICE"}

$(ENGINES:%=build/%/installed): build/%/installed: build/%/engine build/serving-wheel/built
	build/$*/bin/python -m pip install --quiet build/serving-wheel/*.whl
	build/$*/bin/python -m pip install --quiet --force-reinstall --no-deps build/serving-wheel/*.whl
	@touch $@

$(ENGINES:%=build/%/engine): build/%/engine: scripts/install_engine.sh scripts/torchvision_on_cpu.py
	$(if $(filter sglang,$*),$(OLDER_PYTHON),$(PYTHON)) -m venv build/$*
	build/$*/bin/python -m pip install --quiet --retries 1 $(CPU_INDEX) torch==$(TORCH)
	$(call in_engine,$*) bash $< $*
	build/$*/bin/python -m pip install --quiet --constraint constraints.txt pytest peft pandas huggingface_hub
	build/$*/bin/hf download --quiet $(SERVED_MODEL) --include '*.json' --include '*.txt' --include '*.safetensors'
	@touch $@

build/serving-wheel/built: $(VENV)/tools $(SOURCES)
	rm -rf $(@D)
	$(PIP) wheel --quiet --no-build-isolation --no-deps --wheel-dir $(@D) $(STRICT) \
	  --config-settings=build-dir=$(BUILDS)/release .
	@touch $@
