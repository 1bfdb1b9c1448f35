"""Time and memory grow no faster than the job. Work is counted in the elements that ops touch."""

import gc
import tracemalloc
import weakref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch
from ctorch.frontend.calling.interceptors import intercepting
from ctorch.frontend.calling.schema import ViewOperation


@pytest.fixture(autouse=True)
def small_tensors_count(monkeypatch):
    monkeypatch.setattr("ctorch.frontend.ops.indexing.segments._MOST_COPIED", 0)


def work_of(function):
    """One for each op, and one for each element that it writes."""
    counts = []

    def count(op, arguments, proceed):
        result = proceed()
        written = arguments[1 if op.name == "index_put_" else 0] if op.mutated else result
        is_dense = isinstance(written, ctorch.Tensor) and not isinstance(op, ViewOperation)
        counts.append(1 + (written.numel() if is_dense else 0))
        return result

    with intercepting(count):
        function()
    return sum(counts)


def summed(read):
    return lambda x, n: sum(read(x, t).sum() for t in range(n))


def filled(write):
    def run(x, n):
        buffer = x.new_zeros(x.shape)
        for t in range(1, n):
            write(buffer, t, buffer[t - 1] + x[t])
        return buffer.sum()

    return run


def consumed(x, n):
    total = 0
    for _ in range(n):
        total, x = total + (x[0] * x[0]).sum(), x[1:]
    return total


def index(t):
    return ctorch.tensor([t])


LOOPS = {
    "select": summed(lambda x, t: x[t]),
    "slice": summed(lambda x, t: x[t : t + 2]),
    "narrow": summed(lambda x, t: x.narrow(0, t, 1)),
    "two indices": summed(lambda x, t: x.transpose(0, 1)[1, t]),
    "reshaped": summed(lambda x, t: x.view(-1)[16 * t : 16 * t + 4]),
    "shifted": summed(lambda x, t: x[1:][None, t - 1]),
    "tensor index": summed(lambda x, t: x[index(t)]),
    "index_select": summed(lambda x, t: x.index_select(0, index(t))),
    "inner index": summed(lambda x, t: x.transpose(0, 1)[:, index(t)]),
    "inner index_select": summed(lambda x, t: x.transpose(0, 2).index_select(2, index(t))),
    "gather": summed(lambda x, t: x.gather(0, index(t).expand(1, 4, 4))),
    "take": summed(lambda x, t: x.transpose(0, 1).take(index(-t))),
    "take_along_dim": summed(lambda x, t: x.take_along_dim(index(t).view(1, 1, 1), 0)),
    "embedding": summed(lambda x, t: ctorch.nn.functional.embedding(index(t), x.flatten(1), 0)),
    "embedding_bag": summed(
        lambda x, t: ctorch.nn.functional.embedding_bag(index(t)[None], x.flatten(1))
    ),
    "diagonal": summed(lambda x, t: x[:, 0].diagonal(-t)),
    "expanded": summed(lambda x, t: x.expand(3, -1, -1, -1)[:, t]),
    "along the repeats": lambda x, n: sum(x[0].expand(n, 4, 4)[t].sum() for t in range(n)),
    "expanded and turned": summed(lambda x, t: x[:, None].expand(-1, 2, 4, 4).mT[t]),
    "expanded and looked up": summed(lambda x, t: x.expand(3, -1, -1, -1)[1][index(t)]),
    "window": summed(lambda x, t: x.unfold(0, 3, 1)[t - 2]),
    "overlapping windows": summed(lambda x, t: x.unfold(0, 3, 1)[t : t + 2]),
    "as_strided": summed(lambda x, t: x.as_strided((len(x), 8), (4, 1))[t]),
    "as complex": summed(lambda x, t: ctorch.view_as_complex(x.view(-1, 8, 2))[t].abs()),
    "real part": lambda x, n: summed(lambda z, t: z.real[t])(x * (1 + 1j), n),
    "in memory order": lambda x, n: summed(lambda y, t: y.transpose(0, 2).view(-1)[t])(
        x.transpose(0, 2).contiguous().transpose(0, 2) * 1, n
    ),
    "unbind": lambda x, n: sum(each.sum() for each in x.unbind()),
    "split": lambda x, n: sum(each.sum() for each in x.split(1)),
    "chunk": lambda x, n: sum(each.sum() for each in x.chunk(n)),
    "consumed": consumed,
    "assigned": filled(lambda buffer, t, value: buffer.__setitem__(t, value)),
    "added": filled(lambda buffer, t, value: buffer.transpose(0, 2)[:, :, t].add_(value)),
    "from its own repeats": filled(
        lambda buffer, t, value: buffer[t].copy_(value + buffer.expand(2, -1, -1, -1)[1, t - 1])
    ),
    "put": filled(lambda buffer, t, value: buffer.__setitem__(index(t), value)),
    "index_add_": filled(lambda buffer, t, value: buffer.index_add_(0, index(t), value[None])),
    "scatter_add_": filled(
        lambda buffer, t, value: buffer.scatter_add_(0, index(t).expand(1, 4, 4), value[None])
    ),
    "index_fill_": filled(
        lambda buffer, t, value: buffer.index_fill_(0, index(t), 2)[t].add_(value)
    ),
    "put_": filled(lambda buffer, t, value: buffer.mT.put_(index(t), value[0, 0])),
    "scatter_reduce_": filled(
        lambda buffer, t, value: buffer.scatter_reduce_(0, index(t)[None, None], value[None], "sum")
    ),
    "index_reduce_": filled(
        lambda buffer, t, value: buffer.index_reduce_(0, index(t), value[None], "amax")
    ),
    "fill_diagonal_": filled(
        lambda buffer, t, value: buffer[:, 0].fill_diagonal_(t)[t].add_(value[0])
    ),
    "rnn": lambda x, n: ctorch.nn.RNN(4, 4)(x)[0].sum(),
}


