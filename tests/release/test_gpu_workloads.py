"""What makes the workloads of lehr bench fast on a GPU, as far as NVRTC and the simulator can tell.

LEHR_TEST_WHOLE takes all of them, in both precisions.
"""

import itertools
import json
import os
import subprocess
import unittest

from support import BUILD, COMMAND, class_folder, run

IS_WHOLE = "LEHR_TEST_WHOLE" in os.environ
WORKLOADS = ("mnist", "resnet18", "spatialnet", "mlp", "embedhead", "llama")
WHOLE = tuple(itertools.product(WORKLOADS, ("f32", "bf16")))
SHARE = (("mnist", "f32"), ("llama", "bf16"))
ARCHITECTURES = ("sm_90", "sm_80") if IS_WHOLE else ("sm_90",)
MOST_LAUNCHES = {"mnist": 40, "resnet18": 260, "llama": 200}
# A product is large if it has this many operations for each byte. Below that, memory bounds it on any unit.
LARGE_INTENSITY = 8
SMALLEST_TILE_BYTES = 16 << 10
MOST_SHARED_BYTES = 99 << 10  # that a block gets on sm_86 and sm_89
SECTOR_BYTES = 32
# It has 85% of its bytes in whole sectors, as docs/gpu.md says.
MISSES_WHOLE_SECTORS = ("spatialnet", "bf16")
STEPS_OF_ROUND = 4


def total(kernels, field):
    return sum(kernel[field] for kernel in kernels)


class Workloads(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = class_folder(cls)
        libraries = os.pathsep.join(filter(None, [str(BUILD / "gpu-sim"), os.environ.get("LD_LIBRARY_PATH")]))
        cls.simulated = os.environ | {"LD_LIBRARY_PATH": libraries}
        # Opening the GPU runs its self-test, which is remembered, and which a sample of the blocks would fail.
        run(
            COMMAND, "bench", "mnist", "--device", "cuda", "--weights", cls.folder / "none", status=1, env=cls.simulated
        )

    def each_workload(self, check):
        for workload, precision in WHOLE if IS_WHOLE else SHARE:
            with self.subTest(f"{workload} in {precision}"):
                check(workload, (COMMAND, "bench", workload, "--device", "cuda", "--precision", precision))

    def trace(self, command, rounds, **variables):
        """A sample gives wrong numbers, so lehr may refuse the step. Its work has been traced by then."""
        path = self.folder / "trace"
        path.unlink(missing_ok=True)
        environment = self.simulated | variables | {"GPU_SIM_TRACE": str(path)}
        result = subprocess.run([*command, "--rounds", str(rounds)], capture_output=True, text=True, env=environment)
        self.assertNotIn("gpu-sim:", result.stderr)
        return [json.loads(line) for line in path.read_text().splitlines()]

    def check_report(self, workload, command):
        for architecture in ARCHITECTURES:
            report = json.loads(run(*command, "--json", f"gpu_arch={architecture}"))
            self.assertGreater(report["launches"], 0)
            self.assertLessEqual(report["launches"], MOST_LAUNCHES.get(workload, len(report["kernels"]) * 2))
            for kernel in report["kernels"]:
                self.assertGreater(kernel["registers"], 0, kernel)
                self.assertEqual(kernel["spill_bytes"], 0, kernel)
                self.assertLessEqual(kernel["shared_bytes"], MOST_SHARED_BYTES, kernel)
                is_product = {"matmul", "convolution", "attention", "attention_backward"} & set(kernel["ops"])
                if is_product and kernel["flops"] > LARGE_INTENSITY * kernel["bytes"]:
                    self.assertGreaterEqual(kernel["shared_bytes"], SMALLEST_TILE_BYTES, kernel)

    def test_launches_are_few_and_no_kernel_spills(self):
        self.each_workload(self.check_report)

    def test_products_use_the_tensor_cores(self):
        for precision, instruction in [("f32", "m16n8k8.row.col.f32.tf32"), ("bf16", "m16n8k16.row.col.f32.bf16")]:
            cache = self.folder / precision
            command = (COMMAND, "bench", "mnist", "--device", "cuda", "--precision", precision, "--json")
            run(*command, env=os.environ | {"LEHR_CACHE_DIR": str(cache)})
            images = [path.read_bytes() for path in cache.glob("kernels/*.bin")]
            tiles = [image for image in images if b".entry contraction" in image]
            self.assertTrue(tiles)
            self.assertTrue(all(instruction.encode() in tile for tile in tiles))

    def check_traffic(self, workload, command):
        lines = self.trace(command, 0, GPU_SIM_SAMPLE="2000", LEHR_CUBLASLT="0")
        kernels = [line for line in lines if "kernel" in line]
        share = SECTOR_BYTES * total(kernels, "whole_sectors") / total(kernels, "used_bytes")
        self.assertEqual(share >= 0.9, (workload, command[-1]) != MISSES_WHOLE_SECTORS, share)
        for family in ("contraction", "attention"):
            tiled = [kernel for kernel in kernels if kernel["kernel"].startswith(family)]
            self.assertLessEqual(total(tiled, "conflicts"), 0.05 * total(tiled, "shared_accesses"), family)
            self.assertTrue(tiled or family == "attention" or workload == "mlp")  # whose batch is one sample

    def test_banks_seldom_conflict_and_sectors_are_whole(self):
        self.each_workload(self.check_traffic)

    def check_steady_step(self, workload, command):
        rounds = 3
        waits = [line for line in self.trace(command, rounds, GPU_SIM_SAMPLE="0") if "waits" in line]
        last = next(i for i, line in enumerate(waits) if line["launches"] == waits[-1]["launches"])
        before, after = waits[last - STEPS_OF_ROUND], waits[last]
        self.assertEqual(after["replays"] - before["replays"], STEPS_OF_ROUND)  # one graph for each wait
        for count in ("allocations", "frees", "graphs"):
            self.assertEqual(after[count], before[count], count)

    def test_a_steady_step_is_one_graph_and_one_wait(self):
        self.each_workload(self.check_steady_step)


if __name__ == "__main__":
    unittest.main()
