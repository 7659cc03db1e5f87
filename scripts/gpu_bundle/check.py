#!/usr/bin/env python3
"""Check lehr on this machine's GPU, and write a report.

    ./check          a share of each stage, the most important first, in under 8 minutes
    ./check STAGE    one stage, whole

It needs NVIDIA's driver, a CUDA toolkit, and a Python with PyTorch. The report goes into report/, beside this file.
"""

from __future__ import annotations

import argparse
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
LEHR, WITH_LIBRARIES = str(HERE / "lehr"), str(HERE / "with-libraries")
WORKLOADS = ["mnist", "llama", "resnet18", "mlp", "embedhead", "spatialnet"]
SANITIZERS = ["memcheck", "racecheck", "initcheck", "synccheck"]
FIRST_TESTS = ["kernels", "matmul", "attention", "convolution", "reductions", "indexing"]
REPLAY_TEST, CUBLAS_TEST = "cuda.test_replay", "cuda.test_cublas"
SECONDS_FOR_A_WHOLE_JOB = 1800
SIMULATOR = "Simulated"  # how its devices' names begin


@dataclass
class Job:
    name: str
    command: list[str]
    must_print: str = ""  # a regular expression


@dataclass
class Stage:
    jobs: Callable[[], list[Job]]  # the most important first
    seconds: int  # its share of the short check
    needs_hardware: bool = False


def test_programs() -> list[Path]:
    def rank(path: Path) -> int:
        return next((i for i, word in enumerate(FIRST_TESTS) if word in path.name), len(FIRST_TESTS))

    return sorted(sorted((HERE / "tests").iterdir()), key=rank)


def doctor() -> list[Job]:
    # The doctor does not object to a machine with no GPU, but this check does.
    return [Job("doctor", [LEHR, "doctor"], must_print=r"(?m)^cuda:\d+ .*\n +passed")]


def test_job(name: str) -> Job:
    return Job(name, [WITH_LIBRARIES, str(HERE / "tests" / name)])


def ops() -> list[Job]:
    return [test_job(path.name) for path in test_programs() if path.name not in (REPLAY_TEST, CUBLAS_TEST)]


def graphs() -> list[Job]:
    return [test_job(REPLAY_TEST)]


def cublaslt() -> list[Job]:
    return [test_job(CUBLAS_TEST)]


def sanitizer() -> list[Job]:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    program = shutil.which("compute-sanitizer") or str(toolkit / "bin" / "compute-sanitizer")
    subjects = [[str(HERE / "bin" / "lehr"), "doctor"], *([str(path)] for path in test_programs())]
    # lehr asks for things that may fail, such as a CUBIN that may not fit, and handles the answer.
    options = ["--error-exitcode", "1", "--report-api-errors", "no"]
    return [
        Job(f"{tool} {Path(subject[0]).name}", [WITH_LIBRARIES, program, "--tool", tool, *options, *subject])
        for subject in subjects
        for tool in SANITIZERS
    ]


def bench(script: str, workload: str, *options: str) -> list[str]:
    return [sys.executable, str(HERE / "bench" / script), LEHR, workload, "--device", "cuda", *options]


def parity() -> list[Job]:
    return [Job(workload, bench("parity.py", workload)) for workload in WORKLOADS]


def pytorch() -> list[Job]:
    library = f"LEHR_LIBRARY={next((HERE / 'lib').glob('liblehr.so*'))}"
    folders = os.pathsep.join(filter(None, [str(HERE / "python" / "lib"), os.environ.get("LD_LIBRARY_PATH")]))
    command = ["env", library, f"LD_LIBRARY_PATH={folders}", sys.executable, str(HERE / "python" / "cuda_tensors.py")]
    return [Job("CUDA tensors", command, must_print=r"\A(?![\s\S]*lehr: warning)[\s\S]*passed")]


def race() -> list[Job]:
    # Inductor takes minutes to compile, so eager PyTorch goes first.
    quick = [Job(f"{workload} against eager", bench("race.py", workload, "--peers", "eager")) for workload in WORKLOADS]
    return quick + [Job(f"{workload} against all", bench("race.py", workload)) for workload in WORKLOADS]


