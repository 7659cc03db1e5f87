"""Compiles the workloads of lehr bench for GPUs, which needs NVRTC but no GPU. LEHR_TEST_WHOLE takes all of them."""

import itertools
import json
import os
import tempfile
import unittest
from pathlib import Path

from support import COMMAND, run

WORKLOADS = ("mnist", "resnet18", "spatialnet", "mlp", "embedhead", "llama")
WHOLE = tuple(itertools.product(WORKLOADS, ("sm_80", "sm_90")))
SHARE = (("mnist", "sm_90"), ("llama", "sm_80"))
# A product is large if it has this many operations for each byte. Below that, memory bounds it on any unit.
LARGE_INTENSITY = 8
SMALLEST_TILE_BYTES = 16 << 10
MOST_SHARED_BYTES = 99 << 10  # that a block gets on sm_86 and sm_89


class Workloads(unittest.TestCase):
    def check(self, workload, architecture, cache):
        command = (COMMAND, "bench", workload, "--device", "cuda", "--json", f"gpu_arch={architecture}")
        report = json.loads(run(*command, env={**os.environ, "LEHR_CACHE_DIR": cache}))
        self.assertGreater(report["launches"], 0)
        for kernel in report["kernels"]:
            self.assertGreater(kernel["registers"], 0, kernel)
            self.assertEqual(kernel["spill_bytes"], 0, kernel)
            self.assertLessEqual(kernel["shared_bytes"], MOST_SHARED_BYTES, kernel)
            is_product = {"matmul", "convolution", "attention", "attention_backward"} & set(kernel["ops"])
            if is_product and kernel["flops"] > LARGE_INTENSITY * kernel["bytes"]:
                self.assertGreaterEqual(kernel["shared_bytes"], SMALLEST_TILE_BYTES, kernel)
        images = [path.read_bytes() for path in Path(cache).glob("kernels/*.bin")]
        tiled = [image for image in images if b".entry contraction" in image or b".entry attention" in image]
        self.assertTrue(tiled or workload == "mlp")  # whose batch is one sample
        self.assertTrue(all(b"mma.sync.aligned.m16n8k8" in image for image in tiled))

    def test_no_kernel_spills_and_large_products_use_tensor_cores(self):
        for workload, architecture in WHOLE if "LEHR_TEST_WHOLE" in os.environ else SHARE:
            with self.subTest(f"{workload} on {architecture}"), tempfile.TemporaryDirectory() as cache:
                self.check(workload, architecture, cache)


if __name__ == "__main__":
    unittest.main()