@pytest.mark.parametrize(
    ("name", "order"),
    [(name, 1) for name in LOOPS] + [("two indices", 2), ("assigned", 2), ("gather", 2)],
)
def test_a_loop_over_parts_takes_linear_work(name, order):
    def step(n):
        x = ctorch.ones(n, 4, 4, requires_grad=True)
        loss = LOOPS[name](x, n) ** 2
        if order == 2:
            loss = ctorch.autograd.grad(loss, x, create_graph=True)[0].sum()
        loss.backward()

    assert work_of(lambda: step(60)) < 3.5 * work_of(lambda: step(20))


READS = [
    lambda T, x, t: x.expand(3, -1, -1)[:, t],
    lambda T, x, t: x[:, None].expand(-1, 3, -1).permute(2, 1, 0)[1:, :, t : t + 2],
    lambda T, x, t: x.expand(9, -1, -1)[t % 9][T.tensor([t, t])],
    lambda T, x, t: x.expand(9, -1, -1)[:, T.tensor([t, t])],
    lambda T, x, t: x.expand(2, 3, -1, -1).flatten(1, 2)[:, t],
    lambda T, x, t: (x.t().contiguous().t() * 2).t().view(-1)[t],
    lambda T, x, t: (x * 2).scatter_add_(0, T.tensor([[t], [t]]), x[:2, :1])[t],
    lambda T, x, t: x.unfold(0, 3, 1)[t : t + 2],
    lambda T, x, t: x.expand(2, -1, -1).unfold(1, 4, 2)[:, t // 2],
    lambda T, x, t: T.view_as_complex(x.view(-1, 2, 2))[t].imag,
]


@pytest.mark.parametrize("mode", ["eager", "second order", "compiled", "static"])
def test_parts_of_repeating_and_rearranged_views_have_pytorchs_gradients(mode):
    def gradient(T, x):
        parts = (read(T, x, t) for t in (5, 6) for read in READS)
        loss = sum((part * n).sin().sum() for n, part in enumerate(parts, 1))
        if mode == "second order":
            loss = T.autograd.grad(loss, x, create_graph=True)[0].square().sum()
        return T.autograd.grad(loss, x)[0]

    ours = gradient
    if mode in ("compiled", "static"):
        ours = ctorch.compile(gradient, static=mode == "static")
    x, y = (T.arange(96.0, dtype=T.float64).view(24, 4).requires_grad_() for T in (ctorch, torch))
    for _ in range(3):
        torch.testing.assert_close(ours(ctorch, x).tolist(), gradient(torch, y).tolist())


@pytest.mark.parametrize("count", [1, 3, 9, 200])
def test_look_ups_in_a_loop_have_pytorchs_gradients(count):
    def gradients(T):
        x, loss = T.arange(96.0, dtype=T.float64).view(32, 3).requires_grad_(), 0
        for t in range(count):
            rows = T.tensor([t % 32, 5, 5])
            reads = [
                T.nn.functional.embedding(rows, x, padding_idx=2),
                x.gather(0, rows[:, None].expand(3, 2)),
                x.t().take(rows - 9),
            ]
            loss = loss + reads[t % 3].sin().sum() + (x.cos().sum() if t == 1 else 0)
        (first,) = T.autograd.grad(loss, x, create_graph=True)
        return [each.tolist() for each in (first, *T.autograd.grad(first.square().sum(), x))]

    torch.testing.assert_close(gradients(ctorch), gradients(torch))


@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("reduce", ["sum", "mean", "prod", "amax", "amin"])
def test_a_reduction_into_few_places_gives_pytorchs_results(reduce, include_self):
    def results(T):
        x = T.arange(400.0, dtype=T.float64).view(100, 4).sin().requires_grad_()
        src = T.arange(18.0, dtype=T.float64).view(3, 6).cos().requires_grad_()
        places = T.tensor([[7, 99, 7, 0, 7], [5, 5, 5, 5, 5]])
        found = (
            (x * 1).t().scatter_reduce_(1, places, src[:2, :5], reduce, include_self=include_self)
        )
        grads = T.autograd.grad(found.sin().sum(), (x, src))
        return [each.tolist() for each in (found, *grads)]

    torch.testing.assert_close(results(ctorch), results(torch))


def test_a_mean_of_narrow_integers_keeps_their_dtype():
    values = ctorch.tensor([1, 4], dtype=ctorch.uint8)
    found = values.scatter_reduce(0, ctorch.tensor([0, 0]), values, "mean")
    assert (found.dtype, found.tolist()) == (ctorch.uint8, [2, 4])


VIEWS = [
    lambda x: x[1:] if x.ndim and len(x) > 1 else x[None],
    lambda x: x[..., ::2] if x.ndim else x,
    lambda x: x[0] if x.ndim > 1 else x,
    lambda x: x.transpose(0, -1),
    lambda x: x.view(-1) if x.is_contiguous() else x,
    lambda x: x.diagonal() if x.ndim > 1 else x,
    lambda x: x.unsqueeze(-1).squeeze(-1),
]
ACTIONS = ["read", "gather", "assign", "add", "put", "accumulate", "hook"]
STATEMENTS = st.tuples(st.sampled_from(ACTIONS), st.lists(st.integers(0, len(VIEWS) - 1)))


def gradients(T, program, is_transposed, padding):
    x = (T.arange(48.0, dtype=T.float64) / 48).view(4, 3, 4).requires_grad_()
    buffer = T.ones(4, 3, 4, dtype=T.float64)
    buffer = buffer.permute(2, 1, 0).clone() if is_transposed else buffer
    far, loss = buffer, x.sum()
    for _ in range(padding):
        far = far[None].transpose(1, 3)[0].transpose(0, 2)
    for number, (action, steps) in enumerate([("add", [0]), *program], 1):
        part, source = far[None][0], x
        for step in steps[:4]:
            part = VIEWS[step](part)
            source = VIEWS[step](source)
        value, rows = source.sin().sum() * number, T.tensor([0, -1][: len(part)])
        if action == "read":
            loss = loss + (part + value).cos().sum()
        elif action == "gather":
            loss = loss + part[rows].cos().sum() + source[T.tensor([0, 0])].cos().sum()
        elif action == "assign":
            part[...] = value
        elif action == "add":
            part += (part + value).sin()
        elif action == "hook":
            source = source[None]
            source.register_hook(lambda grad: grad * 2)
            loss = loss + source[0, 0].sin().sum()
        else:
            part.index_put_((rows,), value, accumulate=action == "accumulate")
    loss = loss + (buffer * x).sum()
    plain = T.autograd.grad(loss, x, retain_graph=True)[0]
    first = T.autograd.grad(loss, x, create_graph=True)[0]
    first.square().sum().backward()
    return T.stack([plain, first, x.grad]).flatten().tolist()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(STATEMENTS, max_size=8), st.booleans(), st.sampled_from([0, 30]))
