# make            builds build/lehr, the libraries and the examples
# make demo       trains recipes/mnist.yaml
# make install    installs the command, the libraries and the headers; takes PREFIX (/usr/local) and DESTDIR
# make test       runs the quick tests of C and of Python: check and pytest
# make test-all   runs those, then the slow ones, Composer's PyTorch, sanitize, check-install, check-targets and fuzz
# make check      runs the quick C tests; TESTS=slow or TESTS=all picks others, and TEST=base.test_map picks tests/base/test_map.c
# make pytest     runs the quick Python tests; takes TESTS too, TEST=FILE, and TORCH=composer for Composer's PyTorch
# make sanitize   runs all C tests under ASan and UBSan; takes TEST too
# make coverage   runs all C tests under gcov, and fails if they reach under 90% of the lines of src/
# make check-targets   tests generated code from Clang, and for Arm under qemu
# make gpu-sim    builds build/gpu-sim/libcuda.so.1; with LD_LIBRARY_PATH=build/gpu-sim, device=cuda needs no GPU
# make gpu-bundle   writes build/gpu-bundle.tar.xz, whose ./check tests lehr on a machine with a GPU
# make fuzz       fuzzes the readers of files for a minute; FUZZ_SECONDS=600 gives each of the FUZZERS that long
# make wheel      builds the Python package in build-wheel/
# make check-install   installs the wheel, and the latest commit by pip, outside the checkout, and trains with each
# make lint       checks warnings, format, layers, types and likely bugs
# make format     formats the C and the Python
# make bench      compares results and speed with PyTorch; WORKLOADS="mnist mlp" picks the workloads
# make clean      removes the build folders
#
# `make` and `make install` fetch nothing. The other targets first install the Debian packages that they lack, and put Python's
# into .venv, .venv-newest and .venv-composer. Each of the last two takes about 6 GB, most of it PyTorch's CUDA libraries.
# If the machine has no NVRTC, the tests put one into .venv-nvrtc.

PREFIX ?= /usr/local
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
WORKLOADS ?= mnist resnet18 spatialnet mlp embedhead llama
TORCH ?= newest
TESTS ?= quick
FUZZERS ?= arrays models recipes texts
C_FILES = $(shell find include src tests $(wildcard examples) -name '*.[ch]' -o -name '*.cuh')

MAKEFLAGS += --no-print-directory
# The environments are installed without bytecode. Were none written, each Python would compile PyTorch again.
unexport PYTHONDONTWRITEBYTECODE
export CMAKE_GENERATOR ?= $(if $(shell command -v ninja),Ninja,Unix Makefiles)

# Warnings are errors in the tests' folders only: a newer compiler's warning must not stop a user's build.
OPTIONS_build-check = -DLEHR_TESTS=ON -DLEHR_WERROR=ON
OPTIONS_build-sanitize = $(OPTIONS_build-check) -DLEHR_SANITIZE=ON
OPTIONS_build-coverage = -DLEHR_TESTS=ON -DLEHR_COVERAGE=ON
OPTIONS_build-fuzz = -DLEHR_TESTS=ON -DLEHR_SANITIZE=ON -DLEHR_FUZZ=ON -DCMAKE_C_COMPILER=clang

# The GPU's tests compile with NVRTC. Where the loader knows of none, NVIDIA's package from pip serves.
ifeq ($(shell PATH=$$PATH:/sbin ldconfig -p 2>/dev/null | grep 'libnvrtc\.so\.1[23] '),)
NVRTC = .venv-nvrtc/installed
check sanitize coverage: export LD_LIBRARY_PATH := $(CURDIR)/.venv-nvrtc/cuda$(LD_LIBRARY_PATH:%=:%)
endif

# The prelude heads generated code, where the rules of ordinary C do not fit. The first name that matches decides.
TIDY_FILTER = [{"name": "cpu/prelude.h", "lines": [[1, 1]]}, {"name": ".c"}, {"name": ".h"}]

