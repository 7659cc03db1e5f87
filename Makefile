# make            builds build/lehr, the libraries and the examples
# make demo       trains recipes/mnist.yaml
# make test       runs the tests, plain and under ASan and UBSan
# make check      runs the plain half only; TEST=base.test_map picks tests/base/test_map.c
# make sanitize   runs the sanitized half only; takes TEST too
# make lint       checks warnings, format, layers, types and likely bugs
# make format     formats the C and the Python
# make bench      compares results and speed with PyTorch; WORKLOADS="mnist mlp" picks the workloads
# make clean      removes the build folders
#
# Plain `make` installs nothing. The other targets first install the Debian packages that they lack, and put Python's
# into .venv or bench/.venv.

JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
WORKLOADS ?= mnist resnet18 spatialnet mlp embedhead llama
C_FILES = $(shell find include src tests $(wildcard examples) -name '*.[ch]')

MAKEFLAGS += --no-print-directory
export CMAKE_GENERATOR ?= $(if $(shell command -v ninja),Ninja,Unix Makefiles)

# Warnings are errors in the tests' folders only: a newer compiler's warning must not stop a user's build.
OPTIONS_build-check = -DLEHR_TESTS=ON -DLEHR_WERROR=ON
OPTIONS_build-sanitize = $(OPTIONS_build-check) -DLEHR_SANITIZE=ON

# The prelude heads generated code, where the rules of ordinary C do not fit. The first name that matches decides.
TIDY_FILTER = [{"name": "cpu/prelude.h", "lines": [[1, 1]]}, {"name": ".c"}, {"name": ".h"}]

.PHONY: all demo test check sanitize lint format bench clean
.NOTPARALLEL:

all: build/compile_commands.json
	@cmake --build build --parallel $(JOBS)

demo: packages-demo all
	build/lehr train recipes/mnist.yaml

test: check sanitize

check sanitize: %: packages-test build-%/compile_commands.json
	@cmake --build build-$* --parallel $(JOBS) $(if $(TEST),--target $(TEST))
	@ctest --test-dir build-$* --parallel $(JOBS) --output-on-failure --no-tests=error $(if $(TEST),-R '^$(TEST)$$')

lint: packages-lint .venv/installed build-check/compile_commands.json
	@cmake --build build-check --parallel $(JOBS)
	@echo clang-format && clang-format --dry-run --Werror $(C_FILES)
	.venv/bin/python scripts/check_layers.py
	.venv/bin/ruff check --quiet
	.venv/bin/ruff format --quiet --diff
	.venv/bin/mypy
	@echo clang-tidy && echo $(filter %.c,$(C_FILES)) | xargs -n 1 -P $(JOBS) \
	    clang-tidy -p build-check --quiet --extra-arg=-fno-caret-diagnostics --line-filter='$(TIDY_FILTER)'

format: packages-lint .venv/installed
	@clang-format -i $(C_FILES)
	@.venv/bin/ruff format --quiet

bench: packages-bench all bench/.venv/installed
	for workload in $(WORKLOADS); do bench/.venv/bin/python bench/parity.py build/lehr $$workload || exit 1; done
	bench/.venv/bin/python bench/race.py build/lehr $(WORKLOADS)

clean:
	rm -rf build build-check build-sanitize

packages-%:
	@scripts/packages.sh install $*

# CMake writes this file only when it has found everything.
%/compile_commands.json:
	@cmake -S . -B $* --log-level=warning $(OPTIONS_$*) || { scripts/packages.sh list build; exit 1; }

.venv/installed: scripts/lint-requirements.txt
bench/.venv/installed: bench/requirements.txt
.venv/installed bench/.venv/installed:
	python3 -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $^
	@touch $@
