"""Putting a checkpoint back into live objects: all of it, or if anything does not fit, none."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ctorch.dispatch import DeviceUnavailableError, device
from ctorch.frontend.core.modes import no_grad
from ctorch.frontend.ops.random.generator import Generator, generator_for, manual_seed
from ctorch.frontend.tensor import Tensor
from ctorch.io._checkpoints.capture import (
    Checkpoint,
    check_checkpoint,
    check_parts,
    clone_state,
    fingerprint,
    optimized,
    outline,
    state_of,
)
from ctorch.nn.modules._state import EXTRA_STATE
from ctorch.nn.modules.module import Module
from ctorch.optim._scheduler import LRScheduler
from ctorch.optim.optimizer import Optimizer
from ctorch.utils.data._streams import restore_streams


@dataclass(frozen=True)
class Progress:
    """The epoch and step at which a restored run continues, and the checkpoint's `extra`."""

    epoch: int
    step: int
    extra: Any


def restore_checkpoint(
    checkpoint: Checkpoint,
    model: Module,
    optimizer: Optimizer | None = None,
    *,
    loader: Any = None,
    generators: Mapping[str, Generator] | None = None,
    schedulers: Mapping[str, Any] | None = None,
    scaler: Any = None,
) -> Progress:
    """Return objects that were built like the captured ones to that moment, without gradients.

    `checkpoint` comes from `capture_checkpoint` or `load_checkpoint`, and the other arguments are
    those of `capture_checkpoint`. The result has the `epoch` and `step` to go on with, and `extra`.

    The default random streams go back too. A part that is not passed is not restored. If anything
    does not fit, the error names every mismatch and nothing changes.
    """
    check_checkpoint("restore_checkpoint", checkpoint)
    check_parts("restore_checkpoint", model, optimizer, loader, generators, schedulers, scaler)
    paths = _current_paths(checkpoint, model)
    mismatches = [
        *_model_mismatches(checkpoint, model, paths),
        *_optimizer_mismatches(checkpoint.optimizer, model, optimizer, paths),
        *_name_mismatches("generator", checkpoint.generators, generators),
        *_scheduler_mismatches(checkpoint.schedulers, schedulers),
        *_scaler_mismatches(checkpoint.scaler, scaler),
        *_loader_mismatches(checkpoint.loader, loader),
    ]
    if mismatches:
        heading = "restore_checkpoint: nothing was changed, because the checkpoint does not fit:"
        raise RuntimeError("\n\t".join([heading, *mismatches]))

    schedulers = schedulers or {}
    parts = [(each, checkpoint.schedulers[name]["state"]) for name, each in schedulers.items()]
    # The caller's own classes may still refuse their state, so the small parts can be undone.
    with contextlib.ExitStack() as undo:
        for part, state in [*parts, (scaler, checkpoint.scaler), (loader, checkpoint.loader)]:
            if part is not None:
                undo.callback(part.load_state_dict, clone_state(state_of(part)))
                part.load_state_dict(clone_state(state))
        _restore_model(checkpoint, model, paths)
        undo.pop_all()
    if optimizer is not None and checkpoint.optimizer is not None:
        _restore_optimizer(checkpoint.optimizer, model, optimizer, paths)
    for name, scheduler in schedulers.items():
        if isinstance(scheduler, LRScheduler):
            scheduler._set_news(checkpoint.schedulers[name]["updates"])
    _restore_random(checkpoint.random)
    for name, generator in (generators or {}).items():
        generator.set_state(checkpoint.generators[name])
    return Progress(checkpoint.epoch, checkpoint.step, clone_state(checkpoint.extra))


def _current_paths(checkpoint: Checkpoint, model: Module) -> dict[str, str]:
    """Map each saved tensor to its name in `model`. A shared one is found by any of its paths."""
    aliases, present = model.state_aliases(), model.state_dict().keys()
    paths = {}
    for saved in (*checkpoint.model, *checkpoint.frozen):
        others = (alias for alias, home in checkpoint.aliases.items() if home == saved)
        path = saved if saved in present else next(filter(present.__contains__, others), saved)
        paths[saved] = aliases.get(path, path)
    return paths


def _model_mismatches(
    checkpoint: Checkpoint, model: Module, paths: dict[str, str]
) -> Iterator[str]:
    first: dict[str, str] = {}
    for saved, path in paths.items():
        if first.setdefault(path, saved) != saved:
            yield f"{saved} and {first[path]} are one tensor here, and two in the checkpoint"
    aliases = model.state_aliases()
    live = {path: each for path, each in model.state_dict().items() if path not in aliases}
    for path in sorted(live.keys() & (checkpoint.aliases.keys() - first.keys())):
        del live[path]
        twin = checkpoint.aliases[path]
        yield f"{path} and {twin} are two tensors here, and one in the checkpoint"
    for saved, expected in checkpoint.frozen.items():
        yield from _frozen_mismatches(saved, expected, live.pop(paths[saved], None))
    kept = {path: checkpoint.model[old] for path, old in first.items() if old in checkpoint.model}
    yield from _tensor_mismatches("tensor", kept, live)


