# Each target installs what it needs: Debian's packages system-wide, and Python's into .venv.
PYTHON ?= python3
VENV ?= .venv
JOBS ?= $(shell nproc)
BIN = $(abspath $(VENV))/bin
RUN = PATH="$(BIN):$$PATH"

.PHONY: demo test test-older-torch install test-setup
.PHONY: reference-models aliasing onnx-files targets old-onnxruntime tract
.PHONY: benchmark pretrained float16 scoreboard sweep fuzz

export ORT_DISABLE_TELEMETRY = 1

demo: install
	$(BIN)/opcast convert tests/archives/torch-2.14/convnet.pt2 -o build/convnet.onnx \
		--opset 13 --input 'image:float32[batch,3,16,16]'

test: test-setup
	cmake --build build/release --target core_tests --parallel $(JOBS)
	build/release/core_tests --gtest_brief=1
	$(RUN) OMP_NUM_THREADS=1 pytest -q -n $(JOBS) --dist worksteal

# The capture tests on an older PyTorch, which is put ahead of the one in the environment.
OLDER_TORCH ?= 2.13.0
OLDER_TESTS = arguments capture decisions export_fallback older_scripts process_state python_values \
	random_branches tracing verify
test-older-torch: test-setup
	test -d build/torch-$(OLDER_TORCH) || \
		$(BIN)/pip install --quiet --target build/torch-$(OLDER_TORCH) torch==$(OLDER_TORCH)
	$(RUN) OMP_NUM_THREADS=1 PYTHONPATH=$(abspath build/torch-$(OLDER_TORCH)) \
		pytest -q -n $(JOBS) $(OLDER_TESTS:%=tests/python/test_%.py)

scoreboard: test-setup
	$(RUN) python -m tools.scoreboard --samples 4 --cases 1000 --opset 7,13,18

sweep: test-setup
	$(RUN) python -m tools.sweep

# Each native fuzz target in turn, under the sanitizers.
FUZZ_SECONDS ?= 600
fuzz: test-setup
	tools/install-packages .ci/apt-packages.txt
	cmake -S . -B build/fuzz -G Ninja -DCMAKE_CXX_COMPILER=clang++-16 -DOPCAST_FUZZ=ON \
		-DCMAKE_CXX_FLAGS_RELEASE=-O1 -DCMAKE_CXX_FLAGS="-fsanitize=address,undefined,fuzzer-no-link \
		-fno-sanitize-recover=all -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION"
	cmake --build build/fuzz --parallel $(JOBS)
	$(RUN) python fuzz/run.py build/fuzz --seconds $(FUZZ_SECONDS)

# The sixteen reference models at full size, with pretrained weights where they can be downloaded.
reference-models: test-setup
	$(RUN) python -m benchmarks.full_size --opset 11 13 17 18 default

# Random programs of views and in-place writes, of which the tests run the first few.
aliasing: test-setup
	$(RUN) python -m tools.aliasing --count 10000

# ONNX files as input: ONNX's node tests, random graphs, and the files that others write.
onnx-files: test-setup
	$(RUN) python -m tools.node_tests
	$(RUN) python -m tools.onnx_graphs
	$(RUN) python -m benchmarks.peer_files --small
	$(RUN) python -m benchmarks.published_files

# Operators and architectures in the vendors' own toolchains, of which the tests run a slice.
targets: test-setup
	$(RUN) python -m tools.vendors scoreboard tensorrt openvino opencv qnn
	$(RUN) python -m tools.vendors sweep tensorrt openvino opencv qnn

# The reference models: the default export on onnxruntime 1.22, and the one for 1.16 on that.
old-onnxruntime: test-setup
	$(BIN)/pip install --quiet --no-deps --target build/onnxruntime/1.22.1 onnxruntime==1.22.1
	$(BIN)/pip install --quiet --no-deps --target build/onnxruntime/1.16.3 onnxruntime==1.16.3 numpy==1.26.4
	$(RUN) python -m tools.vendors reference onnxruntime --packages build/onnxruntime/1.22.1
	$(RUN) python -m tools.vendors reference onnxruntime@1.16 --packages build/onnxruntime/1.16.3

# Probes tract, and runs the reference models there with the profile exactly as probed.
tract: test-setup
	$(RUN) opcast probe --runner "python examples/tract_runner.py" -o build/tract.toml
	$(RUN) python -m tools.vendors reference build/tract.toml --static --runner "python examples/tract_runner.py"

benchmark: test-setup
	$(RUN) python -m benchmarks.live resnet50 bert gpt2
	$(RUN) python benchmarks/compare.py
	$(RUN) python benchmarks/scale.py
	$(RUN) python benchmarks/scripts.py
	$(RUN) python benchmarks/onnx_speed.py
	$(RUN) python benchmarks/precision.py
	$(RUN) python benchmarks/pretrained.py
	$(RUN) python -m benchmarks.compile_overhead

# `opcast export` on models from the Hub, and on the sweep's transformers from saved folders.
pretrained: test-setup
	$(RUN) python -m tools.pretrained.hub
	$(RUN) python -m tools.pretrained.sweep

# The sweep and a pretrained model in float16, in arithmetic that really rounds.
float16: test-setup
	$(RUN) python -m tools.lowered sweep
	$(RUN) python -m tools.lowered pretrained --only flan-t5-small

install: $(VENV)/build.installed
	$(RUN) CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) pip install --quiet --no-build-isolation . \
		--config-settings=build-dir=build/release --config-settings=cmake.define.OPCAST_TESTS=ON

test-setup: install $(VENV)/test.installed

$(VENV)/build.installed: apt-packages.txt requirements/build.txt
	tools/install-packages apt-packages.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -r requirements/build.txt
	touch $@

$(VENV)/test.installed: $(VENV)/build.installed requirements/test.txt requirements/models.txt
	$(BIN)/pip install --quiet -r requirements/test.txt
	$(BIN)/pip install --quiet --no-deps -r requirements/models.txt
	touch $@
