"""Starting ranks on this machine, over shared memory."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest
from support import ROOT

# `make test-openmpi` names another launcher.
MPIEXEC = (
    os.environ.get("MPIEXEC")
    or shutil.which("mpiexec", path=sysconfig.get_path("scripts"))
    or shutil.which("mpiexec")
)
needs_mpi = pytest.mark.skipif(MPIEXEC is None, reason="pip install mpi4py mpich")


def mpiexec(*arguments, ranks=2, check=True, cwd=None, **variables):
    """Run Python on each rank; with `ranks=None`, without a launcher. A hang fails the test."""
    environment = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
    environment |= {"UCX_TLS": "sm,self", "FI_PROVIDER": "shm"}
    paths = [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks else []
    done = subprocess.run(
        [*launcher, sys.executable, *map(str, arguments)],
        env={**environment, "MPIEXEC_TIMEOUT": "300", **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        cwd=cwd,
        timeout=330,
    )
    assert "TIMED OUT" not in done.stdout + done.stderr
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done
