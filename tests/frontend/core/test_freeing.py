"""A tensor is freed with its last reference, without waiting for the garbage collector."""

import gc
import weakref

import pytest

import ctorch

USES = {
    "printing": repr,
    "multi_dot": lambda x: ctorch.linalg.multi_dot([x, x, x]),
    "vmap": ctorch.vmap(lambda row: ctorch.cat([row, row * 2])),
    "vmap of grad": ctorch.vmap(ctorch.func.grad(lambda row: row.square().sum())),
    "jvp": lambda x: ctorch.func.jvp(ctorch.sin, (x,), (x,)),
    "jacrev": ctorch.func.jacrev(ctorch.sin),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_no_cycle_holds_an_argument(use):
    use(ctorch.ones(3, 3))
    tensor = ctorch.ones(3, 3)
    reference = weakref.ref(tensor)
    gc.disable()
    try:
        use(tensor)
        del tensor
        assert reference() is None
    finally:
        gc.enable()
