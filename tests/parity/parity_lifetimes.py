"""Cases of graphs, copies, files and processes."""

import copy
import gc
import os
import threading
import warnings
import weakref

import numpy as np
from parity_support import (
    case,
    data,
    filled,
    is_pytorch,
    raises,
    refused,
    reloaded,
    through,
    val,
    vals,
)

# The autograd engine


@case
def very_deep_graphs(T):
    """Deep graphs: neither backward nor freeing a graph may recurse once per node."""
    x = T.ones(2, dtype=T.float64, requires_grad=True)
    y = x
    for _ in range(100_000):
        y = y * 1.00001
    y = x
    for _ in range(10_000):
        y = y * 1.0001
    y.sum().backward()
    return val(x.grad)


@case
def dropped_graphs_are_freed_at_once(T):
    """Reference cycles: a graph is freed by reference counts, without the cycle collector."""
    endings = {
        "saves its output": lambda h: h.exp(),
        "softmax": lambda h: h.softmax(0),
        "in place": lambda h: h.relu_(),
        "in place on a view": lambda h: h[1:].mul_(2),
    }
    w, freed = data(T, 4, grad=True), {}
    gc.disable()
    try:
        for name, end in endings.items():
            array = np.ones(4, np.float32)
            alive = weakref.ref(array)
            out = end(w * T.from_numpy(array))
            del array, out
            freed[name] = alive() is None
    finally:
        gc.enable()
    return freed


@case
def grad_mode_belongs_to_a_thread(T):
    """Threads: no_grad in one thread leaves every other thread recording."""
    x, seen = data(T, 2, grad=True), {}
    entered, checked = threading.Event(), threading.Event()

    def other():
        seen["new thread"] = (x * 2).requires_grad
        with T.no_grad():
            entered.set()
            checked.wait(10)
            seen["inside its own no_grad"] = (x * 2).requires_grad

    thread = threading.Thread(target=other)
    with T.no_grad():
        thread.start()
        entered.wait(10)
    seen["main thread"] = (x * 2).requires_grad
    checked.set()
    thread.join()
    return seen, T.is_grad_enabled()


@case
def leaves_own_their_gradients(T):
    """Gradient aliasing: both inputs of a sum get separate, writable gradients."""
    a, b = data(T, 3, grad=True), data(T, 3, seed=1, grad=True)
    (a + b).sum().backward()
    a.grad[0] = 7
    (a * 2).sum().backward()
    first = vals(a.grad, b.grad)
    a.grad = b.grad = None
    ((a + b) * data(T, 3, seed=2)).sum().backward()
    norm = T.nn.utils.clip_grad_norm_([a, b], 0.1)
    return first, vals(norm, a.grad, b.grad)


@case
@raises(RuntimeError)
def backward_through_a_freed_graph(T):
    """Graph lifetime: retain_graph allows one more pass, and the pass after that is refused."""
    loss = data(T, 3, grad=True).exp().sum()
    loss.backward(retain_graph=True)
    loss.backward()
    loss.backward()


@case
def gradient_of_a_gradient(T):
    """Higher order: a penalty on input gradients trains the weights."""
    net = filled(T, T.nn.Sequential(T.nn.Linear(3, 4), T.nn.Tanh(), T.nn.Linear(4, 2)))
    x = data(T, 5, 3, grad=True)
    loss = T.nn.functional.cross_entropy(net(x), T.tensor([0, 1, 1, 0, 1]), reduction="sum")
    (slope,) = T.autograd.grad(loss, x, create_graph=True)
    return through(T, slope**2, *net.parameters()), x.grad is None


# Copying, saving and resuming


@case
def deepcopy_keeps_tied_weights(T):
    """Tied weights: a deep copy keeps the tie and shares nothing with the original."""
    net = filled(T, T.nn.Sequential(T.nn.Embedding(4, 3), T.nn.Linear(3, 4, bias=False)))
    net[1].weight = net[0].weight
    twin = copy.deepcopy(net)
    optimizer = T.optim.SGD(twin.parameters(), lr=0.1)
    twin(T.tensor([0, 2, 2])).sum().backward()
    optimizer.step()
    names = [name for name, _ in twin.named_parameters()], list(twin.state_dict())
    return (
        twin[0].weight is twin[1].weight,
        names,
        net[0].weight.grad is None,
        vals(net[1].weight, twin[1].weight),
    )


