"""The meta device: a handle is a `Spec`, and every op's kernel is its shape rule."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch.contract import API_VERSION, Allocation, Backend, HostArray, Kernel, Plugin
from ctorch.dispatch.devices import device
from ctorch.dispatch.dtypes import KNOWN_DTYPES, dtype_from_numpy
from ctorch.dispatch.op import OPS, VIEWS, Op
from ctorch.dispatch.spec import Shape, Spec


class _Alias(Spec):
    """A view, which lies `offset` bytes into the memory that its `owner` would have."""

    owner: Spec
    offset: int


class MetaBackend(Backend):
    dtypes = KNOWN_DTYPES
    holds_values = False
    has_strided_views = True

    def from_host(self, array: HostArray, device: device) -> Spec:
        return Spec.dense(array.shape, dtype_from_numpy(array.dtype))

    def to_host(self, handle: Spec) -> HostArray:
        raise NotImplementedError("a tensor on the meta device has a shape but no values to read")

    def strides(self, handle: Spec) -> Shape:
        return handle.strides

    def address(self, handle: Spec) -> int:
        return 0

    def allocation(self, handle: Spec) -> Allocation:
        owner, offset = _place_of(handle)
        return Allocation(owner, owner.span_bytes, offset)

    def alias(self, handle: Spec, spec: Spec, offset: int) -> Spec:
        return _alias(handle, spec, offset)

    def current_index(self) -> None:
        return None


META = Plugin(name="meta", api_version=API_VERSION, device_type="meta", backend=MetaBackend())


def rule_kernels(op: Op) -> list[Kernel]:
    """The meta kernel of `op`. It is made on demand, so that ops declared later have one too."""

    def view(input: Spec, *attributes: Any) -> Spec:
        offset = _place_of(input)[1]
        if op.name in ("slice", "select"):
            dim, start = attributes[:2]
            start += input.shape[dim] if start < 0 else 0
            offset += start * input.strides[dim] * input.dtype.itemsize
        return _alias(input, op.infer(input, *attributes), offset)

    def fresh(*arguments: Any) -> Any:
        """A handle's identity stands for its memory, and a rule may return its very operand."""
        result = op.infer(*arguments)
        if isinstance(result, Spec):
            return Spec(*result)
        return result and tuple([each and Spec(*each) for each in result])

    kernel = Kernel(op.name, view if op.name in VIEWS else fresh, op.dtypes)
    return [kernel] if op.name in OPS else []


def _place_of(handle: Spec) -> tuple[Spec, int]:
    return (handle.owner, handle.offset) if isinstance(handle, _Alias) else (handle, 0)


def _alias(handle: Spec, spec: Spec, offset: int) -> Spec:
    alias = _Alias(*spec)
    alias.owner, alias.offset = _place_of(handle)[0], offset
    return alias
