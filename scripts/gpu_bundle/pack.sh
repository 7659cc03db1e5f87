#!/bin/sh
# pack.sh BUILD FOLDER TEST...: fills FOLDER with what a bare machine with a GPU lacks, and with tests such as ops.test_matmul.
# NVIDIA's libraries, the simulator and the C and C++ runtimes stay out.
set -eu
build=$1 folder=$2 root=$(dirname "$0")/../..
shift 2

rm -rf "$folder"
mkdir -p "$folder/bin" "$folder/lib" "$folder/tests" "$folder/bench" "$folder/python/lib"
strip -o "$folder/bin/lehr" "$build/lehr"
# bundle.cmake leaves these out.
ldd "$build/lehr" | sed -nE 's/^\s*lib(lehr|gomp|omp)\S* => (.*) \(.*/\2/p' | while read -r library; do
    strip -o "$folder/lib/${library##*/}" "$library"
done
programs=$build/lehr
for test; do
    program=$build/tests/${test%.*}/${test#*.}
    strip -o "$folder/tests/$test" "$program"
    programs="$programs;$program"
done
cmake -DCOMMAND_FILE="$programs" -DFOLDER="$folder/lib" -P "$root/cmake/bundle.cmake"

cp "$root"/bench/bench.py "$root"/bench/parity.py "$root"/bench/race.py "$root"/bench/workloads.py "$folder/bench"
tar --create --exclude __pycache__ --directory "$root/python" lehr | tar --extract --directory "$folder/python"
cp "$root/tests/python/cuda_tensors.py" "$folder/python"
# Python gets only the libraries that liblehr needs, and has PyTorch's OpenMP.
for name in $(ldd "$build/liblehr.so" | sed -nE '/libg?omp/d; s/^\s*(\S+) =>.*/\1/p'); do
    [ ! -e "$folder/lib/$name" ] || ln -s "../../lib/$name" "$folder/python/lib"
done
cp "$root/LICENSE" "$root/scripts/gpu_bundle/with-libraries" "$folder"
cp "$root/scripts/gpu_bundle/check.py" "$folder/check"
printf '#!/bin/sh\nhere=$(dirname "$0")\nexec "$here/with-libraries" "$here/bin/lehr" "$@"\n' >"$folder/lehr"
chmod +x "$folder/lehr"
