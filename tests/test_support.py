"""The tests' own helpers."""

import sys

import pytest
from support import needs_system


def test_a_missing_system_package_skips_but_fails_in_ci(monkeypatch, tmp_path):
    monkeypatch.delenv("CTORCH_TEST_REQUIRE_SYSTEM", raising=False)
    for missing in "no-such-program", tmp_path / "no-such-file":
        assert needs_system("absent", sys.executable, missing).args == (True,)
    monkeypatch.setenv("CTORCH_TEST_REQUIRE_SYSTEM", "1")
    assert needs_system("present", sys.executable, tmp_path).args == (False,)
    with pytest.raises(pytest.fail.Exception, match="package absent, for no-such-program"):
        needs_system("absent", "no-such-program")
