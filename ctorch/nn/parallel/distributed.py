"""`DistributedDataParallel`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from ctorch.dispatch import device
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.autograd.tracking import RemovableHandle
from ctorch.frontend.core.foreign import type_name
from ctorch.frontend.core.modes import is_exporting, is_grad_enabled
from ctorch.frontend.core.pytree import containers, is_record
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.module import Module
from ctorch.nn.parallel._pass_end import PassEnd

if TYPE_CHECKING:
    from ctorch.distributed._overlap import Overlap
    from ctorch.distributed._process_group import ProcessGroup

__all__ = ["DistributedDataParallel"]

_DEFAULT_BUCKET_MB = 25


class _Join(NamedTuple):
    divide_by_initial_world_size: bool
    throw_on_early_termination: bool


class _Exchange(NamedTuple):
    divisor: int  # what the sum of the gradients is divided by
    overlap: Overlap | None


class DistributedDataParallel(Module):
    """`module`, whose gradients are averaged over `process_group` in each backward pass.

    The group is by default all the ranks. Every rank starts from rank 0's parameters and buffers,
    unless `init_sync` is False. With `broadcast_buffers`, a forward call starts from rank 0's
    buffers, unless the call before it was under `no_grad` or `no_sync`; without it, they are never
    copied. Tensors travel in buckets of `bucket_cap_mb` MiB, by default 25, which leave as the pass
    fills them. With `device_ids`, inputs are moved to the module's device. It and `output_device`
    may name only that device.

    Unused parameters and changing graphs always work, so `find_unused_parameters` and
    `static_graph` are speed hints, as is `gradient_as_bucket_view`.
    """

    _join: _Join | None
    _subgroup: ProcessGroup | None = None  # None for the world, so that the model can be saved
    _number = 0  # tells the group's models apart
    _buffers_source = 0  # as in PyTorch, the highest rank once there has been a `join()` block
    require_forward_param_sync = True  # whether the next call starts from that rank's buffers

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[DeviceLike | int] | None = None,
        output_device: DeviceLike | int | None = None,
        *,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: Any = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        from ctorch.distributed import (
            _group,
            _replicas,
            _routes,
        )  # late: this sets RANK and its kin

        super().__init__()
        group = _group.joined("DistributedDataParallel", process_group)
        if not isinstance(module, Module):
            raise TypeError(f"DistributedDataParallel: expected a Module, got {type_name(module)}")
        megabytes = _DEFAULT_BUCKET_MB if bucket_cap_mb is None else bucket_cap_mb
        if not megabytes >= 0:
            raise ValueError(
                f"DistributedDataParallel: bucket_cap_mb cannot be negative, got {bucket_cap_mb}"
            )
        self.module = module
        self.device = _device_of(module, device_ids, output_device)
        self.device_ids = device_ids
        self.broadcast_buffers = broadcast_buffers
        self.bucket_bytes_cap = megabytes * 2**20
        self.require_backward_grad_sync = True
        self._subgroup = None if group is _group.GroupMember.WORLD else group
        self._start_listening()

        shared = self._shared_parameters() | self._shared_buffers()
        _replicas.check_alike("DistributedDataParallel", group, shared.items())
        self._number = next(group.model_numbers)
        group.open_side()
        if group.side is not None:  # now, because connecting waits for the other ranks
            for parameter in module.parameters():
                _routes.connect("DistributedDataParallel", group.side, parameter)
        if init_sync:
            _replicas.copy_from(group, 0, shared.values(), self.bucket_bytes_cap)

    @property
    def process_group(self) -> ProcessGroup:
        """The ranks that hold copies of the module."""
        from ctorch.distributed._group import joined

        return joined("DistributedDataParallel", self._subgroup)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call the module. To share its buffers, this waits for the others' next collective."""
        from ctorch.distributed._job import refuse_capture

        if is_grad_enabled():
            refuse_capture("DistributedDataParallel")
        self._watch.check()
        if self.device_ids:
            # A dataclass is passed as it is, since the module may change its fields.
            args, kwargs = containers.tree_map(self._moved, (args, kwargs), is_leaf=is_record)
        is_owed = not self._share_buffers()
        output = self.module(*args, **kwargs)
        averages = self.require_backward_grad_sync and is_grad_enabled()
        self.require_forward_param_sync = averages or is_owed
        if not averages:
            return output
        self._watch.start(self._shared_parameters().values())
        return self._pass_end.mark(output)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Keep the gradients of this block's forward calls local, until a later call's backward."""
        earlier, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = earlier

    @contextmanager
    def join(
        self,
        divide_by_initial_world_size: bool = True,
        enable: bool = True,
        throw_on_early_termination: bool = False,
    ) -> Iterator[None]:
        """Let the ranks make different numbers of backward passes in this block.

        A rank that has finished gives zero gradients until all have, and then gets the model of the
        last. Without `divide_by_initial_world_size`, averages are over those still training. With
        `throw_on_early_termination`, all raise as soon as one has finished instead. With
        `enable=False`, the block does nothing.
        """
        from ctorch.distributed import _replicas

        if not enable:
            yield
            return
        self._buffers_source = self.process_group.size() - 1
        self._join = _Join(divide_by_initial_world_size, throw_on_early_termination)
        try:
            yield
            group, cap, was_idle = self.process_group, self.bucket_bytes_cap, False
            while training := _replicas.training_ranks(group, None):
                was_idle = True
                if "forward" in training.values():
                    _replicas.copy_from(group, max(training), self._shared_buffers().values(), cap)
                else:
                    self._share_zeros(list(training))
            last, self.require_forward_param_sync = _replicas.last_rank(
                group, was_idle, self.require_forward_param_sync
            )
            shared = self._shared_parameters() | self._shared_buffers()
            _replicas.copy_from(group, last, shared.values(), cap)
        finally:
            self._join = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(("_watch", "_pass_end", "_exchange", "_unused"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._start_listening()

    def _start_listening(self) -> None:
        self._join = None
        self._watch = _Watch()
        self._pass_end = PassEnd(self._begin, self._share)
        self._exchange: _Exchange | None = None
        self._unused: set[Tensor] = set()  # in the last pass, and so probably in the next

    def _shared_parameters(self) -> dict[str, Tensor]:
        return self._unless_ignored(self.module.named_parameters())

    def _shared_buffers(self) -> dict[str, Tensor]:
        return self._unless_ignored(self.module.named_buffers() if self.broadcast_buffers else ())

    def _unless_ignored(self, named: Iterable[tuple[str, Tensor]]) -> dict[str, Tensor]:
        """Libraries list what each rank keeps to itself in an attribute that PyTorch reads."""
        ignored = set(getattr(self.module, "_ddp_params_and_buffers_to_ignore", ()))
        return {name: tensor for name, tensor in named if name not in ignored}

    def _share_buffers(self) -> bool:
        """Copy the buffers if that is due. Return False if the other ranks are not in this call."""
        from ctorch.distributed import _group, _job, _replicas

        buffers = self._shared_buffers().values()
        if not buffers or is_exporting() or not _group.has_peers(self._subgroup):
            return True
        _job.refuse_capture("DistributedDataParallel")  # even if they are due only in a replay
        if not self.require_forward_param_sync:
            return True
        group, source = self.process_group, self._buffers_source
        if self._join:
            source = max(_replicas.training_ranks(group, "forward"))
        elif not group.offer("DistributedDataParallel", f"the buffers of model {self._number}"):
            return False
        _replicas.copy_from(group, source, buffers, self.bucket_bytes_cap)
        return True

    def _begin(self) -> None:
        """Open an exchange, unless this pass has. One that a failed pass left open goes on."""
        from ctorch.distributed import _replicas

        self._watch.stop()
        overlap = self._exchange and self._exchange.overlap
        if overlap and overlap.has_failed:
            self._exchange = None
            overlap.close()
        if self._exchange is None:
            group = self.process_group
            self._open(self._join and list(_replicas.training_ranks(group, "backward")))

    def _open(self, training: list[int] | None) -> None:
        """Get ready for one pass's results. In a `join()` block, only `training` ranks have any."""
        from ctorch.distributed._overlap import Overlap, early_buckets

        group, parameters = self.process_group, list(self._shared_parameters().values())
        count, overlap = group.size(), None
        if self._join and training and len(training) < group.size():
            if self._join.throw_on_early_termination:
                raise RuntimeError(
                    "DistributedDataParallel: at least one rank exhausted inputs; only ranks "
                    f"{training} have more. throw_on_early_termination stops them all"
                )
            count = count if self._join.divide_by_initial_world_size else len(training)
        is_free = group.side is not None and group.side_user is None
        if is_free and (planned := early_buckets(parameters, self.bucket_bytes_cap)):
            overlap = Overlap(group, self._number, parameters, planned, self._unused)
        self._exchange = _Exchange(count, overlap)

    def _share(self) -> None:
        """Finish the exchange, now that all the gradients are there."""
        from ctorch.distributed import _replicas

        if self._exchange is None:  # a pass within this one has finished the first
            self._begin()
        assert self._exchange is not None
        (count, overlap), self._exchange = self._exchange, None
        group, cap = self.process_group, self.bucket_bytes_cap
        averages, changed = overlap.finish() if overlap else ({}, set())
        self._unused = overlap.unused if overlap else set()
        parameters = list(self._shared_parameters().values())
        _replicas.average_gradients(group, parameters, cap, count, averages, changed)

    def _share_zeros(self, training: list[int]) -> None:
        """Take part in a pass of the `training` ranks, and keep the gradients that are here."""
        own_grads = {each: each.grad for each in self.module.parameters()}
        for parameter in own_grads:
            parameter.grad = None
        try:
            self._open(training)
            self._share()
        finally:
            for parameter, grad in own_grads.items():
                parameter.grad = grad

    def _moved(self, value: Any) -> Any:
        return value.to(self.device) if isinstance(value, Tensor) else value


