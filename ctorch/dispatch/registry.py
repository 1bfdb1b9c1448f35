"""The plugins in use, and the table that maps (op, device, dtype) to their kernels."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

from ctorch.dispatch.contract import (
    API_VERSION,
    ENTRY_POINT_GROUP,
    Backend,
    DeviceUnavailableError,
    Kernel,
    MissingDtypeError,
    Plugin,
    PluginError,
)
from ctorch.dispatch.devices import device
from ctorch.dispatch.dtypes import bool_, dtype, int32, int64
from ctorch.dispatch.forking import hold_across_fork
from ctorch.dispatch.loader import DISABLED_NAMES, InstalledPlugin, installed_plugins
from ctorch.dispatch.meta import META, rule_kernels
from ctorch.dispatch.op import OPS, Op
from ctorch.dispatch.spec import Spec
from ctorch.dispatch.threads import default_thread_count

if TYPE_CHECKING:
    from ctorch.dispatch.inference import ModelCompiler

__all__ = [
    "backend_for",
    "device_types",
    "kernels_for",
    "model_compiler_for",
    "plugins_for",
    "register",
    "unregister",
    "without",
]

_lock = threading.RLock()
_plugins: dict[str, Plugin] = {META.name: META}
_loaded_types: set[str] = set()
_disabled = set(DISABLED_NAMES)
_thread_count: int | None = None

# What to tell a user who asks for a device type that no installed plugin serves.
install_hints: dict[str, str] = {}
# Called after the set of kernels has changed, by whoever caches a lookup.
change_listeners: list[Callable[[], None]] = []


def register(plugin: Plugin) -> None:
    """Put a plugin to use. Installed plugins need no call; they register on first use."""
    with _lock:
        _check(plugin, plugins_for(plugin.device_type))
        if plugin.backend and {bool_, int32, int64} - {*plugin.backend.dtypes} == {int64}:
            from ctorch.dispatch.int64_emulation import with_int64  # few devices need it

            plugin = with_int64(plugin)
        if plugin.set_num_threads is not None:
            plugin.set_num_threads(get_num_threads())
        _plugins[plugin.name] = plugin
        _announce_change()


def unregister(name: str) -> None:
    """Stop using the plugin called `name`."""
    with _lock:
        del _plugins[name]
        _announce_change()


@contextmanager
def without(*names: str) -> Iterator[None]:
    """Leave out the kernels of the named plugins, in all threads, to compare with the rest."""
    added = set(names) - _disabled
    _disabled.update(added)
    _announce_change()
    try:
        yield
    finally:
        _disabled.difference_update(added)
        _announce_change()


def is_disabled(name: str) -> bool:
    """Whether `without` or the variable CTORCH_DISABLE_PLUGINS leaves out a plugin's kernels."""
    return name in _disabled


def device_types() -> list[str]:
    """The device types that have a plugin, working or not. Listing them loads none."""
    installed = {each.device_type for each in installed_plugins()}
    return sorted(installed | {plugin.device_type for plugin in _plugins.values()})


def plugins_for(device_type: str) -> list[Plugin]:
    """The working plugins of a device type, highest priority first. Loads them if need be."""
    with _lock:
        if device_type not in _loaded_types:
            _loaded_types.add(device_type)
            try:
                _load(device_type)
            except BaseException:  # an interrupted import is tried again on the next use
                _loaded_types.discard(device_type)
                raise
        serving = [plugin for plugin in _plugins.values() if plugin.device_type == device_type]
    return sorted(serving, key=lambda plugin: -plugin.priority)


def backend_for(device_type: str) -> Backend:
    """The backend of a device type, or a `DeviceUnavailableError` that says why there is none."""
    for plugin in plugins_for(device_type):
        if plugin.backend is not None:
            return plugin.backend
    if compiler := model_compiler_for(device_type):
        raise DeviceUnavailableError(
            f"device {device_type!r} runs compiled models, but holds no tensors and does not "
            f"train. {compiler.usage}"
        )
    raise_unserved(device_type)


