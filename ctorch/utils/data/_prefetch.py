"""Moving batches to a device ahead of need."""

from __future__ import annotations

import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

from ctorch.dispatch import device as Device
from ctorch.dispatch import dtype
from ctorch.dispatch.devices import DeviceLike
from ctorch.dispatch.registry import Key, key_for
from ctorch.dispatch.streams import Stream, Streams
from ctorch.frontend.core import hardware
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.pytree import containers
from ctorch.frontend.ops.creation import empty
from ctorch.frontend.tensor import Tensor
from ctorch.utils.data._epoch import Progress
from ctorch.utils.data._holdings import Holdings
from ctorch.utils.data._iterator import LoaderIterator, iterate
from ctorch.utils.data._resuming.passes import Passes
from ctorch.utils.data._resuming.sites import Site
from ctorch.utils.data.dataloader import DataLoader


class Transfer:
    """A copy of `source` to `device` that runs in the background. It carries no gradient.

    The source must not change until `wait()` has returned or `ready()` has been true.
    """

    def __init__(self, source: Tensor, device: DeviceLike) -> None:
        if not isinstance(source, Tensor):
            raise TypeError(f"Transfer: expected a tensor, got {type(source).__name__}")
        destination = key_for(Device(device), source.dtype)
        self._source: Tensor | None = source.detach()
        self._version = source._version
        self._spoiled = False
        has_streams = source._key.backend.streams or destination.backend.streams
        self._copy = (_StreamCopy if has_streams else _ThreadCopy)(self._source, destination)

    def ready(self) -> bool:
        """Whether the copy has ended. This never waits."""
        done = self._copy.done()
        if done and self._source is not None:
            self._spoiled, self._source = self._source._version != self._version, None
        return done

    def wait(self) -> Tensor:
        """The copy, once it has ended. It is safe to use on the current stream."""
        copy = self._copy.result()
        if self.ready() and self._spoiled:
            raise RuntimeError(
                "Transfer: the source changed before the copy ended; call wait() before writing "
                "to it, or transfer a clone()"
            )
        return copy


class _ThreadCopy(Future[Tensor]):
    def __init__(self, source: Tensor, destination: Key) -> None:
        super().__init__()
        threading.Thread(target=self._run, args=(source, destination.device)).start()

    def _run(self, source: Tensor, destination: Device) -> None:
        try:
            self.set_result(source.to(destination, copy=True))
        except Exception as error:
            self.set_exception(error)


class _StreamCopy:
    """An upload runs on the device's copy stream. Any other copy follows the source's work."""

    def __init__(self, source: Tensor, destination: Key) -> None:
        self._streams = destination.backend.streams
        if (source_streams := source._key.backend.streams) is not None:
            stream = source_streams.current(source.device)
        else:
            stream = _copy_stream(destination.backend.streams, destination.device)
        with hardware.joining(stream):
            self._copy = source.to(destination.device, non_blocking=True, copy=True)
        self._ends = [stream.mark()]
        if self._streams is not None and stream.device is not destination.device:
            self._ends.append(self._streams.current(destination.device).mark())

    def done(self) -> bool:
        return all(end.is_done() for end in self._ends)

    def result(self) -> Tensor:
        for end in self._ends:
            end.synchronize()
        if self._streams is not None:
            self._streams.current(self._copy.device).keep(self._copy._handle)
        return self._copy


@cache
def _copy_stream(streams: Streams, device: Device) -> Stream:
    return streams.create(device, 0)


@dataclass
class _Queued:
    """A batch with transfers in place of its tensors, and the staging buffers that they read."""

    batch: Any = None
    buffers: list[Tensor] = field(default_factory=list)

    def wait(self) -> Any:
        return containers.tree_map_only(Transfer, Transfer.wait, self.batch)


@dataclass(slots=True)
class _Lookahead:
    """Where a pass stands. `inner` is the place of the loader's own pass, if it tells."""

    queue: deque[_Queued] = field(default_factory=deque)
    drained: bool = False  # the inner loader has nothing more
    cursor: int = 0
    inner: Progress | None = None
    delivered: _Queued | None = None  # the last batch

    def one_batch_back(self) -> _Lookahead:
        """Where the pass stood before its last batch."""
        assert self.delivered is not None
        return replace(self, queue=deque([self.delivered, *self.queue]), cursor=self.cursor - 1)


