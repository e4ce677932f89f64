# Everything is set up in a local virtual environment. Only Python and a C++20 compiler are needed.
PYTHON ?= python3
VENV ?= .venv
# Any release from 2.8 on will do. There is none for Python 3.15, where its tests are skipped.
TORCH ?= torch==2.13.0
PYTEST_ARGS ?=
# OFF compiles the core file by file, so a change rebuilds quickly. ON gives the faster core that wheels have.
UNITY ?= OFF
# The files for clang-tidy: those that differ from the upstream branch. `make lint TIDY=all` takes every one.
TIDY ?= changed

BIN := $(abspath $(VENV))/bin
BUILD := build/unity-$(UNITY)
INSTALL := "$(BIN)/python" -m pip install --quiet --disable-pip-version-check
EDITABLE := $(INSTALL) --no-build-isolation -Cbuild-dir=$(BUILD) -Ccmake.define.DYNASCOPE_UNITY=$(UNITY) --editable
PYTEST := "$(BIN)/python" -m pytest -n auto --maxprocesses 4 --dist loadfile
BIOME := $(or $(shell command -v biome),$(abspath $(VENV))/biome/bin/biome)
CPP := $(shell find core bindings tools -name '*.cpp' -o -name '*.h')
TIDY_all = $(filter %.cpp,$(CPP))
TIDY_changed = $(filter $(CPP),$(shell git ls-files --others --exclude-standard; \
	git diff --name-only $$(git merge-base HEAD @{upstream} 2>/dev/null || echo HEAD)))
sysconfig = $$("$(BIN)/python" -c "import sysconfig; print(sysconfig.get_path('$(1)'))")
export PATH := $(BIN):$(PATH)

.PHONY: demo test test-gpu check lint build clean

demo: build $(VENV)/.torch
	"$(BIN)/python" examples/demo.py demo_dump

test: build $(VENV)/.torch $(VENV)/.test
	$(PYTEST) $(PYTEST_ARGS)

# For a GPU machine, which may have no network: it installs nothing, and takes $(PYTHON) as it is.
test-gpu:
	$(PYTHON) -c 'import dynascope._core, torch; assert torch.cuda.is_available(), "torch sees no GPU"'
	DYNASCOPE_TEST_DEVICE=cuda $(PYTHON) -m pytest -n 4 --dist loadfile tests/gpu tests/cli/test_cluster.py $(PYTEST_ARGS)

check: lint build $(VENV)/.test
	$(PYTEST) -q -rfE --without-torch $(PYTEST_ARGS)

lint: $(VENV)/.lint $(BIOME)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-logo
	"$(BIOME)" ci --error-on-warnings
	@echo clang-format; "$(BIN)/clang-format" --dry-run -Werror $(CPP)
	@echo clang-tidy: $(words $(TIDY_$(TIDY))) files; \
	printf '%s\n' $(TIDY_$(TIDY)) | xargs -P $$(getconf _NPROCESSORS_ONLN) -I FILE "$(BIN)/clang-tidy" --quiet FILE -- \
		-x c++ -std=c++20 -Wall -Wextra -Wno-missing-field-initializers -Wno-pragma-once-outside-header \
		-Wno-unused-const-variable -Icore \
		-isystem "$$("$(BIN)/python" -m nanobind --include_dir)" -isystem "$(call sysconfig,include)"

# pip is needed only when pyproject.toml changes. Otherwise Ninja knows what to compile.
build: $(BUILD)/.installed
	@"$(BIN)/cmake" --build $(BUILD) -- --quiet
	@"$(BIN)/cmake" --install $(BUILD) --prefix "$(call sysconfig,platlib)" >/dev/null

clean:
	rm -rf build dist

$(VENV)/.created: pyproject.toml
	test -x "$(BIN)/python" || $(PYTHON) -m venv $(VENV)
	$(INSTALL) 'pip>=23.1' 'scikit-build-core>=1.2' nanobind cmake ninja
	@touch $@

$(BUILD)/.installed: $(VENV)/.created
	@echo "Building the C++ core; the first time takes a few minutes."
	$(EDITABLE) .
	@touch $@

$(VENV)/.torch: | $(VENV)/.created
	$(INSTALL) '$(TORCH); python_version < "3.15"' 'numpy; python_version < "3.15"'
	@touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(VENV)/.created | $(BUILD)/.installed
	$(EDITABLE) '.[$*]'
	@touch $@

$(abspath $(VENV))/biome/bin/biome: | $(VENV)/.created
	@command -v micromamba >/dev/null || { echo "Put Biome 2 (https://biomejs.dev), or micromamba to fetch it, on the PATH."; exit 1; }
	micromamba create -q -y -p "$(abspath $(VENV))/biome" -c conda-forge 'biome=2.4'
