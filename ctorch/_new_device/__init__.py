"""Writing the package of a new device, from the templates beside this file."""

from __future__ import annotations

import re
from importlib.resources import files
from pathlib import Path

from ctorch.dispatch import registry
from ctorch.dispatch.loader import installed_plugins

_LONGEST_NAME = 32


def write_package(name: str, parent: Path, *, compiles_c: bool) -> Path:
    """Write the device `name` into a new folder in `parent`, and return that folder.

    If it `compiles_c`, it starts as a `SourceBackend`, and otherwise with kernels on NumPy.
    """
    # The name becomes part of Python source, of a path and of a distribution's name.
    if not re.fullmatch(r"[a-z]([a-z0-9_]*[a-z0-9])?", name) or len(name) > _LONGEST_NAME:
        raise ValueError(
            f"new-device: {name!r} cannot name a device. Use up to {_LONGEST_NAME} lowercase "
            "letters, digits and inner underscores, starting with a letter"
        )
    plugins = [each.entry_point.module.removeprefix("ctorch_") for each in installed_plugins()]
    if name in (*registry.device_types(), *registry.install_hints, *plugins):
        raise ValueError(f"new-device: a device or plugin is named {name} already; choose another")
    folder = parent / f"{name}_device"
    if folder.exists():
        raise ValueError(f"new-device: {folder} exists already; move it, or choose another name")
    templates = {
        "pyproject.toml": "pyproject.toml.in",
        f"ctorch_{name}_device.py": "source_device.py.in" if compiles_c else "array_device.py.in",
        f"test_{name}_device.py": "test_device.py.in",
    }
    folder.mkdir(parents=True)
    for target, template in templates.items():
        text = files(__name__).joinpath(template).read_text(encoding="utf-8")
        (folder / target).write_text(text.replace("@name@", name), encoding="utf-8")
    return folder