@case
def saving_odd_layouts(T):
    """Serialization: strided, expanded, 0-d, empty and bfloat16 tensors come back unchanged."""
    x = data(T, 3, 4)
    back = reloaded(
        T,
        {
            "transposed": x.t(),
            "strided": x[1:, ::2],
            "expanded": x[0].expand(2, 4),
            "0-d": x.sum(),
            "empty": T.zeros(0, 2),
            "bfloat16": x.to(T.bfloat16),
            "bool": x > 0,
            "large": T.tensor([2**62 + 1]),
        },
    )
    back["0-d"].add_(1)
    return {name: val(t) for name, t in back.items()}


@case
def adam_resumes_where_it_stopped(T):
    """Optimizer state: a run restored from a file equals the run that never stopped."""

    def build(lr):
        net = filled(T, T.nn.Linear(3, 2))
        groups = [{"params": [net.weight]}, {"params": [net.bias], "weight_decay": 0.0}]
        return net, T.optim.AdamW(groups, lr=lr, weight_decay=0.2)

    def train(net, optimizer, seeds):
        for seed in seeds:
            optimizer.zero_grad()
            (net(data(T, 4, 3, seed=seed)) ** 2).mean().backward()
            optimizer.step()
        return vals(*net.parameters())

    net, optimizer = build(0.05)
    train(net, optimizer, range(3))
    saved = reloaded(T, {"net": net.state_dict(), "optimizer": optimizer.state_dict()})
    net2, optimizer2 = build(0.9)
    net2.load_state_dict(saved["net"])
    optimizer2.load_state_dict(saved["optimizer"])
    return train(net, optimizer, range(3, 6)), train(net2, optimizer2, range(3, 6))


# DLPack and processes


@case
def dlpack_keeps_and_releases_memory(T):
    """DLPack lifetime: memory lives as long as any borrower, and no longer."""
    array = np.arange(6, dtype=np.float32)
    alive = weakref.ref(array)
    tail = T.from_dlpack(array)[2:]
    unused_capsule = tail.__dlpack__()
    again = np.from_dlpack(tail)
    del array, tail
    gc.collect()
    held, values = alive() is not None, again.copy()
    del again, unused_capsule
    gc.collect()
    return held, values, alive() is None


@case
def dlpack_strides_and_read_only(T):
    """DLPack layout: strided memory is shared both ways; read-only input can be read."""
    array = np.arange(12, dtype=np.float32).reshape(3, 4)
    imported = T.from_dlpack(array.T[1:, ::2])
    imported.mul_(10)
    x = T.arange(12).reshape(3, 4)
    exported = np.from_dlpack(x.t()[1:])
    x.add_(100)
    frozen = np.arange(3.0)
    frozen.flags.writeable = False
    tracked = data(T, 2, grad=True)
    return (
        array,
        val(imported),
        exported.copy(),
        val(T.from_dlpack(frozen) + 1),
        refused(lambda: tracked.__dlpack__()),
    )


@case
def computing_after_a_fork(T):
    """Fork safety: a child can compute although the parent's worker threads are gone."""
    if not is_pytorch(T):  # PyTorch's OpenMP pool is not promised to survive a fork
        T.set_num_threads(2)
    x, w = data(T, 16, 8, 64, 64), data(T, 8, 8, 3, 3, seed=1)

    def work():
        return T.nn.functional.conv2d(x, w, padding=1).tanh().abs().mean().item()

    expected = work()
    with warnings.catch_warnings():
        warnings.simplefilter(
            "ignore", DeprecationWarning
        )  # Python's own, about forking with threads
        pid = os.fork()
    if pid == 0:
        status = 2
        try:
            status = 0 if abs(work() - expected) < 1e-4 else 1
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), abs(work() - expected) < 1e-4
