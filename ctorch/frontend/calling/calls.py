"""The general route of an op: check it, run a kernel or the decomposition, record it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import HALF_DTYPES, Spec, device, float32
from ctorch.dispatch.dtypes import dispatch_dtype
from ctorch.dispatch.host_memory import out_of_memory
from ctorch.dispatch.registry import Key, key_for
from ctorch.frontend.autograd.history import node_of
from ctorch.frontend.autograd.recording import edges_of, record
from ctorch.frontend.calling.frozen_weights import dropping, frozen_copies
from ctorch.frontend.calling.schema import Operation, ViewOperation
from ctorch.frontend.core import handles, stand_ins
from ctorch.frontend.core.autocast import autocast_operand
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.deferral import compiling, live, settle
from ctorch.frontend.core.foreign import refuse_foreign_tensors
from ctorch.frontend.core.handles import wrap
from ctorch.frontend.core.modes import Mode, get_mode, set_mode, uncaptured
from ctorch.frontend.core.pytree import containers
from ctorch.frontend.core.storage import note_write, stamps
from ctorch.frontend.core.wrappers import Handler, innermost_handler

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

ResultKeys = tuple[Key | None, ...]

_MOST_CHECKED_CALLS = 512
_new = object.__new__


def call(op: Operation, *arguments: Any) -> Any:
    """Run `op`. Its operands must have their final dtypes, and its attributes must be hashable.

    The shape rule runs first, once per distinct call, because kernels trust their arguments.
    If an operand is a wrapper, its handler gets the op instead of autograd and the kernels.
    """
    mode = get_mode()
    if mode.autocast is not None and op.autocast is not None:
        given = arguments
        arguments = tuple(map(partial(autocast_operand, op.autocast), given))
        is_eager = not (live or mode.interceptor)
        if mode.grad and is_eager and (copies := frozen_copies(given, arguments)):
            return dropping(copies, call(op, *arguments))
    if live and (result := _call_deferred(op, arguments, mode)) is not NotImplemented:
        return result
    # The signature is flat, which is the quickest to hash: an entry for each argument, and then
    # the operands' keys and the shapes in their lists.
    unwrapped, signature = [*arguments], [*arguments]
    has_history = False
    for position in op.positions:
        operand = arguments[position]
        if isinstance(operand, handles.Tensor):
            unwrapped[position] = handle = operand._handle
            signature[position] = handle.shape
            signature.append(operand._key)
            if operand._history is not None:
                has_history = True
        elif position in op.lists:
            unwrapped[position] = listed = []
            signature[position] = len(operand)
            for each in operand:
                listed.append(handle := each._handle)
                signature.append(handle.shape)
                signature.append(each._key)
            has_history = True
        else:
            signature[position] = type(operand)
    checked = op.checked.get(tuple(signature))
    if checked is None:
        # Calls with wrappers never enter `op.checked`, so plain ones need no test for them.
        if handler := innermost_handler(_tensors_in(arguments[: len(op.operands)])):
            return _call_handler(handler, op, arguments, (op, *signature))
        checked = _check_and_cache(op, arguments, op.checked, tuple(signature))
    key, result_keys = checked

    mask = 0
    if has_history and mode.grad:
        edges, mask = edges_of(arguments[: len(op.positions)])
        if mask and op.records_decomposition:
            return decompose(op, key, result_keys, arguments, recording=True)
    if mode.interceptor is None:
        result = _execute(op, key, result_keys, arguments, unwrapped)
    else:
        proceed = partial(_execute, op, key, result_keys, arguments, unwrapped)
        result = mode.interceptor(op, arguments, proceed)
    if stand_ins.live and op.mutated:
        stand_ins.refresh(_tensors_in([arguments[position] for position in op.mutated]))
    if mask and op.gradient is not None:
        record(op.gradient, edges, mask, arguments, result if type(result) is tuple else (result,))
    return result


def _call_deferred(op: Operation, arguments: tuple[Any, ...], mode: Mode) -> Any:
    """The start of `call` while a compiled function runs, in this thread or another.

    It returns `NotImplemented` to go on as usual, once the operands are ready for that.
    """
    if stand_ins.live and not isinstance(op, ViewOperation):
        for position in op.positions:
            for tensor in _tensors_in(arguments[position : position + 1]):
                stand_ins.catch_up(tensor, writes=position in op.mutated)
    compiled = compiling.get()
    if compiled is None or not compiled.is_deferring or mode.interceptor is not None:
        for position in op.positions:
            for tensor in _tensors_in(arguments[position : position + 1]):
                settle(tensor, writes=position in op.mutated)
        return NotImplemented
    mask = 0
    if mode.grad:
        edges, mask = edges_of(arguments[: len(op.positions)])
        if mask and op.records_decomposition:
            return NotImplemented
    result = compiled.defer(op, arguments)
    if result is NotImplemented:
        if innermost_handler(_tensors_in(arguments[: len(op.operands)])):
            return NotImplemented
        with uncaptured():
            return call(op, *arguments)
    if stand_ins.live and op.mutated:
        stand_ins.refresh(_tensors_in([arguments[position] for position in op.mutated]))
    if mask and op.gradient is not None:
        record(op.gradient, edges, mask, arguments, result if type(result) is tuple else (result,))
    return result


def _call_handler(
    handler: Handler, op: Operation, arguments: tuple[Any, ...], signature: tuple[Any, ...]
) -> Any:
    """Run `op` on wrappers. Autograd records only the ops that `handler` runs on their parts."""
    checked = handler.checked.get(signature)
    key, result_keys = checked or _check_and_cache(op, arguments, handler.checked, signature)
    mode = get_mode()
    operands = _tensors_in(arguments[: len(op.operands)])
    is_refused = mode.grad and not handler.has_own_graph
    if is_refused and any(handler.owns(each) and node_of(each) for each in operands):
        handler.refuse(f"{op.name} of a tensor with a gradient of its own")
    set_mode(mode.below_autocast(mode.grad))
    try:
        result = handler.call(op, arguments)
    finally:
        set_mode(mode)
    if result is not NotImplemented:
        return result
    if op.decomposition is None:
        handler.refuse(op.name)
    return decompose(op, key, result_keys, arguments, recording=mode.grad)


def _check_and_cache(
    op: Operation, arguments: Sequence[Any], cache: dict[Any, Any], signature: tuple[Any, ...]
) -> tuple[Key, ResultKeys]:
    if len(cache) >= _MOST_CHECKED_CALLS:
        cache.clear()
    cache[signature] = checked = check(op, arguments)
    return checked


def check(op: Operation, arguments: Sequence[Any]) -> tuple[Key, ResultKeys]:
    """Validate the arguments, and return the key that picks the kernel and the results' keys."""
    key, results = infer(op, arguments)
    return key, tuple(spec and key_for(key.device, spec.dtype) for spec in results)