def test_reads_and_writes_of_parts_have_pytorchs_gradients(program, is_transposed, padding):
    expected = gradients(torch, program, is_transposed, padding)
    assert gradients(ctorch, program, is_transposed, padding) == pytest.approx(expected)


def test_overlapping_slices_are_not_all_held():
    x = ctorch.ones(200, 256, requires_grad=True)
    loss = sum((x[t:] * 2).sum() for t in range(200))
    tracemalloc.start()
    loss.backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * x.nbytes


CHAINS = {
    "slice": lambda x: x[1:],
    "reshape": lambda x: x.view(1, -1).t()[1:, 0],
    "expand": lambda x: x.expand(2, -1)[1],
    "unfold": lambda x: x.unfold(0, 2, 1)[:, 1],
    "as_strided": lambda x: x.as_strided((len(x) - 1,), (1,)),
    "in place": lambda x: x.unsqueeze_(0).squeeze_(0),
}


@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.parametrize("is_parameter", [False, True])
def test_a_chain_of_views_holds_few_of_its_steps(name, is_parameter):
    rest = ctorch.zeros(2000, requires_grad=is_parameter)
    with ctorch.set_grad_enabled(not is_parameter):
        for _ in range(500):
            rest = CHAINS[name](rest)
    assert rest._history is rest._accumulator or len(rest._history.steps()) < 40


