"""The cases of `rank_cases.py`, under a real mpiexec."""

import json

import pytest
import rank_cases
from mpi_support import mpiexec, needs_mpi

pytestmark = needs_mpi


@pytest.mark.parametrize(
    ("ranks", "variables"),
    [(2, {}), (3, {"CTORCH_DISABLE_PLUGINS": "cpu_numba"})],
    ids=["two_ranks", "three_ranks"],
)
def test_every_case_passes_on_every_rank(ranks, variables, tmp_path):
    mpiexec("-W", "error", rank_cases.__file__, tmp_path, ranks=ranks, **variables)
    reports = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(ranks)]
    assert all(list(report) == rank_cases.cases_for(ranks) for report in reports)
    failures = [
        f"{name}, on rank {rank}:\n{trace}"
        for name in reports[0]
        for rank, report in enumerate(reports)
        if (trace := report[name])
    ]
    if failures:  # after the first, the ranks may only be out of step
        pytest.fail("\n".join(failures[:4]), pytrace=False)
