"""Whole jobs: how they start, resume and end."""

import textwrap

import pytest
from mpi_support import mpiexec, needs_mpi
from support import ROOT

import ctorch

pytestmark = needs_mpi

START = """
import datetime, os, signal, sys, time
import ctorch.distributed as dist
dist.init_process_group(timeout=datetime.timedelta(seconds=float(os.environ.get("WAIT", 600))))
rank = dist.get_rank()
"""


def job(source, **options):
    return mpiexec("-c", START + textwrap.dedent(source), **options)


def test_a_run_resumes_exactly_in_mid_epoch(tmp_path):
    def run(name, steps):
        example = ROOT / "examples/data_parallel.py"
        printed = mpiexec(example, f"--checkpoint={tmp_path / name}", f"--steps={steps}").stdout
        return printed.splitlines(), ctorch.io.load_checkpoint(tmp_path / name)

    printed, expected = run("unbroken", 60)
    run("broken", 27)
    printed_again, resumed = run("broken", 60)
    assert printed_again == printed[1:] and float(printed[-1].split()[1]) > 0.9
    ctorch.testing.assert_close(resumed.model, expected.model, rtol=0, atol=0)


@pytest.mark.parametrize("others", ["dist.barrier()", "time.sleep(1000)"])
def test_a_rank_that_raises_ends_the_job_with_its_error(others):
    source = f"""
    try:
        if rank == 1:
            print("last words")
            raise KeyError("no such sample")
        {others}
    finally:
        dist.destroy_process_group()
    """
    done = job(source, check=False)
    assert done.returncode != 0 and "last words" in done.stdout
    assert "KeyError: 'no such sample'\nctorch: rank 1 raised KeyError" in done.stderr


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("sys.exit('out of data')", "out of data"),
        ("os.kill(os.getpid(), signal.SIGKILL)", ""),
    ],
)
def test_a_rank_that_ends_early_ends_the_job(ending, message):
    done = job(f"{ending} if rank == 1 else dist.barrier()", check=False)
    assert done.returncode != 0 and message in done.stderr


def test_a_rank_that_has_ended_is_an_error_in_every_kind_of_wait():
    source = """
    import ctorch
    group = dist.new_group()
    waits = [
        dist.barrier,
        lambda: dist.barrier(group, async_op=True).wait(),
        lambda: dist.recv(ctorch.ones(1)),
    ]
    for wait in waits if rank == 0 else ():
        try:
            wait()
        except RuntimeError as error:
            print(error)
    dist.irecv(ctorch.ones(1))  # never answered, nor waited for
    """
    assert job(source).stdout.count("rank 1 has ended") == 3


def test_a_rank_that_raises_before_the_group_ends_the_job():
    source = """
    import os
    import ctorch.distributed as dist
    assert os.environ["RANK"] == "0", "no data here"
    dist.init_process_group()
    dist.barrier()
    """
    done = mpiexec("-c", textwrap.dedent(source), check=False)
    assert done.returncode != 0 and "AssertionError: no data here" in done.stderr


def test_a_stuck_rank_is_a_timeout():
    source = """
    if rank == 1:
        time.sleep(1000)
    for _ in range(2):
        try:
            dist.barrier()
        except RuntimeError as error:
            print(error)
    """
    done = job(source, check=False, WAIT="0.2")
    assert done.returncode != 0 and "left a collective unfinished" in done.stderr
    assert "timed out after 0.2 seconds" in done.stdout and "out of step" in done.stdout


def test_one_rank_may_outlive_the_others_and_a_chosen_thread_count_stands():
    source = """
    import ctorch
    dist.destroy_process_group()
    if rank == 0:
        time.sleep(0.5)
        print(ctorch.get_num_threads())
    """
    assert job(source, WAIT="0.1", OMP_NUM_THREADS="5").stdout == "5\n"


def test_without_a_launcher_the_group_has_one_rank():
    assert job("print(rank, dist.get_world_size()); dist.barrier()", ranks=None).stdout == "0 1\n"


def test_another_launchers_ranks_do_not_train_alone():
    done = job("", ranks=None, check=False, RANK="1", WORLD_SIZE="2")
    assert "WORLD_SIZE is 2, but MPI says 1. Start the ranks with `mpiexec" in done.stderr


def test_a_missing_mpi4py_is_named():
    done = mpiexec(
        "-c", "import sys; sys.modules['mpi4py'] = None" + START, ranks=None, check=False
    )
    assert "pip install mpi4py mpich" in done.stderr


def test_a_rank_that_exits_before_the_group_forms_is_reported():
    early = "import os, sys, ctorch.distributed\nif os.environ['RANK'] == '1': sys.exit()"
    done = mpiexec("-c", early + START + "dist.barrier()", check=False)
    assert done.returncode != 0 and "rank 1 has ended" in done.stderr