def test_a_shortened_chain_still_carries_gradients_and_refusals():
    base, weight = ctorch.zeros(200), ctorch.ones(3, requires_grad=True)
    rest, repeated = base, base
    for _ in range(100):
        rest, repeated = rest[1:], repeated.expand(2, -1)[0]
    rest[:3] = weight
    ((base * ctorch.arange(200)).sum() + rest[0]).backward()
    assert weight.grad.tolist() == [101, 101, 102]
    with pytest.raises(RuntimeError, match="expanded"):
        repeated[:3] = weight


def test_a_hook_in_a_long_tracked_chain_is_called():
    views, seen = [ctorch.ones(3000, requires_grad=True)], []
    for _ in range(2000):
        views.append(views[-1][1:])
    views[50].register_hook(lambda grad: seen.append(grad.sum().item()))
    views[-1].sum().backward()
    assert seen == [1000]


@pytest.mark.parametrize("names_inputs", [False, True])
def test_an_optimizer_in_hooks_frees_each_gradient_before_the_next(names_inputs):
    layers = [ctorch.nn.Linear(3, 3, bias=False) for _ in range(3)]
    x, events, earlier = ctorch.ones(2, 3), [], []

    def update(weight):
        events.append("weight")
        earlier.append(weakref.ref(weight.grad._handle))
        weight.grad = None

    for layer in layers:
        layer.weight.register_post_accumulate_grad_hook(update)
        x = layer(x).tanh()
        x.register_hook(lambda grad: events.append(sum(each() is not None for each in earlier)))
    gc.disable()
    try:
        x.sum().backward(inputs=[each.weight for each in layers] if names_inputs else None)
    finally:
        gc.enable()
    assert events == [0, "weight"] * 3


def test_accumulating_holds_one_more_gradient_at_a_time():
    model = ctorch.nn.Sequential(*[ctorch.nn.Linear(128, 128) for _ in range(12)])
    model(ctorch.ones(128)).sum().backward()
    loss = model(ctorch.ones(128)).sum()
    tracemalloc.start()
    loss.backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * model[0].weight.nbytes


def test_a_tied_leaf_waits_for_all_of_its_gradient():
    weight, seen = ctorch.ones(2, requires_grad=True), []
    weight.register_post_accumulate_grad_hook(lambda leaf: seen.append(leaf.grad.tolist()))
    ((weight * 2).relu() * weight).sum().backward()
    assert seen == [[4, 4]]


def test_a_hook_that_clears_a_gradient_leaves_the_others_alone():
    first, second = ctorch.ones(2, requires_grad=True), ctorch.ones(2, requires_grad=True)
    second.register_post_accumulate_grad_hook(lambda leaf: leaf.grad.zero_())
    ((first * 2 + second) * 3).sum().backward()
    assert first.grad.tolist() == [6, 6]
