"""Finding installed plugins, and loading each on its own so that one failure stays its own."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import pluggy

from ctorch.dispatch.contract import ENTRY_POINT_GROUP, Plugin, PluginError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

DISABLED_NAMES = frozenset(os.environ.get("CTORCH_DISABLE_PLUGINS", "").replace(",", " ").split())


class _Hooks:
    @pluggy.HookspecMarker("ctorch")(firstresult=True)
    def ctorch_plugin(self) -> Plugin | None:
        """Describe this plugin. Called once, when its device type is first used."""


@dataclass
class InstalledPlugin:
    """An entry point, named after its device type, and what came of loading it."""

    entry_point: EntryPoint
    plugin: Plugin | None = None
    error: Exception | None = None

    @property
    def device_type(self) -> str:
        return self.entry_point.name

    @property
    def distribution(self) -> str:
        found = self.entry_point.dist
        return self.entry_point.value if found is None else f"{found.name} {found.version}"

    @property
    def is_disabled(self) -> bool:
        """Whether CTORCH_DISABLE_PLUGINS names its module or distribution."""
        found, module = self.entry_point.dist, self.entry_point.module
        names = [module, module.partition(".")[0], *([found.name] if found else [])]
        return not {*map(_bare, names)}.isdisjoint(map(_bare, DISABLED_NAMES))

    def keep_error(self, error: Exception) -> None:
        """Keep it to show, with its frames as text: they would hold on to the caller's tensors."""
        import traceback

        error.add_note("".join(traceback.format_exception(error)).rstrip())
        error.__traceback__ = error.__cause__ = error.__context__ = None
        self.error = error

    def load(self) -> Plugin:
        manager = pluggy.PluginManager("ctorch")
        manager.add_hookspecs(_Hooks)
        manager.register(self.entry_point.load())
        manager.check_pending()
        plugin = manager.hook.ctorch_plugin()
        if not isinstance(plugin, Plugin):
            raise PluginError(
                f"{self.entry_point.value} has no ctorch_plugin hook that returns a Plugin"
            )
        if plugin.device_type != self.device_type:
            raise PluginError(
                f"the entry point is named {self.device_type!r}, but must be named after the "
                f"plugin's device type, {plugin.device_type!r}"
            )
        return plugin


def _bare(name: str) -> str:
    return name.lower().replace("-", "_").removeprefix("ctorch_")


@cache
def installed_plugins() -> tuple[InstalledPlugin, ...]:
    """Every installed plugin, in a stable order. Listing them imports none."""
    from importlib.metadata import entry_points

    found = sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda each: (each.name, each.value))
    return tuple(map(InstalledPlugin, found))
