"""The names that exist only because libraries use them, by the module that PyTorch has them in.

Each is one of four kinds:

- the true answer to a question, or a call that rightly has no effect here;
- a small helper that really works, from `helpers.py` or by an `Alias`;
- `never(...)`, a class without instances, for `isinstance`, annotations and base classes;
- `refusals(...)`, a function that raises. Libraries choose their path by `hasattr`, so this is only
  for a name that one imports unconditionally.

Any other name stays missing. What is useful in itself belongs in ctorch proper.
"""

from __future__ import annotations

import contextlib
import datetime
import enum
from typing import Any, NamedTuple, NoReturn

import ctorch
from ctorch._standin import helpers
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.core.pytree import registered


class Alias(NamedTuple):
    """Another name for what is at `path`, which is imported on first use."""

    path: str


def _refusal(name: str) -> Any:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{name}: ctorch has this name only so that libraries import")

    return refuse


def refusals(*names: str) -> dict[str, Any]:
    return {name: _refusal(name) for name in names}


def never(*names: str) -> dict[str, type]:
    return {name: type(name, (), {"__new__": _refusal(name)}) for name in names}


def _answer(value: Any) -> Any:
    return lambda *args, **kwargs: value


def _unchanged(value: Any) -> Any:
    return value


_NO, _NO_EFFECT = _answer(False), _answer(None)
_ABSENT_DEVICE = {
    "is_available": _NO,
    "is_initialized": _NO,
    "device_count": _answer(0),
    "empty_cache": _NO_EFFECT,
    "manual_seed": _NO_EFFECT,
    "manual_seed_all": _NO_EFFECT,
}
_COMPILED_MODULE = {"OptimizedModule": Alias("ctorch.plan._module:CompiledModule")}
_SCRIPTS = never("ScriptModule", "ScriptFunction")
_NODE, _PROXY, _MESH = never("Node"), never("Proxy"), never("DeviceMesh")
# Libraries make these as they are imported. They only describe a DTensor, and there is none.
_PLACEMENTS = {
    name: type(name, (), {"__init__": _NO_EFFECT})
    for name in ("Placement", "Partial", "Replicate", "Shard", "_StridedShard")
}
_SHARDED_MODULES = never("FullyShardedDataParallel", "FSDPModule")

# Methods that PyTorch lacks, and that libraries take for something else, by module and class.
# Lightning takes a loader with a state for torchdata's, and would then skip an epoch on resuming.
HIDDEN = {"torch.utils.data.dataloader": [("DataLoader", "state_dict")]}

