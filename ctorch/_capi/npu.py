"""Compiled models and their requests. The header documents each function."""

from __future__ import annotations

from collections.abc import Sequence

from ctorch._capi.boundary import (
    Out,
    Pointer,
    c,
    code_of,
    exported,
    fill,
    new_handle,
    not_null,
    options_at,
    release,
)
from ctorch._capi.exiting import before_exit_only
from ctorch.frontend.tensor import Tensor
from ctorch.npu import CompiledModel, Port, Request
from ctorch.npu._ports import index_of


@exported
@before_exit_only
def npu_model_create(
    path: str, device: str, options: Pointer, option_count: int, model: Out
) -> None:
    model[0] = new_handle(CompiledModel(path, device, **options_at(options, option_count)))
    c.lib.register_exit_handler()  # compiling loads the device's libraries


@exported
def npu_model_optimal_request_count(model: CompiledModel, count: Out) -> None:
    count[0] = model.optimal_request_count


@exported
def npu_model_port_count(model: CompiledModel, side: int, count: Out) -> None:
    count[0] = len(_ports(model, side))


@exported
def npu_model_port_index(model: CompiledModel, side: int, name: str, port: Out) -> None:
    port[0] = index_of("name", _ports(model, side), name)


@exported
def npu_model_port_name(
    model: CompiledModel, side: int, port: int, name: Pointer, capacity: int, length: Pointer
) -> None:
    fill(name, capacity, length, _port(model, side, port).name)


@exported
def npu_model_port_dtype(model: CompiledModel, side: int, port: int, dtype: Out) -> None:
    dtype[0] = code_of(_port(model, side, port).dtype)


@exported
def npu_model_port_shape(
    model: CompiledModel, side: int, port: int, shape: Pointer, capacity: int, length: Pointer
) -> None:
    sizes = _port(model, side, port).shape
    if sizes is None:
        raise RuntimeError("even the number of dimensions depends on the data; ask the output")
    fill(shape, capacity, length, [-1 if size is None else size for size in sizes])


@exported
def npu_model_release(model: Pointer) -> None:
    release(CompiledModel, model, "model")


@exported
@before_exit_only
def npu_request_create(model: CompiledModel, request: Out) -> None:
    request[0] = new_handle(model.create_request())


@exported
@before_exit_only
def npu_request_set_input(request: Request, port: int, tensor: Tensor, copy: bool) -> None:
    request.set_input(port, tensor, copy=copy)


@exported
@before_exit_only
def npu_request_set_output(request: Request, port: int, destination: Tensor | None) -> None:
    request.set_output(port, destination)


@exported
@before_exit_only
def npu_request_infer(request: Request) -> None:
    request.infer()


@exported
@before_exit_only
def npu_request_start_async(request: Request) -> None:
    request.start_async()


@exported
def npu_request_wait(request: Request, seconds: float, ready: Pointer) -> None:
    if not seconds < 0:
        not_null(ready, "ready")
    has_ended = request.wait(None if seconds < 0 else seconds)
    if ready:
        ready[0] = has_ended


@exported
def npu_request_cancel(request: Request) -> None:
    request.cancel()


@exported
@before_exit_only
def npu_request_output(request: Request, port: int, tensor: Out) -> None:
    tensor[0] = new_handle(request.output(port))


@exported
@before_exit_only
def npu_request_output_into(request: Request, port: int, destination: Tensor) -> None:
    request.output_into(port, destination)


@exported
@before_exit_only
def npu_request_reset_state(request: Request) -> None:
    request.reset_state()


@exported
def npu_request_release(request: Pointer) -> None:
    release(Request, request, "request").cancel()


def _ports(model: CompiledModel, side: int) -> Sequence[Port]:
    if side not in (c.lib.CTORCH_NPU_INPUT, c.lib.CTORCH_NPU_OUTPUT):
        raise ValueError(f"`side` is {side}, which is no ctorch_npu_side")
    return model.inputs if side == c.lib.CTORCH_NPU_INPUT else model.outputs


def _port(model: CompiledModel, side: int, port: int) -> Port:
    ports = _ports(model, side)
    return ports[index_of("port", ports, port)]
