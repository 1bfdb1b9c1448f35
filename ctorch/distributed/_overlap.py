"""Gradients that leave while the backward pass is still computing the others."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ctorch.distributed._collectives import ReduceOp, reduce_as
from ctorch.distributed._process_group import ProcessGroup
from ctorch.distributed._replicas import buckets, fingerprint
from ctorch.distributed._work import Work
from ctorch.frontend.core.modes import no_grad
from ctorch.frontend.ops.shape.joining import cat
from ctorch.frontend.tensor import Tensor

_CALLER = "DistributedDataParallel's backward pass"
# The first layers' gradients come last, and nothing is left to hide their transfer.
_LAST_BUCKET_BYTES = 1 << 20


def early_buckets(parameters: Sequence[Tensor], bucket_bytes: float) -> list[list[Tensor]]:
    """The buckets that are worth sending before the pass ends, in the order that they fill."""
    trained = [each for each in parameters if each.requires_grad]
    smallest = min(bucket_bytes, _LAST_BUCKET_BYTES)
    room, first = smallest - sum(x.nbytes for x in trained[:1]), 1
    while first < len(trained) and (room := room - trained[first].nbytes) >= 0:
        first += 1
    early = trained[first:]
    if sum(each.nbytes for each in early) < smallest:  # a thread would cost more than it hides
        return []
    return list(buckets(reversed(early), bucket_bytes))


class _Sent(NamedTuple):
    parameters: list[Tensor]
    flat: Tensor
    work: Work | None
    sources: list[tuple[int, int] | None]
    grads: list[Tensor | None]  # held so that their ids stay their own


class Overlap:
    """Averages copies of one pass's gradients, a bucket at a time, on the group's side channel.

    There the buckets cannot come between other collectives of the pass, wherever they fill on each
    rank. A bucket does not wait for the `unused` parameters. `finish` leaves out any gradient that
    changed after it was sent, so a wrong guess, or a pass that failed and is repeated, is harmless.
    """

    def __init__(
        self,
        group: ProcessGroup,
        number: int,
        parameters: Sequence[Tensor],
        planned: list[list[Tensor]],
        unused: Collection[Tensor],
    ) -> None:
        self._group, self._unsent = group, deque(planned)
        self._sent: list[_Sent] = []
        self.unused = {each for bucket in planned for each in bucket}
        self._awaited = self.unused.difference(unused)
        self._missing = self._missing_from_next()
        details = f"{fingerprint(parameters)} of model {number}, {len(planned)} early buckets"
        self._opening = group.start(_CALLER, details)
        self._hooks = [each.register_post_accumulate_grad_hook(self._note) for each in self.unused]
        group.side_user = self

    @property
    def has_failed(self) -> bool:
        """Whether the pass has raised because the ranks disagreed, so that nothing was sent."""
        return self._opening._error is not None and self._opening._is_collected

    def finish(self) -> tuple[dict[Tensor, Tensor], set[Tensor]]:
        """Each parameter's average, and the parameters whose gradient has changed here since."""
        while self._unsent:
            self._send()
        self.close()
        averages, changed = {}, set()
        for sent in self._sent:
            parts = sent.flat.split([each.numel() for each in sent.parameters])
            for parameter, part, source in zip(sent.parameters, parts, sent.sources, strict=True):
                averages[parameter] = part
                if source != _source(parameter):
                    changed.add(parameter)
        if failure := self._first_error():
            raise failure
        return averages, changed

    def close(self) -> None:
        """Stop listening, and wait for what was sent."""
        while self._hooks:
            self._hooks.pop().remove()
        self._group.side_user = None
        for work in self._works():
            work._transferred.wait()
            if work._error is None:
                work.wait()
            work._is_collected = True

    def _works(self) -> list[Work]:
        return [self._opening, *(each.work for each in self._sent if each.work)]

    def _first_error(self) -> BaseException | None:
        return next((work._error for work in self._works() if work._error), None)

    def _note(self, parameter: Tensor) -> None:
        self.unused.discard(parameter)
        self._awaited.discard(parameter)
        self._missing.discard(parameter)
        while self._unsent and not self._missing:
            self._send()

    def _missing_from_next(self) -> set[Tensor]:
        return self._awaited.intersection(self._unsent[0] if self._unsent else ())

    def _send(self) -> None:
        bucket, side = self._unsent[0], self._group.side
        assert side is not None
        side.timeout = self._group.timeout
        grads = [each.grad for each in bucket]
        with no_grad():
            flat = cat(
                [
                    each.new_zeros(each.numel()) if grad is None else grad.reshape(-1)
                    for each, grad in zip(bucket, grads, strict=True)
                ]
            )
            work = reduce_as(_CALLER, flat, ReduceOp.AVG, side, True, self._opening)
        self._sent.append(_Sent(bucket, flat, work, list(map(_source, bucket)), grads))
        self._unsent.popleft()
        self._missing = self._missing_from_next()


def _source(parameter: Tensor) -> tuple[int, int] | None:
    grad = parameter.grad
    return None if grad is None else (id(grad), grad._version)