def _frozen_mismatches(path: str, saved: dict[str, str], live: Tensor | None) -> Iterator[str]:
    if live is None:
        yield f"tensor {path} is only in the checkpoint"
    elif outline(live) != saved["outline"]:
        yield from _difference(f"tensor {path}", saved["outline"], outline(live))
    elif live.is_meta or fingerprint(live) != saved:
        yield (
            f"frozen weight {path} has other values here, and the checkpoint holds only its "
            "checksum; load the weights that the run started from first"
        )


def _tensor_mismatches(
    kind: str, saved: Mapping[str, Tensor], live: Mapping[str, Tensor]
) -> Iterator[str]:
    yield from _name_mismatches(kind, saved, live)
    for name in filter(saved.__contains__, live):
        old, new = saved[name], live[name]
        if name.rpartition(".")[2] != EXTRA_STATE:  # which is the module's own to judge
            yield from _difference(f"{kind} {name}", outline(old), outline(new))


def _name_mismatches(kind: str, saved: Any, live: Any) -> Iterator[str]:
    if live is not None:
        yield from (f"{kind} {name} is not in the checkpoint" for name in live if name not in saved)
        yield from (
            f"{kind} {name} is only in the checkpoint" for name in saved if name not in live
        )


def _difference(subject: str, saved: Any, live: Any) -> Iterator[str]:
    if saved != live:
        yield f"{subject} is {saved} in the checkpoint and {live} here"


def _optimizer_mismatches(
    saved: Any, model: Module, optimizer: Optimizer | None, paths: dict[str, str]
) -> Iterator[str]:
    if optimizer is None:
        return
    if saved is None:
        yield "the checkpoint has no optimizer"
        return
    names, others = optimized(model, optimizer)
    yield from _difference("the optimizer", saved["class"], type(optimizer).__name__)
    yield from _difference("the number of groups", len(saved["param_groups"]), len(names))
    yield from _tensor_mismatches("parameter outside the model", saved["others"], others)
    for index, (group, members) in enumerate(zip(saved["param_groups"], names, strict=False)):
        earlier = dict.fromkeys(paths.get(name, name) for name in group["params"])
        yield from _name_mismatches(f"group {index}'s parameter", earlier, dict.fromkeys(members))


def _scheduler_mismatches(saved: Any, schedulers: Mapping[str, Any] | None) -> Iterator[str]:
    yield from _name_mismatches("scheduler", saved, schedulers)
    for name, each in (schedulers or {}).items():
        if name in saved:
            yield from _difference(f"scheduler {name}", saved[name]["class"], type(each).__name__)


def _scaler_mismatches(saved: Any, scaler: Any) -> Iterator[str]:
    if scaler is not None and saved is None:
        yield "the checkpoint has no scaler"
    elif scaler is not None:
        old, new = ("enabled" if state else "disabled" for state in (saved, scaler.state_dict()))
        yield from _difference("the scaler", old, new)


def _loader_mismatches(saved: Any, loader: Any) -> Iterator[str]:
    if loader is not None and saved is None:
        yield "the checkpoint has no loader"
    elif hasattr(loader, "_mismatches"):
        yield from (f"loader: {mismatch}" for mismatch in loader._mismatches(saved))


def _restore_model(checkpoint: Checkpoint, model: Module, paths: dict[str, str]) -> None:
    state: Any = OrderedDict((paths[saved], each) for saved, each in checkpoint.model.items())
    state._metadata = getattr(checkpoint.model, "_metadata", None)
    # Every path, for layers that load themselves; and extra state as a copy, which they may keep.
    state |= {alias: state[home] for alias, home in model.state_aliases().items() if home in state}
    state |= {path: clone_state(state[path]) for path in state if path.endswith(EXTRA_STATE)}
    model.load_state_dict(state, strict=not checkpoint.frozen)
    model.zero_grad()
    parameters = dict(model.named_parameters(remove_duplicate=False))
    for saved, requires_grad in checkpoint.requires_grad.items():
        if paths.get(saved) in parameters:
            parameters[paths[saved]].requires_grad_(requires_grad)
    for path, module in model.named_modules(remove_duplicate=False):
        module.training = checkpoint.training.get(path, module.training)


def _restore_optimizer(
    saved: dict[str, Any], model: Module, optimizer: Optimizer, paths: dict[str, str]
) -> None:
    names, others = optimized(model, optimizer)
    for name, param in others.items():
        with no_grad():
            param.copy_(saved["others"][name])
    # A state dict pairs its "params" with the optimizer's by order, whatever they are called.
    groups = [
        {**group, "params": members}
        for group, members in zip(saved["param_groups"], names, strict=True)
    ]
    slots = {paths.get(name, name): each for name, each in saved["state"].items()}
    rest = {key: each for key, each in saved.items() if key not in ("class", "others")}
    optimizer.load_state_dict({**rest, "state": slots, "param_groups": groups})
    optimizer.zero_grad()


def _restore_random(saved: dict[str, Any]) -> None:
    # Seeding covers the devices that had not drawn yet.
    manual_seed(Generator().set_state(saved["streams"]["ctorch"]).initial_seed())
    restore_streams(saved["streams"])
    for name, state in saved["devices"].items():
        with contextlib.suppress(DeviceUnavailableError):  # the run has moved to another machine
            generator_for("restore_checkpoint", device(name), None).set_state(state)
