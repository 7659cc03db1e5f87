# make            builds build/lehr, the libraries and the examples; installs nothing
# make demo       trains recipes/mnist.yaml
# make test       runs the tests, plain and under ASan and UBSan
# make check      runs the plain half only; TEST=base.test_map picks tests/base/test_map.c
# make sanitize   runs the sanitized half only; takes TEST too
# make clean      removes the build folders
#
# On Debian, every target but plain `make` and `make clean` first installs the packages that it lacks.

JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
MAKEFLAGS += --no-print-directory
export CMAKE_GENERATOR ?= $(if $(shell command -v ninja),Ninja,Unix Makefiles)

# Warnings are errors in the tests' folders only: a newer compiler's warning must not stop a user's build.
OPTIONS_build-check = -DLEHR_TESTS=ON -DLEHR_WERROR=ON
OPTIONS_build-sanitize = $(OPTIONS_build-check) -DLEHR_SANITIZE=ON

.PHONY: all demo test check sanitize clean
.NOTPARALLEL:

all: build/compile_commands.json
	@cmake --build build --parallel $(JOBS)

demo: packages-demo all
	build/lehr train recipes/mnist.yaml

test: check sanitize

check sanitize: %: packages-test build-%/compile_commands.json
	@cmake --build build-$* --parallel $(JOBS) $(if $(TEST),--target $(TEST))
	@ctest --test-dir build-$* --parallel $(JOBS) --output-on-failure --no-tests=error $(if $(TEST),-R '^$(TEST)$$')

clean:
	rm -rf build build-check build-sanitize

packages-%:
	@scripts/packages.sh install $*

# CMake writes this file only when it has found everything.
.PRECIOUS: %/compile_commands.json
%/compile_commands.json:
	@cmake -S . -B $* --log-level=warning $(OPTIONS_$*) || { scripts/packages.sh list build; exit 1; }