def model_compiler_for(device_type: str) -> ModelCompiler | None:
    """What compiles whole models for a device type, if any of its working plugins does."""
    compilers = (plugin.model_compiler for plugin in plugins_for(device_type))
    return next(filter(None, compilers), None)


def raise_unserved(device_type: str) -> NoReturn:
    """Say why no plugin serves a device type, and what to install."""
    failures = _failures(device_type)
    if failures:
        reasons = "; ".join(map(_describe_failure, failures))
        raise DeviceUnavailableError(
            f"device {device_type!r} is unavailable: {reasons}"
        ) from failures[0].error
    others = [each for each in device_types() if each != device_type]
    hint = install_hints.get(
        device_type,
        f"Check the spelling, or install a package with a {ENTRY_POINT_GROUP} entry point "
        f"named {device_type!r}",
    )
    raise DeviceUnavailableError(
        f"no plugin for device {device_type!r} is installed "
        f"(installed devices: {', '.join(others)}). {hint}"
    )


def kernels_for(op: Op, device_type: str, dtype: dtype) -> list[tuple[Plugin, Kernel]]:
    """The kernels that are offered a call, in turn. The decomposition comes after them."""
    plugins = [plugin for plugin in plugins_for(device_type) if plugin.name not in _disabled]
    listed = [
        (plugin, kernel)
        for plugin in plugins
        for kernel in _offered(plugin, op)
        if kernel.op == op.name and dtype in kernel.dtypes
    ]
    if listed or not op.pointwise or op.decomposition is None:
        return listed
    derived = [(each, each.derive_kernel(op)) for each in plugins if each.derive_kernel]
    return [(plugin, kernel) for plugin, kernel in derived if dtype in kernel.dtypes]


def _offered(plugin: Plugin, op: Op) -> Sequence[Kernel]:
    """The plugin's kernels, with those for `op` that follow from its backend."""
    if plugin is META:
        return rule_kernels(op)
    backend = plugin.backend
    if op.name != "restride" or backend is None or not backend.has_strided_views:
        return plugin.kernels

    def kernel_for(element: dtype) -> Kernel:
        def restride(input: Any, *attributes: Any) -> Any:
            spec = op.rule(Spec(input.shape, element, backend.strides(input)), *attributes)
            return backend.alias(input, spec, backend.allocation(input).offset)

        return Kernel(op.name, restride, [element])

    return [*plugin.kernels, *map(kernel_for, backend.dtypes)]


def get_num_threads() -> int:
    """The number of threads that CPU kernels use."""
    return _thread_count or default_thread_count()


def set_num_threads(count: int, /) -> None:
    """Set the number of threads that CPU kernels use, for the whole process."""
    global _thread_count
    if not isinstance(count, int) or count < 1:
        raise RuntimeError(f"set_num_threads: expected a positive integer, got {count!r}")
    with _lock:
        _thread_count = count
        for plugin in _plugins.values():
            if plugin.set_num_threads is not None:
                plugin.set_num_threads(count)


class Key:
    """One interned (device, dtype) pair, so that an identity test compares both at once."""

    __slots__ = ("device", "dtype", "backend")

    def __init__(self, device: device, dtype: dtype, backend: Backend) -> None:
        self.device = device
        self.dtype = dtype
        self.backend = backend

    def __str__(self) -> str:
        return f"{self.dtype.name} on {self.device}"


_keys: dict[tuple[device, dtype], Key] = {}


