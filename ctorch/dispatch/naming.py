"""The name that ctorch goes by, which is "torch" while it stands in for PyTorch."""

import sys


def is_standing_in() -> bool:
    """Whether `import torch` has given ctorch in this process."""
    return sys.modules.get("torch") is sys.modules["ctorch"]


def package_name() -> str:
    """What dtypes and classes print before their own names. Libraries parse it."""
    return "torch" if is_standing_in() else "ctorch"
