"""The public functions as completion, `help` and pickle see them."""

import inspect
import pickle
import subprocess
import sys

import pytest

import ctorch
from ctorch import linalg
from ctorch.nn import functional


@pytest.mark.parametrize("module", [ctorch, linalg, functional])
def test_all_lists_every_public_name_but_the_submodules(module):
    names = {name for name, value in vars(module).items() if not inspect.ismodule(value)}
    lazy = set(getattr(module, "_HOMES", ()))
    assert {name for name in names | lazy if name[0] != "_"} == set(module.__all__)


@pytest.mark.parametrize("module", [ctorch, linalg, functional])
def test_functions_pickle_by_name(module):
    for name in module.__all__:
        if inspect.isfunction(function := getattr(module, name)):
            assert pickle.loads(pickle.dumps(function)) is function


def test_dir_lists_the_lazy_names_without_loading_them():
    program = """
import sys, ctorch
assert {"nn", "optim", "save", "load", "compile", "overrides"} <= set(dir(ctorch))
assert "ctorch.nn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_signatures_show_the_real_keywords():
    def names(function):
        return " ".join(inspect.signature(function).parameters)

    assert names(ctorch.zeros) == "sizes size dtype layout device requires_grad pin_memory out"
    assert names(ctorch.tensor) == "data dtype layout device requires_grad pin_memory"
    assert names(ctorch.add) == "input other alpha out"
    assert names(functional.relu) == "input inplace"
    for function in (ctorch.Tensor.new_zeros, ctorch.random.randn):
        assert "requires_grad" in names(function)
    assert "def add(" in inspect.getsource(ctorch.add)


def test_linalg_takes_out():
    out = ctorch.empty(0)
    assert linalg.inv(ctorch.eye(2) * 2, out=out) is out
    assert out.tolist() == [[0.5, 0], [0, 0.5]]