def infer(op: Operation, arguments: Sequence[Any]) -> tuple[Key, Sequence[Spec | None]]:
    """`check`, which returns the specs of the results."""
    count = len(op.operands)
    specs = [_operand_spec(op, position, arguments[position]) for position in range(count)]
    tensors = list(_tensors_in(arguments[:count]))
    key = tensors[0]._key if count else key_for(arguments[-1], arguments[-2])
    for tensor in tensors:
        if tensor._key.device is not key.device:
            raise RuntimeError(
                f"{op.name}: expected all tensors to be on the same device, but found {key.device} "
                f"and {tensor._key.device}. Move one with .to(device)"
            )
    element = dispatch_dtype(key.dtype, [*(each.dtype for each in tensors), *arguments[count:]])
    if element is not key.dtype:
        key = key_for(key.device, element)
    if key.dtype not in op.dtypes:
        raise NotImplementedError(
            f"{op.name}: not implemented for {key.dtype.name}; convert the input to one of "
            + ", ".join(each.name for each in op.dtypes)
        )
    inferred = op.infer(*specs, *arguments[count:])
    return key, (inferred,) if isinstance(inferred, Spec) else inferred or ()


def _operand_spec(op: Operation, position: int, operand: Any) -> Any:
    if isinstance(operand, handles.Tensor):
        return handles.spec_of(operand)
    if position in op.lists:
        return [handles.spec_of(each) for each in operand]
    if operand is None and position in op.optional:
        return None
    if op.pointwise and type(operand) in (bool, int, float):
        return operand
    refuse_foreign_tensors(op.name, operand)
    raise TypeError(
        f"{op.name}: {op.operands[position]} must be a tensor, got {type(operand).__name__}; "
        "convert it with ctorch.tensor()"
    )


def _tensors_in(operands: Sequence[Any]) -> Iterator[Tensor]:
    for operand in operands:
        if type(operand) is list:
            yield from operand
        elif isinstance(operand, handles.Tensor):
            yield operand


