"""The GPU's simulator, calibrated on code that lehr did not write."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from launching import once

HERE = Path(__file__).parent
SIMULATOR = Path(os.environ.get("LEHR_BUILD_DIR", HERE.parents[1] / "build")) / "gpu-sim" / "libcuda.so.1"

pytestmark = [once, pytest.mark.skipif(not find_spec("triton"), reason="this PyTorch came without Triton")]


@pytest.fixture(scope="module")
def outcomes():
    assert SIMULATOR.exists(), "run `make gpu-sim`"
    command = [sys.executable, HERE / "triton_calibration.py", SIMULATOR]
    environment = os.environ | {"TRITON_CACHE_DIR": str(SIMULATOR.with_name("triton"))}
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


# A product's reference has the same rounded operands, so only the f32 sum differs. Attention also rounds its weights,
# which costs up to one step of their type.
@pytest.mark.parametrize(
    ("case", "tolerance", "instructions"),
    [
        ("matmul bf16", 2e-6, ["m16n8k16.row.col.f32.bf16", "x4.trans"]),
        ("matmul f16 transposed", 2e-6, ["m16n8k16.row.col.f32.f16"]),
        ("matmul tf32", 2e-6, ["m16n8k8.row.col.f32.tf32"]),
        ("matmul tf32 transposed", 2e-6, ["m16n8k8.row.col.f32.tf32"]),
        ("attention bf16", 2**-8, ["m16n8k16.row.col.f32.bf16", "x4.trans"]),
        ("attention tf32", 2**-10, ["m16n8k8.row.col.f32.tf32"]),
    ],
)
def test_tritons_kernels_give_numpys_results(outcomes, case, tolerance, instructions):
    assert outcomes[case]["error"] < tolerance
    for part in ["cp.async.wait_group", "ldmatrix", *instructions]:
        assert any(part in used for used in outcomes[case]["instructions"]), f"Triton no longer uses {part}"