class _Watch:
    """Notices an update from gradients that no pass averaged, after which the ranks would drift."""

    def __init__(self) -> None:
        self._hooks: list[RemovableHandle] = []
        self._parameters: list[Tensor] = []
        self._versions: list[int] | None = None  # when the first such gradient came

    def start(self, parameters: Iterable[Tensor]) -> None:
        self._parameters = [each for each in parameters if each.requires_grad]
        self._hooks = [each.register_hook(self._notice) for each in self._parameters]

    def stop(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()
        self._versions = None

    def check(self) -> None:
        earlier = self._versions
        self.stop()
        if earlier is not None and earlier != [each._version for each in self._parameters]:
            raise RuntimeError(
                "DistributedDataParallel: the parameters were updated from gradients that were not "
                "averaged. Compute the loss from tensors that forward returns (alone, or held by "
                "containers or other objects), and call backward() without `inputs`. For local "
                "gradients, call the model under no_sync()"
            )

    def _notice(self, grad: Tensor) -> None:
        self._versions = self._versions or [each._version for each in self._parameters]


def _device_of(
    module: Module, device_ids: Sequence[DeviceLike | int] | None, output: DeviceLike | int | None
) -> device:
    places = [each.device for each in module.parameters() if each.requires_grad]
    if not places:
        raise RuntimeError(
            "DistributedDataParallel: no parameter requires a gradient, so there is nothing to "
            "average; use the module as it is"
        )
    for given in [*(device_ids or ()), *([] if output is None else [output])]:
        named = device(places[0].type, given) if isinstance(given, int) else device(given)
        for place in places:
            if named.type != place.type or named.index not in (None, place.index):
                raise ValueError(
                    f"DistributedDataParallel: device_ids or output_device names {given!r}, but a "
                    f"parameter is on {place}. Move the module first, or leave both out"
                )
    return places[0]