def key_for(where: device, element: dtype) -> Key:
    """The key of tensors made on `where`. A bare device name means the current device."""
    key = _keys.get((where, element))
    if key is not None:
        return key
    if not isinstance(element, dtype):
        raise TypeError(f"expected a dtype such as ctorch.float32, got {element!r}")
    backend = backend_for(where.type)
    count = backend.device_count()
    if (where.index or 0) >= count:
        raise DeviceUnavailableError(f"there is no device {where}: its plugin found {count}")
    if element not in backend.dtypes:
        held = ", ".join(each.name for each in backend.dtypes)
        raise MissingDtypeError(
            f"device {where} cannot hold {element.name}; convert to one of {held}"
        )
    current = backend.current_index()
    where = device(where.type, current if current is None or where.index is None else where.index)
    return _keys.setdefault((where, element), Key(where, element, backend))


class KernelTable(dict[Key, tuple[Callable[..., Any], ...]]):
    """The kernel functions of one op by key, looked up on first use."""

    def __init__(self, op: Op, *, accepting_out: bool = False) -> None:
        self._op = op
        self._accepting_out = accepting_out
        change_listeners.append(self.clear)

    def __missing__(self, key: Key) -> tuple[Callable[..., Any], ...]:
        with _lock:
            found = kernels_for(self._op, key.device.type, key.dtype)
            self[key] = functions = tuple(
                kernel.function
                for _, kernel in found
                if kernel.accepts_out or not self._accepting_out
            )
        return functions


def _load(device_type: str) -> None:
    for installed in installed_plugins():
        if installed.device_type == device_type and not (installed.plugin or installed.error):
            if installed.is_disabled:
                installed.error = PluginError("CTORCH_DISABLE_PLUGINS leaves it out")
                continue
            try:
                plugin = installed.load()
                register(plugin)
                installed.plugin = plugin
            except Exception as error:
                installed.keep_error(error)
    # With no backend, using the device raises these errors. With one, nothing else would.
    if any(plugin.backend for plugin in plugins_for(device_type)):
        for failed in (each for each in _failures(device_type) if not each.is_disabled):
            message = (
                f"running {device_type!r} without a plugin: {_describe_failure(failed)}. To leave "
                f"it out, set CTORCH_DISABLE_PLUGINS={failed.entry_point.module}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def _failures(device_type: str) -> list[InstalledPlugin]:
    return [each for each in installed_plugins() if each.device_type == device_type and each.error]


def _describe_failure(failed: InstalledPlugin) -> str:
    return f"{failed.distribution} failed to load ({type(failed.error).__name__}: {failed.error})"


def _check(plugin: Plugin, peers: list[Plugin]) -> None:
    if not 1 <= plugin.api_version <= API_VERSION:
        raise PluginError(
            f"plugin {plugin.name} was written for contract version {plugin.api_version}, and this "
            f"ctorch knows the versions from 1 to {API_VERSION}; upgrade ctorch"
        )
    if plugin.name in _plugins:
        raise PluginError(f"a plugin named {plugin.name} is registered already")
    if unknown := sorted({kernel.op for kernel in plugin.kernels} - OPS.keys()):
        raise PluginError(f"plugin {plugin.name} has kernels for unknown ops: {', '.join(unknown)}")
    for peer in peers:
        if plugin.backend and peer.backend:
            raise PluginError(
                f"plugins {peer.name} and {plugin.name} both bring a backend for "
                f"{plugin.device_type!r}; uninstall one"
            )
    claimed: dict[tuple[str, dtype], str] = {}
    for rival in (*(peer for peer in peers if peer.priority == plugin.priority), plugin):
        for kernel in rival.kernels:
            for element in kernel.dtypes:
                if (kernel.op, element) in claimed:
                    raise PluginError(
                        f"{kernel.op} on {element.name} has kernels of equal priority from "
                        f"{claimed[kernel.op, element]} and {rival.name}; change one's priority"
                    )
                claimed[kernel.op, element] = rival.name


def _announce_change() -> None:
    with _lock:
        backends = [plugin.backend for plugin in _plugins.values()]
        for pair in [pair for pair, key in _keys.items() if key.backend not in backends]:
            del _keys[pair]
        for listener in change_listeners:
            listener()


hold_across_fork(_lock)
