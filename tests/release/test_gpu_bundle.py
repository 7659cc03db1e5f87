"""The bundle for a machine with a GPU, and its ./check, on the simulator."""

import os
import re
import subprocess
import sys
import unittest

from support import BUILD, ROOT, class_folder, run


class Bundle(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = class_folder(cls) / "a bundle"
        run(ROOT / "scripts/gpu_bundle/pack.sh", BUILD, cls.folder, "ops.test_cumsum", "cuda.test_replay")

    def check(self, stage, **variables):
        libraries = os.pathsep.join(filter(None, [str(BUILD / "gpu-sim"), os.environ.get("LD_LIBRARY_PATH")]))
        environment = os.environ | {"LD_LIBRARY_PATH": libraries} | variables
        command = [sys.executable, self.folder / "check", stage]
        result = subprocess.run(command, capture_output=True, text=True, env=environment, cwd="/")
        self.assertEqual((self.folder / "report" / stage / "summary.txt").read_text(), result.stdout)
        return result

    def test_it_has_every_library_but_the_runtimes_and_nvidias(self):
        for program in ["bin/lehr", "tests/ops.test_cumsum"]:
            found = re.findall(r"(\S+) => (.*)", run(self.folder / "with-libraries", "ldd", self.folder / program))
            outside = {name.split(".")[0] for name, path in found if not path.startswith(str(self.folder))}
            self.assertLessEqual(outside, {"libc", "libm", "libmvec", "libresolv", "libgcc_s", "libstdc++"})
        self.assertEqual([*self.folder.glob("lib/libcuda*"), *self.folder.glob("lib/libnv*")], [])

    def test_a_pass_in_the_simulator_says_so(self):
        result = self.check("ops")
        self.assertRegex(result.stdout, r"passed +ops +ops.test_cumsum")
        self.assertIn("All that ran passed in the simulator", result.stdout)
        self.assertEqual(result.returncode, 0)

    def test_graphs_have_a_stage_of_their_own(self):
        self.assertRegex(self.check("graphs").stdout, r"passed +graphs +cuda.test_replay")

    def test_with_no_gpu_it_fails_and_goes_on(self):
        result = self.check("ops", GPU_SIM_DEVICES="0")
        self.assertRegex(result.stdout, r"(?s)FAILED +doctor.*FAILED +ops.*2 failed")
        self.assertEqual(result.returncode, 1)


if __name__ == "__main__":
    unittest.main()