.PHONY: all install demo test test-all test-programs check sanitize coverage check-targets gpu-sim gpu-bundle fuzz wheel pytest check-install lint format bench clean
.NOTPARALLEL:

# An MPI that was installed since the last build is taken up.
all: build/compile_commands.json
	@test -e build/liblehr_mpi.so || ! command -v mpicc >/dev/null || cmake build --log-level=warning >/dev/null
	@cmake --build build --parallel $(JOBS)

# Only Bash expands the ~ of PREFIX=~/.local itself.
install: all
	@DESTDIR="$(DESTDIR)" cmake --install build --prefix "$(PREFIX:~/%=$(HOME)/%)"

demo: packages-demo all
	build/lehr train recipes/mnist.yaml

# Runs make with each of the quoted arguments, JOBS at a time. Those that use one core come first, and the later ones fill the rest.
side_by_side = @printf '%s\n' $(1) | xargs -P $(JOBS) -L 1 $(MAKE) $(2)

test: packages-test
	$(call side_by_side,.venv-newest/installed test-programs)
	$(call side_by_side,pytest check,--old-file=test-programs)

test-all: packages-all test
	$(call side_by_side,'pytest TESTS=slow' 'pytest TESTS=all TORCH=composer' check-install 'check TESTS=slow' sanitize fuzz,--old-file=test-programs)
	@$(MAKE) check-targets

test-programs: packages-test $(NVRTC) build-check/compile_commands.json
	@cmake --build build-check --parallel $(JOBS) $(if $(filter check,$(MAKECMDGOALS)),$(TEST:%=--target %))

CTEST = ctest --parallel $(JOBS) --output-on-failure --no-tests=error
CTEST_quick = --label-exclude slow
CTEST_slow = --label-regex slow

check: test-programs
	@$(CTEST) --test-dir build-check $(if $(TEST),-R '^$(TEST)$$',$(CTEST_$(TESTS)))

define run_c_tests
@cmake --build build-$@ --parallel $(JOBS) $(if $(TEST),--target $(TEST))
@$(CTEST) --test-dir build-$@ $(if $(TEST),-R '^$(TEST)$$')
endef

sanitize: packages-test $(NVRTC) build-sanitize/compile_commands.json
	$(run_c_tests)

coverage: packages-test $(NVRTC) build-coverage/compile_commands.json
	@find build-coverage -name '*.gcda' -delete
	$(run_c_tests)
	@scripts/check_coverage.py build-coverage

check-targets: packages-targets build-check/compile_commands.json
	@cmake --build build-check --parallel $(JOBS) --target ops.test_pointwise fuzz.test_random_graphs
	scripts/check_targets.sh

gpu-sim: build/compile_commands.json
	@cmake --build build --parallel $(JOBS) --target gpu_sim

# The tests that run on any GPU. The other ones in tests/cuda need the simulator.
GPU_TESTS = cuda.test_kernels cuda.test_steps cuda.test_replay cuda.test_cublas $(shell ctest --test-dir build-check --show-only | sed -n 's/.*: cuda\.\(.*\.test_\)/\1/p')

gpu-bundle: packages-test build-check/compile_commands.json
	@cmake --build build-check --parallel $(JOBS) --target lehr_command $(GPU_TESTS)
	@scripts/gpu_bundle/pack.sh build-check build/gpu-bundle $(GPU_TESTS)
	XZ_OPT=-T$(JOBS) tar --create --xz --file build/gpu-bundle.tar.xz --directory build gpu-bundle

fuzz: packages-fuzz build-fuzz/compile_commands.json
	@cmake --build build-fuzz --parallel $(JOBS) --target $(FUZZERS:%=fuzz.%)
	@printf '%s\n' $(FUZZERS) | xargs -P $(JOBS) -I @ tests/fuzz/run.sh @ $(FUZZ_SECONDS)

