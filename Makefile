PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
# An old generator, so that its code imports on protobuf 5 and on everything since.
GENERATOR := grpcio-tools==1.67.1 mypy-protobuf==3.6.0
LONG := --ignore=tests/zoo --ignore=tests/soak --ignore=tests/packaging
PEERS := triton mlserver torchlens
# The contract may only grow from the commit that proto/RELEASE names.
RELEASE := $(shell cat proto/RELEASE)
export PATH := $(CURDIR)/.tools/grpcurl/bin:$(PATH)

.PHONY: demo test lint docs proto check-proto bench zoo soak check-packages gpu-check gallery clean

demo: .venv/server.stamp  ## What each layer of a trained LeNet makes of a digit
	$(BIN)/layerscope demo

test: .venv/dev.stamp .tools/generator.stamp .tools/test-tools.stamp  ## The quick tests
	$(BIN)/pytest $(LONG) $(ARGS)

lint: .venv/dev.stamp check-proto
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m scripts.reference --check
	npx --yes @biomejs/biome@2.6.12 ci
	$(BIN)/buf lint
	@if git rev-parse --quiet --verify '$(RELEASE):buf.yaml' >/dev/null; then \
		$(BIN)/buf breaking --against '.git#ref=$(RELEASE)'; else echo "buf breaking: no $(RELEASE) to compare with"; fi

docs: .venv/dev.stamp  ## Regenerates docs/reference and the table of flags in docs/limits.md
	$(BIN)/python -m scripts.reference

proto: .tools/generator.stamp  ## Regenerates client/layerscope/v1 from proto/
	rm -f client/layerscope/v1/*_pb2*
	scripts/generate_proto.sh .tools/generator client

check-proto: .tools/generator.stamp
	rm -rf .tools/generated && mkdir .tools/generated
	scripts/generate_proto.sh .tools/generator .tools/generated
	@diff -r -x __init__.py -x __pycache__ .tools/generated/layerscope/v1 client/layerscope/v1 \
		|| { echo "client/layerscope/v1 is stale: run make proto"; exit 1; }

bench: .venv/bench.stamp .tools/test-tools.stamp $(PEERS:%=.tools/%.stamp)  ## Times layerscope beside its peers. ARGS names rows
	$(BIN)/python -m benchmarks $(ARGS)

zoo: .venv/dev.stamp  ## Every model family against its own library. Downloads models
	$(BIN)/pytest tests/zoo $(ARGS)

soak: .venv/dev.stamp .tools/test-tools.stamp  ## 32 unruly clients for ten minutes, and long evaluations
	$(BIN)/pytest tests/soak $(ARGS)

# It installs nothing, so that it runs on a GPU host with no network. It uses .venv where there is one.
gpu-check: GPU_PYTHON ?= $(firstword $(wildcard $(BIN)/python) $(PYTHON))
gpu-check:  ## The CUDA tests and the GPU rows of the benchmark
	@$(GPU_PYTHON) -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'gpu-check needs a GPU, and torch sees none')"
	PYTHONPATH=$(CURDIR)/client:$(CURDIR)/server:$(CURDIR)/models $(GPU_PYTHON) -m pytest -m gpu $$(grep -rl --include='*.py' mark.gpu tests)
	PYTHONPATH=$(CURDIR)/client:$(CURDIR)/server:$(CURDIR)/models $(GPU_PYTHON) -m benchmarks gpu

check-packages: .venv/dev.stamp  ## Installs the wheel, the sdist and a git URL, and the thin client beside old and new libraries
	$(BIN)/pytest tests/packaging $(ARGS)

gallery: .venv/dev.stamp  ## Redraws docs/images. Downloads models
	$(BIN)/python scripts/gallery.py
	$(BIN)/python scripts/gallery_steering.py
	$(BIN)/python scripts/speed_chart.py

clean:
	rm -rf .venv .tools layerscope-demo

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.stamp: pyproject.toml | $(BIN)/python
	$(PIP) --editable ".[$*]"
	touch $@

# Each peer has an environment of its own, which falls back on ours so that all run the same torch.
$(PEERS:%=.tools/%.stamp): .tools/%.stamp: benchmarks/peers/%.txt | .venv/bench.stamp
	$(PYTHON) -m venv .tools/$*
	$(BIN)/python -c "import site; print(site.getsitepackages()[0])" \
		> "$$(.tools/$*/bin/python -c 'import site; print(site.getsitepackages()[0])')/layerscope.pth"
	$(BIN)/python -m pip --python .tools/$*/bin/python install --quiet --no-warn-conflicts --requirement $<
	touch $@

.tools/generator.stamp:
	$(PYTHON) -m venv .tools/generator
	.tools/generator/bin/python -m pip install --quiet $(GENERATOR)
	touch $@

.tools/test-tools.stamp: scripts/install_test_tools.sh | .venv/dev.stamp
	mkdir -p .tools
	scripts/install_test_tools.sh
	touch $@
