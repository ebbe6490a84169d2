.PHONY: test-cluster bench-distributed

# In namespaces of its own it can make hosts and cut their link, with no privileges.
test-cluster: export XLA_FLAGS := $(UNOPTIMIZED_XLA)
test-cluster: $(VENV)/installed
	unshare --map-root-user --net --mount sh -c \
	  'mount -t tmpfs none /run && ip link set lo up && PYTHONPATH=bench pytest -q tests/cluster'

bench-distributed: $(VENV)/installed
	@$(TWO_RANKS) bench/two_ranks.py
	@echo; python bench/fake_ranks.py
