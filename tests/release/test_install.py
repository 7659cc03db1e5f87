"""Installs the build, moves the tree, and uses it from outside the checkout."""

import os
import re
import shutil
import unittest

from support import BUILD, ROOT, blocks, class_folder, run

VERSION = re.search(r'#define LEHR_VERSION "(.+)"', (ROOT / "include/lehr/context.h").read_text())[1]
STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Werror")
SMALL_RUN = ("model.widths=[4,4]", "data.input_shape=[4]", "data.target_shape=[4]", "max_duration=2ba", "backend=eager")


class Installed(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = class_folder(cls)
        run("cmake", "--install", BUILD, "--prefix", "/opt/lehr", env={**os.environ, "DESTDIR": cls.folder / "staged"})
        cls.prefix = (cls.folder / "staged/opt/lehr").rename(cls.folder / "moved")
        (library,) = cls.prefix.glob("lib*/liblehr.so")
        cls.libraries = library.parent
        cls.environment = {**os.environ, "PKG_CONFIG_PATH": cls.libraries / "pkgconfig"}
        shutil.copy(cls.prefix / "share/lehr/examples/spirals.c", cls.folder / "main.c")
        (cls.folder / "main.cpp").write_text(*blocks("docs/c-api.md", "cpp"))

    def here(self, *command):
        return run(*command, cwd=self.folder, env=self.environment)

    def expect_own_libraries(self, program):
        loaded = self.here("ldd", program)
        self.assertRegex(loaded, rf"liblehr\.so\.\d+\.\d+\.\d+ => {re.escape(str(self.prefix))}/")
        self.assertNotIn(str(BUILD), loaded)
        blas = re.search(r"libopenblas\S* => (\S+)", loaded)[1]
        self.assertIn(f"=> {blas} ", run("ldd", BUILD / "liblehr.so"), "not the serial OpenBLAS that was linked")

    def expect_c_and_cpp_work(self, c_program, cpp_program):
        self.assertGreater(float(self.here(c_program).split()[-1]), 0.9)
        self.assertEqual(self.here(cpp_program), f"lehr {VERSION}: 2 x 3 x 4 = 24\n")
        self.expect_own_libraries(c_program)

    def test_the_command_trains_an_installed_recipe(self):
        command = self.prefix / "bin/lehr"
        self.expect_own_libraries(command)
        ranks = "2" if (BUILD / "liblehr_mpi.so").exists() else "1"
        self.here(command, "train", self.prefix / "share/lehr/recipes/mlp.yaml", *SMALL_RUN, "-n", ranks)
        self.assertTrue((self.folder / "runs/mlp/model.safetensors").exists())

    def test_no_library_is_loaded_from_the_current_folder(self):
        folder = self.folder / "downloaded"
        folder.mkdir()
        for name in ("libm.so.6", "libgomp.so.1", "libz.so.1"):
            (folder / name).write_text("not a library")
        for command in (self.prefix / "bin/lehr", BUILD / "lehr"):
            self.assertEqual(run(command, "--version", cwd=folder), f"lehr {VERSION}\n")

    def test_all_parts_have_one_version(self):
        self.assertEqual(self.here(self.prefix / "bin/lehr", "--version"), f"lehr {VERSION}\n")
        self.assertEqual(self.here("pkg-config", "--modversion", "lehr", "lehr_train").split(), [VERSION] * 2)
        self.assertIn(f'"lehr {VERSION}"', (self.prefix / "share/man/man1/lehr.1").read_text())
        self.assertEqual((self.libraries / "liblehr_train.so").resolve().name, f"liblehr_train.so.{VERSION}")

    def test_programs_build_by_pkg_config(self):
        flags = [*self.here("pkg-config", "--cflags", "--libs", "lehr_train").split(), f"-Wl,-rpath,{self.libraries}"]
        self.here("cc", "-std=c17", *STRICT, "main.c", *flags, "-o", "from_c")
        self.here("c++", "-std=c++11", *STRICT, "main.cpp", *flags, "-o", "from_cpp")
        self.expect_c_and_cpp_work("./from_c", "./from_cpp")

    def test_programs_build_by_cmake(self):
        (manual,) = blocks("docs/c-api.md", "cmake")
        (self.folder / "CMakeLists.txt").write_text(
            f"cmake_minimum_required(VERSION 3.21)\nproject(user C CXX)\n{manual}"
            "add_executable(from_cpp main.cpp)\ntarget_link_libraries(from_cpp PRIVATE lehr::lehr)\n"
        )
        self.here("cmake", "-S", ".", "-B", "made", f"-DCMAKE_PREFIX_PATH={self.prefix}")
        self.here("cmake", "--build", "made")
        self.expect_c_and_cpp_work("made/main", "made/from_cpp")


if __name__ == "__main__":
    unittest.main()
