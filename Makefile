PYTHON ?= python3
# make install EXTRAS=cuda also brings NVIDIA's libraries.
EXTRAS ?= base
BIN := .venv/bin
INSTALLED := .venv/installed-$(EXTRAS)
DEV_INSTALLED := .venv/installed-dev

.PHONY: install demo lint test test-slow test-gpu test-cluster test-oracles test-lowest bench

install: $(INSTALLED)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

$(sort $(INSTALLED) $(DEV_INSTALLED) .venv/installed-cuda): .venv/installed-%: setup.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter-out base,$*),[$*])"
	@touch $@

# The CPU keeps the demo the same on a machine with one GPU, which could not hold two towers.
demo: $(INSTALLED)
	$(BIN)/python train_tf.py --data-dir demo --model resnet10 --input-size 48 --num-gpus 2 --device cpu \
		--batch-size 16 --num-epochs 6 --lr 0.05 --min-crop-area 0.5 --seed 1 --save-dir runs/demo
	$(BIN)/python eval_tf.py --data-dir demo --resume runs/demo

lint: $(DEV_INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Many tests start a command, which would compile its source each time where Python is told to write no bytecode.
COMPILE := -m compileall -q imgclsmob_tp model_zoo

test: lint
	$(BIN)/python $(COMPILE)
	$(BIN)/pytest -n 2

test-slow: $(DEV_INSTALLED)
	$(BIN)/pytest -m slow -s

# On real cards. The bounds are for true float32, and runs that are to agree bit for bit need repeatable kernels.
test-gpu: export NVIDIA_TF32_OVERRIDE = 0
test-gpu: $(DEV_INSTALLED) .venv/installed-cuda
	$(BIN)/pytest --device gpu tests/engine/test_precision.py -k "compute_in_half and not auto"
	TF_DETERMINISTIC_OPS=1 $(BIN)/pytest --device gpu -m "slow or not slow" \
		tests/engine/test_training.py tests/engine/test_resume.py tests/engine/test_precision.py \
		-k "joined_batch or counts_once or agree or hardware or bit_identical or overflow or xla"

# As root on Debian or Ubuntu. Slurm and the hosts run in network namespaces that the tests make and remove.
test-cluster: $(DEV_INSTALLED)
	which slurmctld munged nft ip >/dev/null || (apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends slurm-wlm munge nftables iproute2)
	$(BIN)/pytest --timeout 1200 tests/cluster/test_*.py

# PyTorch and legacy Keras get environments of their own, so that the product is never tested beside them by accident.
.venv-oracles/installed .venv-bench/installed: .venv-%/installed: setup.py
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --editable ".[$*]"
	@touch $@

test-oracles: .venv-oracles/installed
	.venv-oracles/bin/pytest -n 2 --dist loadfile tests/oracles/test_*.py

# The lowest declared version of each dependency. The second install keeps those, and adds today's test tools.
LOWEST ?= .venv-lowest
LOWEST_EXTRAS := dicom heic jxl mlflow parquet search serve tfds tiff wandb xlsx
$(LOWEST)/installed: setup.py
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet uv
	$(LOWEST)/bin/uv pip install --quiet --compile-bytecode --python $(LOWEST) --resolution lowest-direct --requirements setup.py \
		$(addprefix --extra ,$(LOWEST_EXTRAS))
	$(LOWEST)/bin/uv pip install --quiet --compile-bytecode --python $(LOWEST) --requirements setup.py --extra dev
	@touch $@

# The stand-in GPUs need the TensorFlow of the extra cuda, which is later than the least for a CPU.
test-lowest: $(LOWEST)/installed
	PYTHONPATH=$(CURDIR) $(LOWEST)/bin/pytest -n 2 --ignore tests/gpu/test_stand_ins.py

# make bench ONLY="loader resnet" JSON=ratios.json
# PyTorch and TensorFlow need different CUDA libraries, so on cards our side runs in .venv.
HAS_CARDS = $(shell nvidia-smi -L 2>/dev/null | grep -m 1 '^GPU')
bench: .venv-bench/installed
	$(if $(HAS_CARDS),$(MAKE) .venv/installed-cuda)
	.venv-bench/bin/python $(COMPILE)
	.venv-bench/bin/python benchmarks/bench.py $(if $(HAS_CARDS),--cuda-python $(BIN)/python) \
		$(if $(JSON),--json "$(JSON)") $(ONLY)
