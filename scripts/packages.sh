#!/bin/sh
# Usage: packages.sh list|install build|demo|wheel|test|targets|fuzz|all|lint|bench
# Says which of the Debian packages that a make target needs are missing, and with `install` installs them.
set -eu

build="gcc libc6-dev make cmake pkgconf libsleef-dev libopenblas-serial-dev libxxhash-dev libyaml-dev libjansson-dev
       zlib1g-dev libarchive-dev libjpeg-dev libpng-dev libwebp-dev libgif-dev libtiff-dev libcurl4-openssl-dev
       ca-certificates nettle-dev libonig-dev libutf8proc-dev libkissfft-dev"
mpi="libopenmpi-dev openmpi-bin" # one process needs neither
demo="$build $mpi dataset-fashion-mnist"
tests="$demo libcmocka-dev clang libclang-rt-dev g++ ninja-build python3-venv"
targets="gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user"

case "${1-} ${2-}" in
list\ * | install\ *) ;;
*) echo "usage: $0 list|install build|demo|wheel|test|targets|fuzz|all|lint|bench" >&2 && exit 2 ;;
esac
case "${2-}" in
build) needed=$build ;;
demo) needed=$demo ;;
wheel) needed="$build python3-venv git" ;; # pip installs a commit through git
test) needed=$tests ;;
targets) needed="$tests $targets" ;;
fuzz) needed="$tests libomp-dev" ;;
all) needed="$tests $targets libomp-dev git" ;;
lint) needed="$tests clang-format clang-tidy libomp-dev" ;;
bench) needed="$build $mpi g++ python3-dev python3-venv" ;; # torch.compile builds C++ against Python's headers
*) echo "$0: no packages are known for \"${2-}\"" >&2 && exit 2 ;;
esac

if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    # shellcheck disable=SC2086
    echo "lehr: this system is not Debian, so nothing is installed. It needs the like of:" $needed >&2
    exit 0
fi

missing=
for package in $needed; do
    dpkg-query --show --showformat '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
        missing="$missing $package"
done
[ -n "$missing" ] || exit 0

echo "lehr: these packages are missing:$missing" >&2
if [ "$1" = list ]; then
    echo "lehr: \`make demo\` and \`make test\` install them; or run as root: apt-get install$missing" >&2
    exit 0
fi

sudo=
if [ "$(id -u)" != 0 ]; then
    sudo=$(command -v sudo) || {
        echo "lehr: there is no sudo to install them with; run as root: apt-get install$missing" >&2
        exit 1
    }
fi
echo "lehr: installing them${sudo:+ through sudo}" >&2
# One unreachable source fails the update, while the others may well hold the packages.
$sudo apt-get update -qq || true
# shellcheck disable=SC2086
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
