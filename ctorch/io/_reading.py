"""One reading of one file: what its caller asked for, its limits, and how it fails."""

from __future__ import annotations

import errno
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from ctorch.dispatch import DeviceUnavailableError, OutOfMemoryError, device
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.core.handles import spec_of
from ctorch.frontend.core.strides import with_like_gaps
from ctorch.frontend.ops.shape.conjugates import flipped
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.copying import rebuild_sparse_tensor
from ctorch.io._limits import VALUE_BYTES, Limits, UnreadableError

MapLocation: TypeAlias = DeviceLike | Mapping[Any, DeviceLike] | Callable[[Any, str], Any] | None


class Reading:
    """`size` is the number of bytes left in the file, and the rest are the arguments of `load`."""

    def __init__(
        self, size: int, map_location: MapLocation, weights_only: bool, encoding: str
    ) -> None:
        self.size = size
        self.weights_only = weights_only
        self.encoding = encoding
        self.limits = Limits(size, is_trusted=not weights_only)
        self._map_location = map_location
        self._callers_error: Exception | None = None

    def place(self, tensor: Tensor, saved_on: str) -> Tensor:
        """The host `tensor` where `map_location` wants it, by default on its former device."""
        device(saved_on)  # a bad name is the file's fault
        with self.callers_code():
            return _mapped(tensor, saved_on, self._map_location)

    def sparse_tensor(self, cls: Any, layout: Any, arguments: Any, requires_grad: Any) -> Tensor:
        """`rebuild_sparse_tensor`, whose checks take memory for each entry, within the limits."""
        parts = [each for each in arguments if isinstance(each, Tensor)]
        self.limits.tensors.spend(sum(8 * max((x.numel(), *x.shape[:1])) for x in parts))
        return rebuild_sparse_tensor(cls, layout, arguments, requires_grad)

    def flipped(self, base: Tensor) -> Tensor:
        """The conjugate or negative of `base`, whose memory and gaps count against the limits."""
        self.limits.values.spend(64 * VALUE_BYTES)
        self.limits.tensors.spend(base.nbytes + with_like_gaps(spec_of(base)).span_bytes)
        return flipped(base)

    @contextmanager
    def callers_code(self) -> Iterator[None]:
        """Mark a block whose errors are not the file's fault, so that they stay as they are."""
        try:
            yield
        except Exception as error:
            self._callers_error = error
            raise

    @contextmanager
    def reporting_damage(self) -> Iterator[None]:
        """Turn whatever a malformed file makes the readers raise into one refusal."""
        try:
            yield
        except (UnreadableError, MemoryError, OutOfMemoryError):
            raise
        except Exception as error:
            # A seek to an impossible offset is EINVAL. Other such errors are the system's.
            is_systems = isinstance(error, OSError) and error.errno != errno.EINVAL
            is_worded = isinstance(error, pickle.UnpicklingError) and str(error).startswith("load:")
            if is_systems or is_worded or error is self._callers_error:
                raise
            cause = f"{type(error).__name__}: {error!s:.200}"
            raise UnreadableError(f"is truncated or damaged ({cause})") from error
        finally:
            self._callers_error = None  # its traceback would keep the tensors alive


def _mapped(tensor: Tensor, saved_on: str, map_location: MapLocation) -> Tensor:
    destination: DeviceLike = saved_on
    if callable(map_location):
        moved = map_location(tensor, saved_on)
        if moved is not None:
            return moved
    elif isinstance(map_location, Mapping):
        destination = {str(old): new for old, new in map_location.items()}.get(saved_on, saved_on)
    elif map_location is not None:
        destination = map_location
    try:
        return tensor.to(device(destination))
    except DeviceUnavailableError as error:
        raise DeviceUnavailableError(
            f"load: a tensor belongs on {destination}, which is not available; pass "
            f"map_location='cpu' to load it here. {error}"
        ) from None
