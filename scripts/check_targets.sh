#!/bin/sh
# Tests the kernels where the other tests do not reach: with Clang as the step's compiler, and as NEON code under qemu,
# from GCC and from Clang. It needs Debian, and build-check. Arm's libraries go into build-arm, not into the system.
set -eu
cd "$(dirname "$0")/.."
root=$PWD/build-arm/root
jobs=$(getconf _NPROCESSORS_ONLN)
export LEHR_FUZZ_COUNT=48

run_tests() { # FOLDER COMPILER PATTERN
    echo "$1, with LEHR_CC=$2"
    LEHR_CC=$2 ctest --test-dir "$1" --parallel "$jobs" --output-on-failure --no-tests=error -R "$3"
}

fetch_arm_libraries() {
    state=$PWD/build-arm/apt
    mkdir -p "$state/lists/partial" "$state/cache" "$root"
    set -- -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State::Lists=$state/lists" \
        -o Dir::State::status=/dev/null -o "Dir::Cache=$state/cache" -o "APT::Sandbox::User=$(id -un)"
    apt-get "$@" update || true # one unreachable source fails the update, while another may hold the packages
    (cd "$state" && apt-get "$@" download libsleef3 libsleef-dev libxxhash0 libxxhash-dev libcmocka0 libcmocka-dev \
        libopenblas0-serial libopenblas-serial-dev libgfortran5 libkissfft-float131 libkissfft-dev)
    for package in "$state"/*.deb; do
        dpkg-deb --extract "$package" "$root"
    done
    touch "$root/complete"
}

run_tests build-check clang '^(ops\.test_pointwise|fuzz\.test_random)'
[ "$(uname -m)" != aarch64 ] || exit 0

[ -e "$root/complete" ] || fetch_arm_libraries
libraries=$root/usr/lib/aarch64-linux-gnu
PKG_CONFIG_SYSROOT_DIR=$root PKG_CONFIG_LIBDIR=$libraries/pkgconfig \
    cmake -S . -B build-arm --log-level=warning -DLEHR_TESTS=ON -DLEHR_WERROR=ON -DLEHR_CORE_ONLY=ON \
    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc \
    "-DCMAKE_FIND_ROOT_PATH=$root" "-DCMAKE_C_FLAGS=-isystem $root/usr/include/aarch64-linux-gnu" \
    "-DCMAKE_EXE_LINKER_FLAGS=-Wl,-rpath-link,$libraries" \
    "-DCMAKE_CROSSCOMPILING_EMULATOR=qemu-aarch64;-L;/usr/aarch64-linux-gnu;-E;LD_LIBRARY_PATH=$libraries"
cmake --build build-arm --parallel "$jobs" --target ops.test_matmul ops.test_attention ops.test_pointwise \
    ops.test_half_products fuzz.test_random_graphs
run_tests build-arm aarch64-linux-gnu-gcc '^(ops\.test_(matmul|attention|pointwise|half_products)|fuzz\.test_random)'
run_tests build-arm "clang --target=aarch64-linux-gnu" '^fuzz\.test_random'