wheel: packages-wheel .venv/installed
	@rm -rf build-wheel/*.whl build-wheel/site
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) .venv/bin/pip wheel --quiet --no-deps --wheel-dir build-wheel \
	    --config-settings build-dir=build-wheel/cmake .
	@.venv/bin/pip install --quiet --no-deps --no-compile --target build-wheel/site build-wheel/*.whl

PYTEST_quick = -m 'not slow'
PYTEST_slow = -m slow
PYTEST_FOLDER = build-check/python-$(TORCH)

# The package is installed without its libraries, and takes those of build-check. It stays out of the environment, since
# check-install needs one that has no lehr. The output is kept until the end, so that it does not mix with another job's.
pytest: test-programs .venv-$(TORCH)/installed
	@rm -rf $(PYTEST_FOLDER)
	@.venv-$(TORCH)/bin/pip install --quiet --no-deps --target $(PYTEST_FOLDER) --config-settings wheel.cmake=false .
	@export LEHR_BUILD_DIR=$$PWD/build-check; \
	    PYTHONPATH=$$PWD/$(PYTEST_FOLDER) LEHR_LIBRARY=$$LEHR_BUILD_DIR/liblehr.so LEHR_CACHE_DIR=$$LEHR_BUILD_DIR/cache \
	    OMP_WAIT_POLICY=passive .venv-$(TORCH)/bin/python -m pytest -q -p no:cacheprovider --show-capture=stderr --durations=10 \
	    $(or $(TEST),$(PYTEST_$(TESTS))) >$(PYTEST_FOLDER).log 2>&1; \
	    status=$$?; echo "pytest in .venv-$(TORCH)"; cat $(PYTEST_FOLDER).log; exit $$status

check-install: wheel .venv-newest/installed
	scripts/check_install.sh .venv-newest/bin/python "$$PWD"/build-wheel/*.whl $(if $(wildcard .git),"git+file://$$PWD")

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

# MKL is slow on AMD's processors, which would flatter lehr. There, conda-forge's PyTorch on OpenBLAS races too.
IS_AMD = $(shell grep -m1 -o AuthenticAMD /proc/cpuinfo)
OPENBLAS_PYTHON = $(if $(and $(IS_AMD),$(shell command -v micromamba)),.venv-openblas/bin/python)

.venv-openblas/bin/python:
	micromamba create --yes --quiet --prefix ./.venv-openblas -c conda-forge 'pytorch=*=cpu_generic*' python numpy

bench: packages-bench all wheel .venv-newest/installed $(OPENBLAS_PYTHON)
	@$(if $(IS_AMD),$(if $(OPENBLAS_PYTHON),,echo "lehr: install micromamba to race PyTorch on OpenBLAS too" >&2))
	for workload in $(WORKLOADS); do .venv-newest/bin/python bench/parity.py build/lehr $$workload || exit 1; done
	.venv-newest/bin/python bench/race.py build/lehr $(WORKLOADS) $(OPENBLAS_PYTHON:%=--also %) 2>build-wheel/race.log; \
	    status=$$?; cat build-wheel/race.log >&2; exit $$status
	PYTHONPATH=build-wheel/site .venv-newest/bin/python bench/routes.py build/lehr $(WORKLOADS) --reuse build-wheel/race.log

clean:
	rm -rf build build-arm build-check build-coverage build-fuzz build-sanitize build-wheel

packages-%:
	@scripts/packages.sh install $*

# CMake writes this file only when it has found everything.
%/compile_commands.json:
	@cmake -S . -B $* --log-level=warning $(OPTIONS_$*) || { scripts/packages.sh list build; exit 1; }

define install_environment
python3 -m venv --clear $(@D)
$(@D)/bin/python -m pip install --quiet --no-cache-dir --no-compile --requirement $<
@touch $@
endef

.venv/installed: scripts/lint-requirements.txt
	$(install_environment)

.venv-nvrtc/installed: tests/gpu_sim/requirements.txt
	$(install_environment)
	@cd $(@D) && ln -s lib/python3*/site-packages/nvidia/cu13/lib cuda

.venv-%/installed: tests/python/requirements-%.txt
	$(install_environment)
