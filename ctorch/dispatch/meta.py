"""The meta device: a handle is a `Spec`, and every op's kernel is its shape rule."""

from __future__ import annotations

from ctorch.dispatch.contract import API_VERSION, Backend, HostArray, Kernel, Plugin
from ctorch.dispatch.devices import device
from ctorch.dispatch.dtypes import dtype_from_numpy
from ctorch.dispatch.op import OPS, Op
from ctorch.dispatch.spec import Shape, Spec


class MetaBackend(Backend):
    holds_values = False

    def from_host(self, array: HostArray, device: device) -> Spec:
        return Spec.dense(array.shape, dtype_from_numpy(array.dtype))

    def to_host(self, handle: Spec) -> HostArray:
        raise NotImplementedError("a tensor on the meta device has a shape but no values to read")

    def strides(self, handle: Spec) -> Shape:
        return handle.strides

    def address(self, handle: Spec) -> int:
        return 0

    def current_index(self) -> None:
        return None


META = Plugin(name="meta", api_version=API_VERSION, device_type="meta", backend=MetaBackend())


def rule_kernels(op: Op) -> list[Kernel]:
    """The meta kernel of `op`. It is made on demand, so that ops declared later have one too."""
    return [Kernel(op.name, op.infer, op.dtypes)] if op.name in OPS else []