NAMES: dict[str, dict[str, Any]] = {
    "torch": {
        "_assert": helpers.assert_true,
        "_assert_async": helpers.check,
        "_check": helpers.check,
        "_check_with": helpers.check_with,
        "_check_tensor_all": lambda holds, message=None: helpers.check(holds.all(), message),
        "_check_tensor_all_with": lambda error, holds, message=None: helpers.check_with(
            error, holds.all(), message
        ),
        "_sample_dirichlet": helpers.sample_dirichlet,
        "_shape_as_tensor": lambda input: ctorch.tensor(input.shape, dtype=ctorch.int64),
        "_softmax_backward_data": helpers.softmax_backward,
        "get_autocast_cpu_dtype": lambda: ctorch.get_autocast_dtype("cpu"),
        "get_autocast_gpu_dtype": lambda: ctorch.get_autocast_dtype("cuda"),
        "is_autocast_cpu_enabled": lambda: ctorch.is_autocast_enabled("cpu"),
        "Event": Alias("ctorch.cuda:Event"),
        "Stream": Alias("ctorch.cuda:Stream"),
        **_SCRIPTS,
        **never("PyTorchFileReader", "SymBool", "SymFloat", "SymInt"),
    },
    "torch.version": {
        "__version__": Alias("ctorch:__version__"),
        "cuda": None,  # the toolkit that PyTorch itself was built with
        "hip": None,
        "xpu": None,
        "debug": False,
    },
    "torch.types": {
        "Number": int | float | bool,
        "Device": DeviceLike | None,
        "_device": ctorch.device,
        "_dtype": ctorch.dtype,
        "_size": ctorch.Size | list[int] | tuple[int, ...],
    },
    "torch.storage": {"UntypedStorage": ctorch.UntypedStorage, **never("TypedStorage")},
    "torch._tensor": {"Tensor": ctorch.Tensor},
    "torch._utils": {"_element_size": lambda dtype: dtype.itemsize},
    "torch._C": {
        "Generator": ctorch.Generator,
        "_TensorMeta": type,
        "_get_accelerator": helpers.accelerator_or_host,
        "_get_tracing_state": _answer(None),
        "_log_api_usage_once": _NO_EFFECT,
        "DispatchKey": enum.Flag("DispatchKey", "AutocastCPU AutocastCUDA AutocastXPU"),
        "DispatchKeySet": _unchanged,
        **never("Graph", "Value"),
    },
    "torch._C._nn": {"_parse_to": helpers.parse_to},
    "torch._custom_ops": {},
    # Devices
    "torch.mps": _ABSENT_DEVICE,
    "torch.xpu": _ABSENT_DEVICE,
    "torch.backends.mps": {"is_built": Alias("ctorch.backends.mps:is_available")},
    "torch.backends.cpu": {"get_cpu_capability": helpers.cpu_capability},
    "torch.cuda": {
        **never("CUDAGraph", "StreamContext", "graph"),
        "is_current_stream_capturing": _NO,
    },
    # Compilers
    "torch.jit": {
        "_overload_method": _unchanged,  # the last definition, which is the real one, remains
        "_script_if_tracing": _unchanged,
        **_SCRIPTS,
    },
    "torch.jit.annotations": {"BroadcastingList2": list, "List": list},
    "torch.fx": {"wrap": _unchanged, **never("Graph", "GraphModule", "Tracer"), **_NODE, **_PROXY},
    "torch.fx.node": {**_NODE, "Target": Any},
    "torch.fx.proxy": _PROXY,
    "torch.fx.graph_module": {
        "_USER_PRESERVED_ATTRIBUTES_KEY": "_user_preserved_attributes",
        **refusals("_copy_attr"),
        **never("_CodeOnlyModule"),
    },
    "torch._higher_order_ops.associative_scan": {"associative_scan": helpers.associative_scan},
    "torch.export": never("ExportedProgram"),
    "torch._dynamo": {
        "allow_in_graph": _unchanged,
        "assume_constant_result": _unchanged,
        "disable": Alias("ctorch.compiler:disable"),
        "is_compiling": Alias("ctorch.compiler:is_compiling"),
        "mark_dynamic": _NO_EFFECT,
        "mark_static_address": _NO_EFFECT,
        "reset": Alias("ctorch.compiler:reset"),
        **_COMPILED_MODULE,
    },
    "torch._dynamo.eval_frame": _COMPILED_MODULE,
    "torch._dynamo.utils": {"is_compile_supported": _answer(True)},
    "torch._dynamo._trace_wrapped_higher_order_op": {
        "TransformGetItemToIndex": contextlib.nullcontext  # indexing needs no help under vmap
    },
    # Any setting can be assigned to these two. All tune compilers that never run.
    "torch._dynamo.config": {"cache_size_limit": 8, "suppress_errors": False},
    "torch._inductor.config": {},
    "torch._inductor": {"cudagraph_mark_step_begin": _NO_EFFECT},
    "torch.onnx": {
        "is_in_onnx_export": Alias("ctorch.compiler:is_exporting"),
        "register_custom_op_symbolic": _NO_EFFECT,  # for ops that are built against libtorch
    },
    "torch.onnx.symbolic_helper": {"parse_args": _answer(_unchanged)},
    "torch.onnx.symbolic_opset11": {},
    # Profilers
    "torch.autograd": {"_profiler_enabled": helpers.is_profiling},
    "torch.autograd.profiler": never("emit_nvtx"),
    # Layers and optimizers
    "torch.nn.modules.module": {
        "_EXTRA_STATE_KEY_SUFFIX": "_extra_state",
        "_IncompatibleKeys": Alias("ctorch.nn.modules._loading:IncompatibleKeys"),
    },
    "torch.nn.modules.transformer": {"_get_activation_fn": helpers.activation_named},
    "torch.nn.attention.flex_attention": {
        "_DEFAULT_SPARSE_BLOCK_SIZE": 128,
        **refusals("create_block_mask", "flex_attention"),
        **never("AuxRequest", "BlockMask"),
    },
    "torch.nn.quantized": never("FloatFunctional"),
    "torch.ao.quantization": never("DeQuantStub", "QuantStub"),
    "torch.optim.optimizer": {
        "_default_to_fused_or_foreach": _answer((False, False)),
        "_use_grad_for_differentiable": helpers.step_without_grad,
    },
    # Sharding
    "torch.distributed": {
        "is_torchelastic_launched": _NO,
        **refusals("all_to_all_single"),
        **_MESH,
    },
    "torch.distributed._composable.fsdp": refusals("fully_shard"),
    "torch.distributed._functional_collectives": refusals(
        "all_to_all_single_autograd", "wait_tensor"
    ),
    "torch.distributed.algorithms.join": never("Join"),
    "torch.distributed.constants": {"default_pg_timeout": datetime.timedelta(minutes=30)},
    "torch.distributed.tensor._utils": refusals("compute_local_shape_and_global_offset"),
    "torch.distributed.device_mesh": _MESH,
    "torch.distributed.tensor": {
        **never("DTensor"),
        **refusals("distribute_tensor"),
        **_MESH,
        **_PLACEMENTS,
    },
    "torch.distributed.tensor.placement_types": _PLACEMENTS,
    "torch.distributed.fsdp": {
        **_SHARDED_MODULES,
        **never("CPUOffloadPolicy", "MixedPrecisionPolicy"),
    },
    "torch.distributed.fsdp.fully_sharded_data_parallel": _SHARDED_MODULES,
    # Utilities
    "torch.utils.model_zoo": {
        "load_url": Alias("ctorch.hub:load_state_dict_from_url"),
        "tqdm": Alias("ctorch.hub:_Progress"),
    },
    "torch.utils.data.dataloader": never("_BaseDataLoaderIter", "_MultiProcessingDataLoaderIter"),
    "torch.utils._pytree": {
        "_dict_flatten": lambda mapping: (list(mapping.values()), list(mapping)),
        "_dict_flatten_with_keys": helpers.flatten_dict_with_keys,
        "_dict_unflatten": lambda values, keys: dict(zip(keys, values, strict=True)),
        "_get_node_type": helpers.node_type,
        "_is_leaf": Alias("ctorch.utils._pytree:tree_is_leaf"),
        "LeafSpec": lambda: registered.tree_structure(None),
    },
}