def _execute(
    op: Operation,
    key: Key,
    result_keys: Any,
    arguments: Sequence[Any],
    unwrapped: Sequence[Any],
    kernels: Sequence[Callable[..., Any]] = (),
) -> Any:
    for kernel in kernels or op.kernels[key]:
        try:
            output = kernel(*unwrapped)
        except (IndexError, RuntimeError) as error:  # bad values, which no shape rule can see
            if type(error) in (IndexError, RuntimeError):
                error.args = (f"{op.name}: {error}",)
            raise
        except MemoryError as error:
            raise out_of_memory(error) from None
        finally:
            if stamps:
                for position in op.mutated:
                    note_write(unwrapped[position])
        if output is NotImplemented:
            continue
        if len(result_keys) == 1:
            result = _new(handles.Tensor)  # `wrap`, less its test for a pending handle
            result._handle = output
            result._key = result_keys[0]
            result._history = None
            result._version_counter = [0]
            return result
        for position in op.mutated:
            written = arguments[position]
            if type(written) is list:
                for tensor in written:
                    tensor._version_counter[0] += 1
            elif written is not None:
                written._version_counter[0] += 1
        if not result_keys:
            return None
        results: list[Tensor | None] = []
        for result_key in result_keys:
            results.append(result_key and wrap(output[len(results)], result_key))
        return tuple(results)
    return _in_place_of_kernel(op, key, result_keys, arguments)


def _in_place_of_kernel(op: Operation, key: Key, result_keys: Any, arguments: Sequence[Any]) -> Any:
    """The result of the decomposition, in memory of its own."""
    result = decompose(op, key, result_keys, arguments, recording=False)
    taken = {id(each._version_counter) for each in _tensors_in(arguments[: len(op.operands)])}
    if type(result) is tuple:
        return tuple([_independent(each, taken) for each in result])
    return _independent(result, taken)


def decompose(
    op: Operation, key: Key, result_keys: Any, arguments: Sequence[Any], *, recording: bool
) -> Any:
    """Compute `op` with other ops, which autograd records if `recording` is set.

    `key` and `result_keys` are what `check` returns for the arguments.
    """
    mode = get_mode()
    set_mode(mode.below_autocast(recording))
    try:
        if op.computes_in_float32 and key.dtype in HALF_DTYPES:
            wide = call(op, *map(_widened, arguments))
            if type(wide) is not tuple:
                return wide.to(result_keys[0].dtype)
            pairs = zip(wide, result_keys, strict=True)
            return tuple([result_key and each.to(result_key.dtype) for each, result_key in pairs])
        if op.decomposition is not None:
            return op.decomposition(*arguments)
        if mode.fallbacks is None or key.device is HOST or _touches_memory(op):
            raise NotImplementedError(
                f"{op.name}: no kernel takes {key}, and a primitive has no decomposition. Use "
                f"another dtype or device, or add the kernel to the plugin for {key.device.type!r}"
            )
        mode.fallbacks[op.name] += 1
        return _on_host(op, key, arguments)
    finally:
        set_mode(mode)


def _touches_memory(op: Operation) -> bool:
    """Whether `op` aliases or writes the device's memory, so that it cannot run on a copy."""
    return isinstance(op, ViewOperation) or op.name == "copy_"


def _on_host(op: Operation, key: Key, arguments: Sequence[Any]) -> Any:
    """Run `op` on host copies of its operands, and move what it returns or writes back."""

    def moved(tree: Any, where: device) -> Any:
        tree = containers.tree_map_only(device, lambda _: where, tree)
        return containers.tree_map_only(handles.Tensor, lambda each: each.to(where), tree)

    copies = moved(list(arguments), HOST)
    result = call(op, *copies)
    for position in op.mutated:
        arguments[position].copy_(copies[position])
    return moved(result, key.device)


def _widened(argument: Any) -> Any:
    if type(argument) is list:
        return [_widened(each) for each in argument]
    if isinstance(argument, handles.Tensor) and argument.dtype in HALF_DTYPES:
        return argument.to(float32)
    return argument


def _independent(result: Tensor | None, taken: set[int]) -> Tensor | None:
    """Make a decomposition's result like a kernel's: it is no view, and shares no memory.

    `taken` identifies the memory of the operands and of earlier results, by the ids of their
    version counters.
    """
    if result is None:
        return None
    if id(result._version_counter) in taken:
        return result.clone()
    taken.add(id(result._version_counter))
    return wrap(result._handle, result._key)
