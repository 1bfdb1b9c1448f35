"""`__torch_function__`, subclasses and modes, held against PyTorch."""

import copy
import gc
import io
import pickle
import sys
from types import SimpleNamespace

import pytest
import torch

import ctorch


def world(T):
    """A plain tensor `p`, an instance `s` of a subclass, and `d`, which is no tensor."""
    calls = []

    class Logged(T.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            calls.append((func, types, args, kwargs))
            return super().__torch_function__(func, types, args, kwargs)

    class Duck:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            calls.append((func, types, args, kwargs))
            return "duck"

    p = T.tensor([[1.0, 2.0], [4.0, 3.0]])
    s, i = (p + 1).as_subclass(Logged), T.tensor([1, 0]).as_subclass(Logged)
    F = T.nn.functional
    return SimpleNamespace(T=T, F=F, Logged=Logged, calls=calls, p=p, s=s, i=i, d=Duck())


def summary(value):
    if isinstance(value, torch.Tensor | ctorch.Tensor):
        return type(value).__name__, value.tolist()
    if isinstance(value, tuple | list):
        return [summary(each) for each in value]
    return value if isinstance(value, int | float | str | None) else type(value).__name__


# Each expression, and the function that its override is given.
CALLS = {
    "T.add(p, s, alpha=2)": "T.add",
    "T.add(p, other=s)": "T.add",
    "T.add(p, p, out=s)": "T.add",
    "T.cat([p, s])": "T.cat",
    "T.max(s, 1)": "T.max",
    "T.zeros_like(s)": "T.zeros_like",
    "T.numel(s)": "T.numel",
    "T.linalg.matrix_power(s, 2)": "T.linalg.matrix_power",
    "F.linear(p, s)": "F.linear",
    "F.relu(s)": "F.relu",
    "F.mse_loss(p, s)": "F.mse_loss",
    "T.add(d, 1)": "T.add",
    "T.stack((p, d))": "T.stack",
    "F.linear(p, weight=d)": "F.linear",
    "p + d": "T.Tensor.add",
    "s + d": "T.Tensor.add",
    "s.clone()": "T.Tensor.clone",
    "T.Tensor.clone(s)": "T.Tensor.clone",
    "T.Tensor.add(p, s)": "T.Tensor.add",
    "T.Tensor.__getitem__(s, 0)": "T.Tensor.__getitem__",
    "s.float()": "T.Tensor.float",
    "s.split(1, dim=0)": "T.Tensor.split",
    "s.detach()": "T.Tensor.detach",
    "s.to(T.float64)": "T.Tensor.to",
    "s.view(4)": "T.Tensor.view",
    "s.chunk(2)": "T.Tensor.chunk",
    "s.sort(1)": "T.Tensor.sort",
    "s.new_zeros(1)": "T.Tensor.new_zeros",
    "s.mul_(2)": "T.Tensor.mul_",
    "s.tolist()": "T.Tensor.tolist",
    "p.matmul(s)": "T.Tensor.matmul",
    "p.addcmul(p, tensor2=s)": "T.Tensor.addcmul",
    "p.copy_(s)": "T.Tensor.copy_",
    "s[0]": "T.Tensor.__getitem__",
    "p[:, i]": "T.Tensor.__getitem__",
    "s.__setitem__(0, 5)": "T.Tensor.__setitem__",
    "len(s)": "T.Tensor.__len__",
    "s + 1": "T.Tensor.add",
    "2 * s": "T.Tensor.mul",
    "p - s": "T.Tensor.sub",
    "1 - s": "T.Tensor.__rsub__",
    "s / 2": "T.Tensor.div",
    "p @ s": "T.Tensor.matmul",
    "p ** s": "T.Tensor.__pow__",
    "s == p": "T.Tensor.__eq__",
    "s < 3": "T.Tensor.lt",
    "-s": "T.Tensor.neg",
    "s.T": "T.Tensor.T.__get__",
    "s.data": "T.Tensor.data.__get__",
    "s.shape": "T.Tensor.shape.__get__",
    "setattr(s, 'requires_grad', True)": "T.Tensor.requires_grad.__set__",
}


@pytest.mark.parametrize("source", CALLS)
def test_overrides_get_and_give_what_they_do_in_pytorch(source):
    def outcome(T):
        scope = vars(world(T))
        result = eval(source, scope)
        calls = list(scope["calls"])
        func = eval(CALLS[source], scope)
        assert calls[0][0] == func
        if T is ctorch:
            assert calls[0][0] is func or func.__name__ in ("__get__", "__set__")
            assert calls[0][0].__name__ == CALLS[source].rpartition(".")[2]
        types, args, kwargs = calls[0][1:]
        names = [each.__name__ for each in types if each is not T.Tensor]
        return summary(result), len(calls), names, summary(args), set(kwargs or ()) - {"inplace"}

    if source.startswith("F.mse"):  # PyTorch passes the defaults on as keywords
        assert outcome(ctorch)[:4] == outcome(torch)[:4]
    else:
        assert outcome(ctorch) == outcome(torch)


@pytest.fixture(params=[ctorch, torch], ids=["ctorch", "torch"])
def w(request):
    """The tests that take this pass with PyTorch too."""
    return world(request.param)


def test_what_bypasses_the_override(w):
    T, s = w.T, w.s
    assert type(s.as_subclass(T.Tensor)) is T.Tensor and T.as_tensor(s) is s and s in {s}
    with T._C.DisableTorchFunctionSubclass():
        assert type(s + 1) is type(T.exp(s)) is T.Tensor
    with T._C.DisableTorchFunction():
        assert not T.overrides.has_torch_function([s])
    assert w.calls == []
    assert [type(row) for row in s] == [w.Logged] * 2
    assert repr(s) == "Logged([[2., 3.],\n        [5., 4.]])"
    assert s.__add__("text") is NotImplemented


def test_subclasses_are_asked_before_their_bases_and_strangers_refuse(w):
    class Child(w.Logged): ...

    class Stranger(w.T.Tensor): ...

    assert type(w.T.add(w.s, w.p.as_subclass(Child))) is Child
    assert w.calls[0][1] == (Child, w.Logged)
    with pytest.raises(TypeError, match="__torch_function__"):
        w.T.add(w.s, w.p.as_subclass(Stranger))


def test_a_method_that_calls_super_is_overridden(w):
    class Own(w.Logged):
        def clone(self):
            return super().clone(), "own"

    assert summary(w.p.as_subclass(Own).clone()) == [("Own", w.p.tolist()), "own"]


def test_a_method_that_calls_the_base_class_by_name_is_overridden(w):
    Tensor = w.T.Tensor

    class Own(Tensor):
        def clone(self):
            return Tensor.clone(self)

        def __add__(self, other):
            return Tensor.__add__(self, other)

    own = w.p.as_subclass(Own)
    assert type(own.clone()) is type(own + 1) is Own
    assert pickle.loads(pickle.dumps(Tensor.clone)) is Tensor.clone


def test_a_replaced_method_can_call_the_original(monkeypatch):
    w, original = world(ctorch), ctorch.Tensor.clone
    monkeypatch.setattr(ctorch.Tensor, "clone", lambda self: original(self) * 2)
    assert summary(w.s.clone()) == ("Logged", [[4, 6], [10, 8]])
    assert summary(w.p.clone()) == ("Tensor", [[2, 4], [8, 6]])


def test_as_subclass_keeps_the_graph_and_make_subclass_starts_one(w):
    x = w.p.requires_grad_()
    y = (x * 2).as_subclass(w.Logged)
    y.mul_(3).sum().backward()
    assert summary(x.grad) == ("Tensor", [[6, 6], [6, 6]])
    leaf = w.T.Tensor._make_subclass(w.Logged, x, True)
    (leaf * leaf).sum().backward()
    assert leaf.is_leaf and summary(leaf.grad) == ("Tensor", [[2, 4], [8, 6]])


def test_parameters_give_plain_tensors_unless_they_override(w):
    T = w.T

    class Quiet(T.Tensor):
        __torch_function__ = T._C._disabled_torch_function_impl

    class Loud(T.nn.Parameter):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            with T._C.DisableTorchFunctionSubclass():
                return func(*args, **(kwargs or {})), "loud"

    for each in (T.nn.Parameter(w.p), w.p.as_subclass(Quiet)):
        assert type(each * 2) is type(T.exp(each)) is T.Tensor
        assert not T.overrides.has_torch_function_unary(each)
    assert Loud(w.p).sum()[1] == T.sum(Loud(w.p))[1] == "loud"


def test_a_subclass_trains_as_a_parameter(w):
    layer = w.T.nn.Linear(2, 2, bias=False)
    layer.weight = w.T.nn.Parameter(w.s)
    assert type(layer.weight) is w.Logged and len(list(layer.parameters())) == 1
    optimizer = w.T.optim.SGD(layer.parameters(), lr=1)
    loss = layer(w.p).as_subclass(w.T.Tensor).sum()
    w.calls.clear()
    loss.backward()
    assert w.calls == []
    optimizer.step()
    assert summary(layer.weight) == ("Logged", [[-3, -2], [0, -1]])


def test_an_operator_looked_up_on_tensor_is_overridden(w):
    results = w.T.Tensor.__add__(w.s, 1), w.T.Tensor.__mul__(w.p, w.s), w.T.Tensor.__lt__(w.s, 3)
    assert len(w.calls) == 3 and {type(each) for each in results} == {w.Logged}


@pytest.mark.parametrize("name", ["SGD", "Adam", "Adamax"])
def test_a_step_that_an_override_would_change_is_refused(name):
    class Clamped(ctorch.nn.Parameter):
        def add_(self, other, *, alpha=1):
            return super().add_(other, alpha=alpha).clamp_(min=0)

    def ignoring(owner, func, types, args=(), kwargs=None):
        with ctorch._C.DisableTorchFunction():
            return args[0] if func.__name__ == "addcdiv_" else func(*args, **(kwargs or {}))

    def step(kind, lr):
        param = kind(ctorch.ones(2))
        param.grad = ctorch.ones(2)
        getattr(ctorch.optim, name)([param], lr).step()
        return param.tolist()

    assert step(Clamped, 0.5) == step(ctorch.nn.Parameter, 0.5)
    with pytest.raises(NotImplementedError, match="Clamped, or a mode, changes what add_"):
        step(Clamped, 2)
    fixed = type("Fixed", (ctorch.nn.Parameter,), {"__torch_function__": classmethod(ignoring)})
    with pytest.raises(NotImplementedError, match="addcdiv_"):
        step(fixed, 0.5)
    mode = type("Mode", (ctorch.overrides.TorchFunctionMode,), {"__torch_function__": ignoring})
    with mode(), pytest.raises(NotImplementedError, match="addcdiv_"):
        step(ctorch.nn.Parameter, 0.5)


def test_the_users_code_in_a_backward_pass_is_overridden(w):
    seen = []

    class Noting(w.T.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            seen.append(type(w.s + 1))
            return grad

    x = w.p.requires_grad_()
    x.register_hook(lambda grad: seen.append(type(w.s + 1)))
    Noting.apply(x).sum().backward()
    assert seen == [w.Logged] * 2


def test_a_library_function_can_be_overridden(w):
    overrides = w.T.overrides

    def double(x):
        if overrides.has_torch_function_variadic(x):
            return overrides.handle_torch_function(double, (x,), x)
        return x * 2

    assert (double(w.d), type(double(w.s)), double(2)) == ("duck", w.Logged, 4)
    assert [call[0] for call in w.calls] == [double, double]
    assert overrides.wrap_torch_function(lambda x: (x,))(abs)(w.d) == "duck"
    assert [overrides.is_tensor_like(each) for each in (w.p, w.d, 1)] == [True, True, False]


def test_modes_see_plain_calls_from_the_innermost_out(w):
    T, seen = w.T, []

    class Noting(T.overrides.TorchFunctionMode):
        def __init__(self, label):
            self.label = label

        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append((self.label, func))
            return func(*args, **(kwargs or {}))

    with Noting("outer"):
        assert (T.zeros(()) + T.tensor(1)).ndim == 0
        with Noting("inner"):
            result = w.s.exp()
    w.p.exp()
    outer = [T.zeros, T.tensor, T.Tensor.add, T.Tensor.ndim.__get__]
    nested = [("inner", T.Tensor.exp), ("outer", T.Tensor.exp)]
    assert seen == [("outer", func) for func in outer] + nested
    assert type(result) is w.Logged


def test_layers_and_batches_keep_the_class(w):
    nn, rows = w.T.nn, [w.s, w.s]
    results = [
        nn.LSTM(2, 2, bidirectional=True)(w.s)[0],
        nn.GRUCell(2, 2)(w.s),
        nn.TransformerEncoderLayer(2, 1, 4)(w.s),
        nn.utils.rnn.pad_sequence(rows),
        w.T.utils.data.default_collate(rows),
    ]
    assert [type(each) for each in results] == [w.Logged] * 5


class Scaled(ctorch.Tensor):
    """Stands for three times the values that it holds."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        with ctorch._C.DisableTorchFunctionSubclass():
            if func is ctorch.mul:
                args = [each * 3 if isinstance(each, cls) else each for each in args]
            return func(*args, **(kwargs or {}))


def test_a_checkpoint_recomputes_with_the_overrides():
    x, weight = ctorch.ones(1, requires_grad=True), ctorch.ones(1).as_subclass(Scaled)
    ctorch.utils.checkpoint.checkpoint(ctorch.mul, x, weight).backward()
    assert x.grad.item() == 3


def test_compile_does_not_replay_a_plan_past_an_override():
    class Adding(ctorch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return (ctorch.add if func is ctorch.mul else func)(*args, **(kwargs or {}))

    double, x = ctorch.compile(lambda x: ctorch.mul(x, 2)), ctorch.ones(1)
    assert double(x).item() == 2
    for _ in range(2):
        assert double(x.as_subclass(Scaled)).item() == 6
        with Adding():
            assert double(x).item() == 3
    with pytest.raises(ctorch.plan.CaptureError, match="overrides its functions"):
        ctorch.compile(double, static=True)(x.as_subclass(Scaled))
    assert double(x).item() == 2


class Boxes(ctorch.Tensor):
    def __new__(cls, data, label):
        boxes = ctorch.as_tensor(data).as_subclass(cls)
        boxes.label = label
        return boxes


def saved_and_loaded(value):
    file = io.BytesIO()
    ctorch.save(value, file)
    file.seek(0)
    return ctorch.load(file, weights_only=False)


@pytest.mark.parametrize(
    "copier", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), saved_and_loaded]
)
def test_copies_keep_the_class_and_the_attributes(copier):
    twin = copier(ctorch.nn.Parameter(Boxes([1.0, 2.0], "cat")))
    assert (summary(twin), twin.label) == (("Boxes", [1, 2]), "cat")
    assert twin.requires_grad and twin.is_leaf and isinstance(twin, ctorch.nn.Parameter)


def test_pytorchs_tensors_and_functions_are_refused():
    theirs = torch.ones(2)
    with pytest.raises(TypeError, match=r"softmax: .* got a PyTorch tensor"):
        ctorch.nn.functional.softmax(theirs, 0)
    for ours in (ctorch.ones(2), ctorch.nn.Parameter(ctorch.ones(2)), Boxes([1.0, 2.0], "")):
        for function in (torch.add, torch.Tensor.add, torch.nn.functional.linear):
            with pytest.raises(TypeError, match="got a ctorch tensor"):
                function(theirs, ours)


def python_calls(function):
    files = []
    sys.setprofile(lambda frame, event, _: files.append(frame.f_code.co_filename))
    try:
        function()
    finally:
        sys.setprofile(None)
    return [file for file in files if file.endswith(("subclasses.py", "overriding.py"))]


def test_plain_tensors_run_none_of_the_protocol():
    x, weight = ctorch.ones(2), ctorch.nn.Parameter(ctorch.ones(2))

    def work():
        return (x * weight).sum(), ctorch.add(x, weight), x.add(weight)[0], x.shape

    assert type(x.add(Boxes([1.0], ""))) is Boxes
    gc.collect()
    for _ in range(1000):
        work()
    assert python_calls(work) == []
