"""Running a script as its user would, alone or under a launcher."""

import os
import signal
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from lehr._library import lib

COMMAND = Path(lib.path).with_name("lehr")
TORCHRUN = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=2", "--master-port={port}"]
COMPOSER = ["-m", "composer.cli.launcher", "-n", "2", "--master_addr=127.0.0.1", "--master_port={port}"]
EXAMPLES = Path(__file__).parents[2] / "examples" / "pytorch"

# For a slow test whose use of PyTorch other tests cover with both versions.
once = pytest.mark.skipif(bool(find_spec("composer")), reason="it runs with the newest PyTorch")
whole = pytest.mark.skipif(not os.environ.get("LEHR_TEST_WHOLE"), reason="it is slow; set LEHR_TEST_WHOLE=1")


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def launch(script, *arguments, launcher=(), **environment):
    """Gives standard output and standard error of a run that succeeded and printed no traceback."""
    port = free_port()
    command = [sys.executable, *(word.format(port=port) for word in launcher), script, *map(str, arguments)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"} | environment
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            out, err = process.communicate(timeout=900)
        except BaseException:
            os.killpg(process.pid, signal.SIGTERM)
            raise
    assert process.returncode == 0, out + err
    assert "Traceback" not in out + err, out + err
    return out, err
