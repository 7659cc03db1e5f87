#!/bin/sh
# Usage: check_install.sh PYTHON REQUIREMENT...
# Installs each requirement, a wheel or git+file://..., into a new environment outside the checkout, and trains there by
# all three routes. PYTHON lends its PyTorch, which would weigh gigabytes for each environment, and must not have lehr.
set -eu

python=$1
shift
packages=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
python=$(cd "$(dirname "$python")" && pwd)/$(basename "$python")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH LD_LIBRARY_PATH LEHR_LIBRARY
export LEHR_CACHE_DIR="$scratch/cache"

cat >train.py <<'PYTHON'
import sys
from pathlib import Path

import torch
import torch.nn.functional as F

torch.manual_seed(0)
x = torch.randn(64, 8)
y = x[:, :2] - x[:, 2:4]

model = torch.nn.Linear(8, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
compiled = torch.compile(model, backend="lehr")  # lehr is not imported yet
for _ in range(50):
    optimizer.zero_grad()
    F.mse_loss(compiled(x), y).backward()
    optimizer.step()
assert F.mse_loss(model(x), y) < 1e-4

import lehr

graphs = lehr.stats()["graphs"]
step = lehr.TrainStep(model, optimizer, lambda model, x, y: F.mse_loss(model(x), y))
for _ in range(50):
    step(x, -y)
assert F.mse_loss(model(x), -y) < 1e-4
assert 0 < graphs < lehr.stats()["graphs"] and not lehr.stats()["fallback_ops"], lehr.stats()

package = Path(lehr.__file__).parent
assert package.is_relative_to(sys.prefix) and (package / "py.typed").exists()
loaded = {Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines()}
assert len([path for path in loaded if path.name.startswith("libgomp")]) == 1, "two pools of threads"
for name in ("liblehr", "libsleef", "libxxhash"):
    assert any(path.name.startswith(name) and path.is_relative_to(package) for path in loaded), name
PYTHON

for requirement in "$@"; do
    rm -rf env
    "$python" -m venv env
    echo "$packages" >"$(env/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/torch.pth"
    env/bin/pip install --quiet "$requirement"

    strangers=$(ldd env/lib/*/site-packages/lehr/_native/lehr |
        grep -Ev "$scratch/env/|linux-vdso|ld-linux|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+|gomp)\.so" || true)
    [ -z "$strangers" ] || { echo "$requirement lacks:" && echo "$strangers" && exit 1; } >&2

    env/bin/python train.py
    env/bin/lehr bench mnist --rounds 1 | grep -q '"graphs": *1'
    echo "$requirement installs, and trains"
done
