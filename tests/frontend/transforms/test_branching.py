"""`cond`, where its predicate can be read and where it cannot."""

import onnxruntime
import pytest

import ctorch

INPUTS = [ctorch.tensor([1.0, 2.0]), ctorch.tensor([1.0, -3.0])]
EXPECTED = [[2, 4], [0, -4]]


class Branching(ctorch.nn.Module):
    def forward(self, x):
        return ctorch.cond(
            x.sum() > 0, lambda x: {"y": 2 * x}, lambda x: {"y": x.clone().sub_(1)}, [x]
        )["y"]


@pytest.mark.parametrize("wrap", [lambda model: model, ctorch.compile], ids=["eager", "compiled"])
def test_each_call_takes_its_own_branch(wrap):
    model = wrap(Branching())
    for x, expected, slope in [*zip(INPUTS, EXPECTED, (2, 1), strict=True)] * 3:
        x = x.clone().requires_grad_()
        y = model(x)
        assert (y.tolist(), ctorch.grad(y.sum(), x)[0].tolist()) == (expected, [slope] * 2)


def test_each_sample_takes_its_own_branch():
    assert ctorch.vmap(Branching())(ctorch.stack(INPUTS)).tolist() == EXPECTED


def test_an_export_keeps_both_branches(tmp_path):
    ctorch.onnx.export(Branching(), (INPUTS[0],), tmp_path / "model.onnx", input_names=["x"])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert [session.run(None, {"x": x.numpy()})[0].tolist() for x in INPUTS] == EXPECTED


@pytest.mark.parametrize(
    ("other", "words"),
    [(lambda x: x[:1], "alike"), (lambda x: (x,), "alike"), (lambda x: x.add_(1), "write")],
)
def test_branches_that_both_run_must_be_interchangeable(other, words):
    with pytest.raises(RuntimeError, match=words):
        ctorch.vmap(lambda x: ctorch.cond(x[0] > 0, ctorch.neg, other, [x]))(ctorch.ones(2, 2))


def test_an_export_refuses_a_branch_that_writes_to_a_buffer(tmp_path):
    class Counting(ctorch.nn.BatchNorm1d):
        def forward(self, x):
            return ctorch.cond(x[0] > 0, lambda: self.running_mean[:].add_(x), lambda: x)

    with pytest.raises(RuntimeError, match="write to a tensor from outside"):
        ctorch.onnx.export(Counting(2), (INPUTS[0],), tmp_path / "model.onnx")


def test_the_predicate_is_one_value():
    assert ctorch.cond(False, lambda: 1, lambda: 2) == 2
    with pytest.raises(RuntimeError, match="one element"):
        ctorch.cond(INPUTS[0], lambda: 1, lambda: 2)
