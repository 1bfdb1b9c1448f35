"""The contract of a device that runs whole compiled models, and holds no tensors of its own.

Such a plugin gives its `Plugin` record a `model_compiler`. Data crosses as host arrays. The core
checks ports, shapes and dtypes, and changes no `Runner` while it runs.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from ctorch.dispatch.contract import HostArray
from ctorch.dispatch.dtypes import dtype as DType
from ctorch.dispatch.spec import Shape

Performance: TypeAlias = Literal["latency", "throughput"]
OpenShape: TypeAlias = tuple[int | None, ...]
# For each dimension of a padded value, the position of each of its real entries.
Places: TypeAlias = list[HostArray]


class Port(NamedTuple):
    """An input or output of a model. A size that is not fixed is None; so is an unknown `shape`."""

    name: str
    shape: OpenShape | None
    dtype: DType


@dataclass(frozen=True)
class CompileOptions:
    """How to compile. `properties` are the runtime's own.

    `input_shapes` leave a size open, as None, only for a device that `runs_open_sizes`.
    """

    device: str
    performance: Performance
    input_shapes: Sequence[OpenShape]
    cache_dir: Path | None
    properties: Mapping[str, Any]


class Runner(ABC):
    """The means to run a compiled model, once at a time. It may be dropped while it runs."""

    @abstractmethod
    def bind_input(self, index: int, array: HostArray) -> None:
        """Read an input from the very memory of a dense array, which is kept alive."""

    @abstractmethod
    def bind_output(self, index: int, array: HostArray) -> None:
        """Write an output to the very memory of a dense array, which is kept alive."""

    @abstractmethod
    def start(self) -> None:
        """Begin a run, and return at once. Raises if it refuses the inputs."""

    @abstractmethod
    def wait(self, timeout: float | None) -> bool:
        """Whether the run ended within `timeout` seconds. Raises if it failed. For any thread."""

    @abstractmethod
    def cancel(self) -> None:
        """Ask the run to stop early. For any thread."""

    @abstractmethod
    def output(self, index: int) -> HostArray:
        """An output of the last run, in memory that the next may overwrite."""

    @abstractmethod
    def reset_state(self) -> None:
        """Forget what the model carries from one run to the next."""

    def take_state(self, other: Runner) -> None:
        """Continue from the state of an idle runner of the same model, for other input shapes."""
        raise NotImplementedError("this device cannot move a model's state between buckets")


class Executable(ABC):
    """A model compiled for one device.

    The last of `outputs` are the new values of the inputs at the positions `written_inputs`.
    With `has_state`, a runner carries values from one run to the next.
    """

    inputs: Sequence[Port]
    outputs: Sequence[Port]
    optimal_request_count: int
    loaded_from_cache: bool
    written_inputs: Sequence[int] = ()
    has_state: bool = False

    @abstractmethod
    def create_runner(self) -> Runner:
        """A runner that is independent of the others."""


class ModelSource(ABC):
    """A model that has been read, and whose input shapes may still be open."""

    inputs: Sequence[Port]
    # Whether it compiles only for fixed shapes, even on a device that runs open sizes.
    needs_fixed_shapes: bool = False

    @abstractmethod
    def compile(self, options: CompileOptions) -> Executable:
        """Compile for the very device named. The result no longer needs the model's files."""

    def outputs_for(self, input_shapes: Sequence[OpenShape]) -> Sequence[Port]:
        """The outputs for inputs of these shapes, without compiling. Only buckets need this."""
        raise NotImplementedError("this device has no buckets; compile a model for each shape")

    def real_entries(self, shapes: Sequence[Shape], padded: Sequence[Shape]) -> Sequence[Places]:
        """Where each output for inputs of `shapes` lies in that for the same inputs, `padded`.

        Raises `ValueError` if padding at the inputs' ends would change it, whatever the value.
        """
        raise NotImplementedError("this device cannot pad; add a bucket for each shape")


class ModelCompiler(ABC):
    """A runtime that compiles models. Making one must be cheap: every device query does."""

    # What to call instead, for a user who moves a tensor to the device.
    usage: str

    @abstractmethod
    def targets(self) -> list[str]:
        """The runtime's names for the devices that it can compile for on this machine."""

    @abstractmethod
    def device_count(self) -> int:
        """How many of those are of the plugin's own device type."""

    @abstractmethod
    def resolve(self, device: str) -> str:
        """The target that `device` names, or a `DeviceUnavailableError` that lists them."""

    def runs_open_sizes(self, target: str) -> bool:
        """Whether one model that is compiled for `target` can take inputs of many shapes."""
        return False

    @abstractmethod
    def read(self, path: Path) -> ModelSource:
        """Read an existing file. Raises `ValueError` if it is damaged or not a model."""