class PrefetchLoader:
    """The batches of `loader` on `device`, with up to `depth` more already on their way.

    Only the copies run in the background. Batches are made in the calling thread, or by the
    loader's workers, so that random draws keep a repeatable order.
    """

    def __init__(self, loader: Iterable[Any], device: DeviceLike, depth: int = 2) -> None:
        if isinstance(depth, bool) or not isinstance(depth, int) or depth < 1:
            raise ValueError(f"PrefetchLoader: depth must be a positive integer, got {depth!r}")
        self.loader: Any = loader
        self.device = Device(device)
        self.depth = depth
        self._free_buffers: defaultdict[dtype, list[Tensor]] = defaultdict(list)
        self._passes = Passes(Site())
        self._resumed: _Lookahead | None = None  # the saved pass that the next loop finishes

    @property
    def dataset(self) -> Any:
        """The dataset of the loader."""
        return self.loader.dataset

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        return iterate(self)

    def state_dict(self) -> dict[str, Any]:
        """The loader's state, and host copies of the batches that it gave but this has not."""
        return self._state_at(None, 0)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go back to `state_dict()`. If a pass was under way, the next loop finishes it."""
        self._go_back_to(state_dict)
        place = None if self._resumed is None else self._resumed.cursor
        self._passes = self._passes.restore(self, deepcopy(state_dict), place)

    def _go_back_to(self, state: Mapping[str, Any]) -> None:
        queue = deque(map(self._send, state["undelivered"]))
        self._stateful_loader().load_state_dict(state["loader"])
        if isinstance(self.loader, DataLoader):  # reading ahead, this one must tell the looks
            self.loader._passes = Passes(Site())
        lookahead = _Lookahead(queue, state["drained"], state.get("cursor", 0))
        self._resumed = None if state["finished"] else lookahead

    def _swap_restored_pass(self, new: tuple[Any, Any] | None) -> tuple[Any, Any]:
        """Replace the pass that the next loop finishes, and the loader's own."""
        old, (self._resumed, inner) = self._resumed, new or (None, None)
        return old, isinstance(self.loader, DataLoader) and self.loader._swap_restored_pass(inner)

    def _apart(self) -> PrefetchLoader:
        """A loader of the same objects, with no part in this one's passes."""
        inner = (
            self.loader._apart() if isinstance(self.loader, DataLoader) else deepcopy(self.loader)
        )
        return PrefetchLoader(inner, self.device, self.depth)

    def _holdings(self, others: Mapping[str, Any]) -> Holdings:
        if isinstance(self.loader, DataLoader):
            return self.loader._holdings(others)
        return Holdings(others, [])

    def _open_pass(self) -> _Pass:
        """The restored pass, or else a new one."""
        lookahead, self._resumed = self._resumed or _Lookahead(), None
        return _Pass(self, lookahead)

    def _state_at(self, epoch: int | None, step: int) -> dict[str, Any]:
        """The state for a checkpoint that has these counts."""
        progress, reading = self._passes.save(self, epoch, step)
        current = self._resumed or progress
        lookahead, loader = current or _Lookahead(), self._stateful_loader()
        if isinstance(loader, DataLoader):  # having read ahead, it cannot tell a look from a loop
            inner = loader._state_in(None if lookahead.drained else lookahead.inner)
        else:
            inner = loader.state_dict()
        return {
            "loader": inner,
            "undelivered": [
                containers.tree_map(_host_copy, queued.wait()) for queued in lookahead.queue
            ],
            "drained": lookahead.drained,
            "finished": current is None,
            "cursor": lookahead.cursor,
            "reading": reading,
        }

    def _mismatches(self, state_dict: Mapping[str, Any]) -> list[str]:
        if "undelivered" not in state_dict:
            return ["the saved state is not a PrefetchLoader's"]
        check = getattr(self.loader, "_mismatches", None)
        return check(state_dict["loader"]) if check else []

    def _stateful_loader(self) -> Any:
        if not (isinstance(self.loader, DataLoader) or hasattr(self.loader, "state_dict")):
            raise TypeError(
                f"PrefetchLoader: a {type(self.loader).__name__} has no state_dict(), so its place "
                "cannot be saved; wrap a DataLoader"
            )
        return self.loader

    def _send(self, batch: Any) -> _Queued:
        """Start moving `batch`. Its memory is the loader's to reuse as soon as this returns."""
        queued = _Queued()

        def send(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return leaf
            stays = key_for(self.device, leaf.dtype) is leaf._key
            if stays or leaf.device is not HOST or leaf.requires_grad:
                return leaf.to(self.device, copy=True)
            free, size = self._free_buffers[leaf.dtype], leaf.numel()
            buffer = free.pop(0) if free else None
            if buffer is None or len(buffer) < size:
                buffer = empty(size, dtype=leaf.dtype, pin_memory=True)
            queued.buffers.append(buffer)
            return Transfer(buffer[:size].view(leaf.shape).copy_(leaf), self.device)

        queued.batch = containers.tree_map(send, batch)
        return queued

    def _deliver(self, queued: _Queued) -> Any:
        batch = queued.wait()
        for buffer in queued.buffers:
            self._free_buffers[buffer.dtype].append(buffer)
        return batch


class _Pass:
    def __init__(self, owner: PrefetchLoader, lookahead: _Lookahead) -> None:
        self._owner, self.progress = owner, lookahead
        self._batches = iter(() if lookahead.drained else owner.loader)
        if isinstance(self._batches, LoaderIterator):
            lookahead.inner = self._batches.progress

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        owner, lookahead = self._owner, self.progress
        while not lookahead.drained and len(lookahead.queue) <= owner.depth:
            try:
                lookahead.queue.append(owner._send(next(self._batches)))
            except StopIteration:
                lookahead.drained = True
        if not lookahead.queue:
            raise StopIteration
        lookahead.cursor += 1
        lookahead.delivered = lookahead.queue.popleft()
        return owner._deliver(lookahead.delivered)


def _host_copy(leaf: Any) -> Any:
    return leaf.detach().to(HOST, copy=True) if isinstance(leaf, Tensor) else leaf
