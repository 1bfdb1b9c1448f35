"""What must happen when the process forks. On Windows it never does."""

import os
from collections.abc import Callable
from typing import Any


def at_fork(**hooks: Callable[[], object]) -> None:
    """Register `hooks`, which are the keywords of `os.register_at_fork`."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def hold_across_fork(lock: Any) -> None:
    """Take `lock` for each fork, so that no child inherits it from a thread that it lacks."""
    at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
