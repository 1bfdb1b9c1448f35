"""`ctorch new-device`. That its package installs and passes is in test_installing.py."""

import pytest
from support import ROOT

from ctorch._cli import main


def test_the_guides_example_is_what_the_command_writes(tmp_path):
    assert main(["new-device", "c", str(tmp_path), "--source"]) == 0
    written = {path.name: path.read_text() for path in (tmp_path / "c_device").iterdir()}
    example = [path for path in (ROOT / "examples/c_device").iterdir() if path.is_file()]
    assert written == {path.name: path.read_text() for path in example}


@pytest.mark.parametrize(
    "name",
    ["", "Npu", "2x", "a-b", "a_", "../up", 'a"b', "a\n", "né", "x:0", "x" * 33]
    + ["cpu", "cuda", "meta", "cpu_numpy"],
)
def test_a_name_that_cannot_work_is_refused(name, tmp_path, capsys):
    assert main(["new-device", name, str(tmp_path / "parent")]) == 2
    assert capsys.readouterr().err.startswith("ctorch: new-device: ")
    assert list(tmp_path.iterdir()) == []


def test_nothing_is_overwritten(tmp_path, capsys):
    assert main(["new-device", "mine", str(tmp_path)]) == 0
    module = tmp_path / "mine_device/ctorch_mine_device.py"
    module.write_text("an afternoon's work")
    assert main(["new-device", "mine", str(tmp_path)]) == 2
    assert "exists already" in capsys.readouterr().err
    assert main(["new-device", "mine", str(module)]) == 2
    assert module.read_text() == "an afternoon's work"
