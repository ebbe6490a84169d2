# Apart from the environment, since PyPI's torchvision cannot be imported plainly beside a CPU PyTorch.
VISION := $(BUILDS)/vision

sweep-models: $(VISION)/installed

$(VISION)/installed: $(VENV)/tools
	$(PIP) install --quiet --no-deps --upgrade --target $(VISION) timm torchvision==0.29.2
	@touch $@