STAGES = {
    "doctor": Stage(doctor, 60),
    "graphs": Stage(graphs, 10),
    "cublaslt": Stage(cublaslt, 20),
    "ops": Stage(ops, 80),
    "pytorch": Stage(pytorch, 60, needs_hardware=True),
    "sanitizer": Stage(sanitizer, 60, needs_hardware=True),
    "parity": Stage(parity, 100),
    "race": Stage(race, 80, needs_hardware=True),
}


def execute(command: list[str], log: Path, seconds: float) -> int | None:
    """Gives the exit status, or None if the time ran out."""
    with log.open("w") as file:
        print("$", shlex.join(command), file=file, flush=True)
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
            )
        except OSError as error:
            print(error, file=file)
            return 127
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


class Report:
    def __init__(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        self.folder, self.failures, self.is_simulated = folder, 0, False

    def say(self, line: str) -> None:
        print(line, flush=True)
        with (self.folder / "summary.txt").open("a") as file:
            print(line, file=file)

    def run(self, stage: str, job: Job, seconds: float, may_be_cut: bool) -> bool:
        """Returns whether the job came to its end."""
        log = self.folder / f"{stage}-{job.name.replace(' ', '-')}.log"
        start = time.monotonic()
        status = execute(job.command, log, seconds)
        lines = log.read_text(errors="replace").splitlines()[1:]
        if status == 0 and not re.search(job.must_print, "\n".join(lines)):
            status = 1
        self.is_simulated |= any(SIMULATOR in line for line in lines)
        verdict = {0: "passed", None: "cut short" if may_be_cut else "TIMED OUT"}.get(status, "FAILED")
        self.say(f"{verdict:9} {stage:9} {job.name:36} {time.monotonic() - start:5.0f} s")
        self.failures += verdict.isupper()
        for line in lines if job.name == "doctor" else lines[-8:] if verdict.isupper() else []:
            self.say(f"    {line}")
        if stage == "race" and status == 0:
            self.say(f"    {lines[-2]}")
        return status is not None


def run_stage(report: Report, name: str, deadline: float | None) -> None:
    """With a deadline, jobs run until then. A stage that cannot end even its first has failed."""
    stage = STAGES[name]
    if stage.needs_hardware and report.is_simulated:
        report.say(f"{'left out':9} {name:9} it needs hardware")
        return
    jobs, ended = stage.jobs(), 0
    for job in jobs:
        seconds = SECONDS_FOR_A_WHOLE_JOB if deadline is None else deadline - time.monotonic()
        has_ended = report.run(name, job, seconds, may_be_cut=deadline is not None and ended > 0)
        ended += has_ended
        if deadline is not None and not has_ended:
            report.say(f"{'':9} {name:9} {len(jobs) - ended} of {len(jobs)} are left to ./check {name}")
            return


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stage", nargs="?", choices=STAGES)
    chosen = parser.parse_args().stage
    os.environ.update(LEHR_TEST_BACKEND="cuda", LEHR_TEST_REAL_GPU="1", LEHR_CACHE_DIR=str(HERE / "cache"))
    if chosen == "ops":
        os.environ["LEHR_TEST_WHOLE"] = "1"
    deadline = time.monotonic()
    report = Report(HERE / "report" / (chosen or "short"))
    execute(["nvidia-smi"], report.folder / "nvidia-smi.log", 10)
    if chosen not in (None, "doctor"):
        report.run("doctor", doctor()[0], SECONDS_FOR_A_WHOLE_JOB, may_be_cut=False)  # it names the machine
    for name in [chosen] if chosen else STAGES:
        deadline += STAGES[name].seconds  # what one stage does not use goes to the next
        run_stage(report, name, None if chosen else deadline)
    where = " in the simulator, which says nothing of hardware" if report.is_simulated else ""
    verdict = f"{report.failures} failed" if report.failures else "All that ran passed"
    report.say(f"{verdict}{where}. The logs are in {report.folder}.")
    return bool(report.failures)


if __name__ == "__main__":
    sys.exit(main())
