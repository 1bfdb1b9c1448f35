"""An optimizer whose state is divided among the ranks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ctorch.distributed._group import Group, joined, peer
from ctorch.distributed._objects import gather_objects_as
from ctorch.distributed._replicas import broadcast_all, check_alike
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.pytree import containers
from ctorch.frontend.tensor import Tensor
from ctorch.optim.optimizer import Optimizer, ParamsT

__all__ = ["ZeroRedundancyOptimizer"]

_CALLER = "ZeroRedundancyOptimizer"
_BUCKET_BYTES = 25 << 20


class ZeroRedundancyOptimizer(Optimizer):
    """`optimizer_class(params, **defaults)`, where each rank updates a share of the parameters.

    A rank keeps only the state of its share, in `optim`, and sends the others its new values in
    `step`. The gradients must be the same on all, as under `DistributedDataParallel`.
    `parameters_as_bucket_view` is a speed hint.
    """

    def __init__(
        self,
        params: ParamsT,
        optimizer_class: Callable[..., Optimizer],
        process_group: Group = None,
        parameters_as_bucket_view: bool = False,
        overlap_with_ddp: bool = False,
        **defaults: Any,
    ) -> None:
        if overlap_with_ddp:
            raise NotImplementedError(
                f"{_CALLER}: overlap_with_ddp needs communication hooks, which ctorch lacks; leave "
                "it out, and call step() after the backward pass"
            )
        self.process_group = joined(_CALLER, process_group)
        self.rank, self.world_size = self.process_group.rank(), self.process_group.size()
        self._shares: list[list[Tensor]] = [[] for _ in range(self.world_size)]
        self._make_local = partial(optimizer_class, **defaults)
        self._is_consolidated = False
        super().__init__(params, {})
        self.defaults = self.optim.defaults

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Optimize more parameters, on every rank. Those that there are keep their owners."""
        super().add_param_group(param_group)
        params = param_group["params"]
        check_alike(
            _CALLER, self.process_group, ((f"parameter {n}", x) for n, x in enumerate(params))
        )
        # A frozen parameter has no state, so it weighs nothing.
        loads = [sum(x.numel() for x in share if x.requires_grad) for share in self._shares]
        for param in sorted(params, key=lambda each: -each.numel()):
            lightest = loads.index(min(loads))
            self._shares[lightest].append(param)
            loads[lightest] += param.numel() if param.requires_grad else 0
        own = set(self._shares[self.rank])
        local = _options(param_group) | {"params": [each for each in params if each in own]}
        if len(self.param_groups) == 1:
            self.optim: Optimizer = self._make_local([local])
        else:
            self.optim.add_param_group(local)
        _copy_options(self.optim, self)
        self._forget_consolidated()

    def step(self, closure: Callable[[], Any] | None = None, **kwargs: Any) -> Any:
        """Update this rank's share, and get the others'. Every rank must call it."""
        self.process_group.job.check_caller(_CALLER)
        self._forget_consolidated()
        _copy_options(self, self.optim)
        loss = self.optim.step(**kwargs) if closure is None else self.optim.step(closure, **kwargs)
        _copy_options(self.optim, self)
        for owner, share in enumerate(self._shares):
            live = [each.detach() for each in share if each.requires_grad or each.grad is not None]
            broadcast_all(f"{_CALLER}'s step", self.process_group, owner, live, _BUCKET_BYTES)
        return loss

    def consolidate_state_dict(self, to: int = 0) -> None:
        """Gather the whole state on the host of the group's rank `to`. Every rank must call it."""
        caller, params = "consolidate_state_dict", self._parameters()
        root = peer(caller, self.process_group, "dst", None, to)
        self._forget_consolidated()
        state = self.optim.state
        own = {place: state[param] for place, param in enumerate(params) if param in state}
        own = containers.tree_map(_on_host, own)
        for share in gather_objects_as(caller, own, self.process_group, root):
            self.state.update({params[place]: slots for place, slots in share.items()})
        self._is_consolidated = self.rank == root

    def state_dict(self) -> dict[str, Any]:
        """The whole state, as `optimizer_class` lists it. It loads on any number of ranks."""
        if not self._is_consolidated:
            raise RuntimeError(
                f"{_CALLER}: the state has not been consolidated on this rank since the last step. "
                f"Call consolidate_state_dict(to={self.rank}) on every rank first"
            )
        return super().state_dict()

    def _copy_for(self, param: Tensor, value: Any, name: Any = None) -> Any:
        return value  # `optim` copies its share, and the rest never reaches the device

    def _adopt_loaded(self) -> None:
        groups = [
            _options(whole) | {"params": local["params"]}
            for whole, local in zip(self.param_groups, self.optim.param_groups, strict=True)
        ]
        own = [each for each in self._shares[self.rank] if each in self.state]
        self.optim.load_state_dict(
            {
                "state": {id(each): self.state[each] for each in own},
                "param_groups": [each | {"params": [*map(id, each["params"])]} for each in groups],
            }
        )
        _copy_options(self.optim, self)
        self._forget_consolidated()

    def _forget_consolidated(self) -> None:
        self.state.clear()
        self._is_consolidated = False


def _options(group: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in group.items() if name not in ("params", "param_names")}


def _copy_options(source: Optimizer, target: Optimizer) -> None:
    for given, group in zip(source.param_groups, target.param_groups, strict=True):
        group.update(_options(given))


def _on_host(value: Any) -> Any:
    return value.to(HOST) if isinstance(value, Tensor) else value
