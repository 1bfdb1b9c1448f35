"""Standing in for PyTorch, so that `import torch` gives ctorch.

The folder `search-path` holds a module `torch`, and the metadata that libraries read its version
from. A process that has that folder first on its path stands in when it imports `torch`, as does
one that has `plugins/torch_standin` installed. Children inherit the folder through PYTHONPATH.
"""

from __future__ import annotations

import importlib
import os
import sys
from pathlib import Path

from ctorch.dispatch.naming import is_standing_in

_SEARCH_PATH = str(Path(__file__).with_name("search-path"))


def stand_in() -> None:
    """Make `import torch` give ctorch from now on, in this process and in those that it starts.

    Call it before importing any library that uses PyTorch. It cannot be undone.
    """
    if sys.modules.get("torch") is not None and not is_standing_in():
        raise RuntimeError(
            "stand_in: PyTorch is already loaded, and a process can have only one `torch`. Restart "
            "Python, or the notebook's kernel, and call ctorch.stand_in() before any other import"
        )
    if _SEARCH_PATH not in sys.path:
        sys.path.insert(0, _SEARCH_PATH)
    pass_to_children()
    importlib.import_module("ctorch._standin.importing").install()


def pass_to_children() -> None:
    """Make `import torch` give ctorch in the processes that this one starts."""
    folders = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([_SEARCH_PATH, *folders]))
