"""Reading PyTorch's pickles: the names that they use, and the tensors that they describe."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import IO, Any, NamedTuple, NoReturn

from ctorch.dispatch import HostArray, Spec, device, dtype, uint8
from ctorch.dispatch.naming import is_standing_in
from ctorch.frontend.core.size import Size
from ctorch.frontend.ops.creation import empty
from ctorch.frontend.tensor import Tensor
from ctorch.io._dtypes import NAMES_BY_STORAGE, SPELLINGS, stored_dtype
from ctorch.io._limits import VALUE_BYTES, UnreadableError, counts
from ctorch.io._native.encoding import rebuild_tensor
from ctorch.io._pickling.gate import Gate
from ctorch.io._pickling.names import resolve
from ctorch.io._pickling.unpickler import Unpickler, check_attributes
from ctorch.io._pytorch import layers
from ctorch.io._reading import Reading
from ctorch.io._sharing import Block
from ctorch.nn.modules.module import Module
from ctorch.nn.parameter import Buffer, Parameter

_DTYPE_NAMES = {
    "torch.storage.UntypedStorage": uint8.name,
    **{f"torch.{name}": name for name in SPELLINGS},
    **{
        f"{module}.{storage}": name
        for module in ("torch", "torch.cuda")
        for storage, name in NAMES_BY_STORAGE.items()
    },
}


def dtype_for(module: str, name: str) -> dtype | None:
    """The dtype that a dtype or storage class of PyTorch stands for; None for any other name."""
    found = _DTYPE_NAMES.get(f"{module}.{name}")
    return None if found is None else stored_dtype(found)


class _Storage(NamedTuple):
    block: Block
    dtype: dtype
    offset: int
    values: Tensor  # what the pickle is handed, which the saved value may hold too


class PyTorchUnpickler(Unpickler):
    """Rebuilds with ctorch's classes what PyTorch pickled.

    `content_of` gives the bytes of a storage by its key, and is asked once for each.
    """

    def __init__(
        self, file: IO[bytes], reading: Reading, content_of: Callable[[str], HostArray]
    ) -> None:
        self._content_of = content_of
        self._rebuilders: dict[str, Any] = {
            "torch._utils._rebuild_tensor": self._tensor,
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_tensor_v3": self._typed_tensor,
            "torch._utils._rebuild_meta_tensor_no_storage": _tensor_without_values,
            "torch._utils._rebuild_sparse_tensor": self._sparse_tensor,
        }
        known = self._rebuilders | {
            "torch.Tensor": Tensor,
            "torch.Size": Size,
            "torch.device": device,
            "torch.nn.parameter.Parameter": Parameter,
            "torch.serialization._get_layout": lambda name: str.removeprefix(name, "torch."),
            "torch.torch_version.TorchVersion": str,
            "torch._utils._rebuild_parameter": _parameter,
            "torch._utils._rebuild_parameter_with_state": _parameter,
            "torch._tensor._rebuild_from_type_v2": self._tensor_with_attributes,
            "torch.nn.backends.thnn._get_thnn_function_backend": lambda: None,  # until 1.2
        }
        super().__init__(file, Gate(known, reading.weights_only), reading)
        self._blocks: dict[str, Block] = {}
        self._storages: dict[int, _Storage] = {}

    def load(self) -> Any:
        try:
            return super().load()
        finally:
            vars(self).clear()  # its methods form a cycle, which would keep the tensors alive

    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        if element := dtype_for(module, name):
            return element
        if module.partition(".")[0] != "torch" or self.gate.allows(path):
            return super().find_class(module, name)
        if (ours := layers.counterpart(module, name)) is None:
            _refuse(f"PyTorch's {path:.200}")
        return self.gate.find(ours, lambda: resolve(ours))

    def import_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "ctorch":
            return resolve(f"{module}.{name}")
        found = super().import_class(module, name)
        bases = found.__mro__ if isinstance(found, type) else ()
        homes = ("torch", "torch.nn.modules.module")
        if not is_standing_in() and any(base.__module__ in homes for base in bases):
            raise pickle.UnpicklingError(
                f"load: the file holds a {module}.{name}, which is built on PyTorch here and "
                "cannot hold ctorch's tensors. Define it with ctorch, or save its state_dict()"
            )
        return found

    def check_state(self, target: Any, state: Any) -> None:
        if not _is_old_variable(target, state):
            super().check_state(target, state)

    def build(self) -> None:
        target, state = self.stack[-2:]
        if _is_old_variable(target, state):
            values, _, _, requires_grad, _ = self.stack.pop()
            target.requires_grad = False
            target.data = rebuild_tensor(Tensor, values, False)
            target.requires_grad = bool(requires_grad) and target.dtype.is_differentiable
        elif isinstance(target, Module) and layers.is_pytorchs(state):
            self.stack[-1] = layers.adapted(target, state)
            super().build()
            layers.add_hooks(target, state)
        else:
            super().build()

    def persistent_load(self, pid: Any) -> Any:
        if type(pid) is tuple and pid[0] == "module":  # before 1.6: a class, with its source
            return pid[1]
        if type(pid) is not tuple or tuple(map(type, pid[:5])) != (str, dtype, str, str, int):
            raise UnreadableError("is damaged: it refers to something that is not a storage")
        _, element, key, location, count, *rest = pid[:6]
        self.reading.limits.values.spend(16 * VALUE_BYTES + len(location))
        if key not in self._blocks:
            content = self._content_of(key).view(element.numpy)
            self._blocks[key] = Block(content, location, self.reading)
        # Before 0.4, a storage could be a part of another.
        offset, count = counts(rest[0][1:] if rest and type(rest[0]) is tuple else (0, count))
        values = self._blocks[key].view(Spec((count,), element, (1,)), offset)
        self._storages[id(values)] = _Storage(self._blocks[key], element, offset, values)
        return values

    def _tensor(
        self,
        storage: Any,
        offset: Any,
        shape: Any,
        strides: Any,
        requires_grad: Any = False,
        hooks: Any = None,
        flags: Any = None,
    ) -> Tensor:
        element = self._storages[id(storage)].dtype
        return self._typed_tensor(
            storage, offset, shape, strides, requires_grad, hooks, element, flags
        )

    def _typed_tensor(
        self,
        storage: Any,
        offset: Any,
        shape: Any,
        strides: Any,
        requires_grad: Any,
        hooks: Any,
        element: Any,
        flags: Any = None,
    ) -> Tensor:
        block, _, start, _ = self._storages[id(storage)]
        (offset,) = counts([offset])
        self.reading.limits.values.spend(16 * VALUE_BYTES)
        values = block.view(Spec(counts(shape), _dtype(element), counts(strides)), start + offset)
        for flag, is_set in ({} if flags is None else flags).items():
            if is_set and flag != ("conj" if values.is_complex() else "neg"):
                _refuse(f"a tensor of {values.dtype.name} with the flag {flag!s:.20}")
            if is_set:
                values = self.reading.flipped(values)
        return rebuild_tensor(Tensor, values, requires_grad)

    def _sparse_tensor(self, layout: Any, arguments: Any) -> Tensor:
        if layout not in ("sparse_coo", "sparse_csr", "sparse_csc"):
            _refuse("a sparse tensor of blocks")
        return self.reading.sparse_tensor(Tensor, layout, arguments, False)

    def _tensor_with_attributes(self, rebuild: Any, kind: Any, arguments: Any, state: Any) -> Any:
        is_rebuilder = any(rebuild is each for each in self._rebuilders.values())
        if not (is_rebuilder and isinstance(arguments, tuple)):
            raise UnreadableError("is damaged: a tensor with attributes has no values")
        values = rebuild(*arguments)
        if kind is Tensor and isinstance(state, dict) and "_is_buffer" in state:
            kind, state = Buffer, {name: state[name] for name in state if name != "_is_buffer"}
        return _with_attributes(rebuild_tensor(kind, values, values.requires_grad), state)


def _is_old_variable(target: object, state: object) -> bool:
    """Whether `state` is (data, grad, hooks, requires_grad, volatile), as it was before 0.4."""
    return type(target) is Parameter and type(state) is tuple and len(state) == 5


def _parameter(values: Any, requires_grad: Any, hooks: Any, state: Any = None) -> Tensor:
    return _with_attributes(rebuild_tensor(Parameter, values, requires_grad), state)


def _with_attributes(tensor: Tensor, state: Any) -> Tensor:
    if state is not None:
        check_attributes(tensor, state)
        tensor.__setstate__(state)
    return tensor


def _tensor_without_values(element: Any, shape: Any, strides: Any, requires_grad: Any) -> Tensor:
    values = empty(counts(shape), dtype=_dtype(element), device="meta")
    return rebuild_tensor(Tensor, values, requires_grad)


def _dtype(element: object) -> dtype:
    if not isinstance(element, dtype):
        raise UnreadableError("is damaged: a tensor has no dtype")
    return element


def _refuse(subject: str) -> NoReturn:
    raise pickle.UnpicklingError(
        f"load: the file holds {subject}, which ctorch cannot rebuild. In PyTorch, save dense "
        "tensors and plain values, such as the model's state_dict()"
    )
