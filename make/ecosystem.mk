# docs/ecosystem.md describes these targets. Each library is installed apart, over the environment.
LIBRARIES := litert ray torchrec torchtitan verl
CHECKS := $(LIBRARIES:%=check-%)
.PHONY: $(LIBRARIES:%=test-%) $(CHECKS) bench-torchtitan bench-torchrec time-torchrec size-qwen3-8b

# The newest that these accept.
VERSIONS_litert := TORCH=2.14.1
VERSIONS_torchrec := TORCH=2.14.1
VERSIONS_verl := PYTHON=$(OLDER_PYTHON)

$(LIBRARIES:%=test-%): test-%:
	@$(MAKE) --no-print-directory check-$* $(VERSIONS_$*)

bench-torchrec:
	@$(MAKE) --no-print-directory time-torchrec $(VERSIONS_torchrec)

needs = $(VENV)/installed $(VENV)/sweep-tools $(BUILDS)/$(1)/requirements.txt
beside = PYTHONPATH=$(CURDIR)/$(BUILDS)/$(1):$(CURDIR)/examples:$(CURDIR)/bench
# Ray looks for a cloud's metadata unless it is told all of this.
LOCAL_RAY := TPU_ACCELERATOR_TYPE=v6e-4 TPU_NAME=local TPU_WORKER_ID=0 TPU_TOPOLOGY=2x2 \
  RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 RAY_worker_niceness=0
# Only loopback is up in there, and no process outlives the run.
ISOLATED := unshare --map-root-user --net --pid --fork --kill-child --mount-proc \
  sh -c 'ip link set lo up && "$$@"' -

$(CHECKS): export XLA_FLAGS := $(UNOPTIMIZED_XLA)
# VeRL's older huggingface_hub lacks a plugin that the environment's announces.
$(CHECKS): export PYTEST_DISABLE_PLUGIN_AUTOLOAD := 1
$(CHECKS): check-%: $(call needs,%)
	$(call beside,$*) $(LOCAL_RAY) JAX_PLATFORMS=cpu GLOO_SOCKET_IFNAME=lo HF_HUB_OFFLINE=1 \
	  $(ISOLATED) pytest -q tests/ecosystem/test_$*.py

bench-torchtitan: $(call needs,torchtitan)
	@$(call beside,torchtitan) $(TWO_RANKS) bench/titan_speed.py

time-torchrec: $(call needs,torchrec)
	@$(call beside,torchrec) $(TWO_RANKS) bench/table_sizes.py

size-qwen3-8b: CHIPS = 8
size-qwen3-8b: $(call needs,torchtitan)
	@$(call beside,torchtitan) python tests/simulation/machine.py env SIMULATED_DRY_RUN=1 \
	  SIMULATED_MEMORY=1000000000000 NGPU=$(CHIPS) LOCAL_RANK=0 python bench/titan_memory.py

$(LIBRARIES:%=$(BUILDS)/%/requirements.txt): $(BUILDS)/%/requirements.txt: tests/ecosystem/requirements/%.txt
	rm -rf $(@D)
	$(PIP) install --quiet --no-compile --no-deps --target $(@D) -r $<
	@cp $< $@

$(LIBRARIES:%=$(BUILDS)/%/requirements.txt): | $(VENV)/tools
