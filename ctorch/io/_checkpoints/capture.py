"""Everything that a run needs in order to go on: capturing it, and keeping it in a file."""

from __future__ import annotations

import copy
import hashlib
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ctorch.dispatch.registry import backend_for
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.layouts import strided
from ctorch.frontend.core.pytree import containers
from ctorch.frontend.ops.random.generator import Generator, default_generators
from ctorch.frontend.tensor import Tensor
from ctorch.io._files import FileLike, load, save
from ctorch.io._sharing import host_copies, memory_of
from ctorch.io._streaming import pieces
from ctorch.nn.modules.module import Module
from ctorch.optim._scheduler import LRScheduler
from ctorch.optim.optimizer import Optimizer
from ctorch.utils.data._streams import capture_streams

_MARK = "ctorch.checkpoint"
_VERSION = 1


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A run at one moment, in host memory of its own. The fields are those of the file."""

    epoch: int
    step: int
    model: dict[str, Tensor] = field(repr=False)
    aliases: dict[str, str] = field(repr=False)
    training: dict[str, bool] = field(repr=False)
    requires_grad: dict[str, bool] = field(repr=False)
    optimizer: dict[str, Any] | None = field(repr=False)
    random: dict[str, Any] = field(repr=False)
    generators: dict[str, Tensor] = field(repr=False)
    schedulers: dict[str, dict[str, Any]] = field(repr=False)
    scaler: dict[str, Any] | None = field(repr=False)
    loader: dict[str, Any] | None = field(repr=False)
    extra: Any = field(repr=False)
    frozen: dict[str, dict[str, str]] = field(repr=False, default_factory=dict)


def clone_state(state: Any) -> Any:
    """Detached host copies of a module's state, or of any pytree. Ties and views are kept."""
    leaves, tree = containers.tree_flatten(
        state.state_dict() if isinstance(state, Module) else state
    )
    copies = host_copies(x for x in leaves if isinstance(x, Tensor) and x.layout is strided)

    def cloned(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return copy.deepcopy(leaf)
        return copies[memory_of(leaf)] if leaf.layout is strided else leaf.detach().cpu().clone()

    return tree.unflatten(map(cloned, leaves))


def capture_checkpoint(
    model: Module,
    optimizer: Optimizer | None = None,
    *,
    epoch: int | None = None,
    step: int = 0,
    loader: Any = None,
    generators: Mapping[str, Generator] | None = None,
    schedulers: Mapping[str, Any] | None = None,
    scaler: Any = None,
    extra: Any = None,
    frozen: bool = True,
) -> Checkpoint:
    """Copy the state of a run, after an update. Further training leaves the copy alone.

    `epoch` is the one to go on with: the current one inside the loop over `loader`, and the next
    one after that loop. `generators` and `schedulers` are dicts by name. `extra` is anything else.
    With `frozen=False`, only a checksum is kept of each parameter that does not require grad, and
    the model must hold the same values when it is restored.

    `step` counts the batches so far, and comes back with `epoch` and `extra` from
    `restore_checkpoint`. The `optimizer`, the `loader` and a `GradScaler` as `scaler` are captured
    if they are passed.
    """
    check_parts("capture_checkpoint", model, optimizer, loader, generators, schedulers, scaler)
    # This comes first, since it takes back the draws of a look at one batch.
    loader_state = None if loader is None else state_of(loader, epoch, step)
    aliases = model.state_aliases()
    parameters = model.named_parameters(remove_duplicate=False)
    state = copy.copy(model.state_dict())  # with its `_metadata`
    for path in aliases:
        state.pop(path, None)
    left_out = [] if frozen else _frozen_paths(model, optimizer, state)
    fields = {
        "frozen": {path: fingerprint(state.pop(path)) for path in left_out},
        "epoch": 0 if epoch is None else operator.index(epoch),
        "step": operator.index(step),
        "model": state,
        "aliases": aliases,
        "training": {path: module.training for path, module in model.named_modules()},
        "requires_grad": {path: p.requires_grad for path, p in parameters if path not in aliases},
        "optimizer": None if optimizer is None else _optimizer_state(model, optimizer),
        "random": {"streams": capture_streams(), "devices": _device_streams()},
        "generators": {name: each.get_state() for name, each in (generators or {}).items()},
        "schedulers": {name: _scheduler_state(each) for name, each in (schedulers or {}).items()},
        "scaler": None if scaler is None else scaler.state_dict(),
        "loader": loader_state,
        "extra": extra,
    }
    return Checkpoint(**clone_state(fields))


def save_checkpoint(path: FileLike, checkpoint: Checkpoint) -> None:
    """Write a `checkpoint` from `capture_checkpoint` to `path`, which may also be a binary file.

    Like `save`, this is atomic and durable.
    """
    check_checkpoint("save_checkpoint", checkpoint)
    fields = {_MARK: _VERSION, **vars(checkpoint)}
    if not checkpoint.frozen:
        del fields["frozen"]  # so that earlier releases can read the file
    save(fields, path)


def load_checkpoint(path: FileLike, *, weights_only: bool = True) -> Checkpoint:
    """Read what `save_checkpoint` wrote to `path` into host memory, for `restore_checkpoint`.

    `weights_only` is as for `load`.
    """
    fields = load(path, HOST, weights_only=weights_only)
    if not isinstance(fields, dict) or _MARK not in fields:
        raise RuntimeError(
            f"load_checkpoint: {path} was not written by save_checkpoint; read it with ctorch.load"
        )
    if (version := fields.pop(_MARK)) != _VERSION:
        raise RuntimeError(
            f"load_checkpoint: {path} has checkpoint version {version}, and this release reads "
            f"{_VERSION}; upgrade ctorch"
        )
    if unknown := sorted(fields.keys() - Checkpoint.__dataclass_fields__.keys()):
        raise RuntimeError(
            f"load_checkpoint: {path} holds {unknown}, which this release cannot restore; upgrade "
            "ctorch"
        )
    if missing := sorted(Checkpoint.__dataclass_fields__.keys() - {*fields, "frozen"}):
        raise RuntimeError(f"load_checkpoint: {path} is damaged: it lacks {missing}")
    return Checkpoint(**fields)


def check_checkpoint(caller: str, checkpoint: object) -> None:
    if not isinstance(checkpoint, Checkpoint):
        raise TypeError(
            f"{caller}: expected what capture_checkpoint or load_checkpoint returns, got "
            f"{type(checkpoint).__name__}. The calls are save_checkpoint(path, checkpoint) and "
            "restore_checkpoint(load_checkpoint(path), model, optimizer)"
        )


def check_parts(
    caller: str,
    model: object,
    optimizer: object,
    loader: object,
    generators: Any,
    schedulers: Any,
    scaler: object,
) -> None:
    if not isinstance(model, Module):
        raise TypeError(
            f"{caller}: the model must be a Module, got {type(model).__name__}; put several in a "
            "ModuleDict"
        )
    for name, parts in (("generators", generators), ("schedulers", schedulers)):
        if parts is not None and not isinstance(parts, Mapping):
            raise TypeError(f"{caller}: {name} must be a dict by name, got {type(parts).__name__}")
    parts = [
        ("optimizer", optimizer, "param_groups", "one Optimizer; put further states in `extra`"),
        ("loader", loader, "load_state_dict", "a DataLoader or PrefetchLoader, not its iterator"),
        ("scaler", scaler, "load_state_dict", "a GradScaler"),
        *[
            ("generator", each, "initial_seed", "a ctorch.Generator; put others in `extra`")
            for each in (generators or {}).values()
        ],
        *[
            ("scheduler", each, "load_state_dict", "an object with a state_dict")
            for each in (schedulers or {}).values()
        ],
    ]
    for name, part, attribute, expected in parts:
        if part is not None and not hasattr(part, attribute):
            raise TypeError(f"{caller}: the {name} is a {type(part).__name__}; expected {expected}")


def optimized(model: Module, optimizer: Optimizer) -> tuple[list[list[str]], dict[str, Tensor]]:
    """The names of each group's parameters, and those parameters that are not the model's."""
    aliases = model.state_aliases()
    paths: dict[Tensor, str] = {
        param: aliases.get(path, path) for path, param in model.named_parameters()
    }
    outside = [param for param in optimizer._parameters() if param not in paths]
    # No path starts with a dot.
    others = {f".{position}": param for position, param in enumerate(outside)}
    paths |= {param: name for name, param in others.items()}
    return [[paths[param] for param in group["params"]] for group in optimizer.param_groups], others


def outline(value: object) -> str:
    """The dtype and shape of a tensor, or the class of anything else."""
    if isinstance(value, Tensor):
        return f"{value.dtype.name} {list(value.shape)}"
    return type(value).__name__


def fingerprint(tensor: Tensor) -> dict[str, str]:
    """What a checkpoint keeps of a frozen weight, whatever its device and layout."""
    digest = hashlib.sha256()
    for piece in pieces(tensor):
        digest.update(piece)
    return {"outline": outline(tensor), "sha256": digest.hexdigest()}


def _frozen_paths(model: Module, optimizer: Optimizer | None, state: dict[str, Any]) -> list[str]:
    """The weights that can be left out. One with optimizer state was trained before it froze."""
    slots = {} if optimizer is None else optimizer.state
    return [
        path
        for path, param in model.named_parameters(remove_duplicate=False)
        if path in state and not param.requires_grad and not slots.get(param)
    ]


def _optimizer_state(model: Module, optimizer: Optimizer) -> dict[str, Any]:
    """The optimizer's state dict, with names in place of positions."""
    names, others = optimized(model, optimizer)
    state = optimizer.state_dict()
    name_at: dict[int, str] = {}
    groups = []
    for group, members in zip(state["param_groups"], names, strict=True):
        name_at.update(zip(group["params"], members, strict=True))
        groups.append({**group, "params": members})
        groups[-1].pop("param_names", None)
    slots = {name_at.get(key, key): each for key, each in state["state"].items()}
    kind = type(optimizer).__name__
    return {**state, "state": slots, "param_groups": groups, "class": kind, "others": others}


def state_of(part: Any, epoch: int | None = 0, step: int = 0) -> Any:
    """The state of `part`. By the progress, ctorch's loaders tell a paused pass from one ended."""
    return part._state_at(epoch, step) if hasattr(part, "_state_at") else part.state_dict()


def _scheduler_state(scheduler: Any) -> dict[str, Any]:
    updates = scheduler._news() if isinstance(scheduler, LRScheduler) else [0, 0]
    return {"class": type(scheduler).__name__, "state": scheduler.state_dict(), "updates": updates}


def _device_streams() -> dict[str, Tensor]:
    return {
        str(where): generator.get_state()
        for where, generator in default_generators().items()
        if where is not HOST and backend_for(where.type).holds_values
    }
