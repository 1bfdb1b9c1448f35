"""What registering a hook returns."""

from ctorch.frontend.autograd.tracking import RemovableHandle

__all__ = ["RemovableHandle"]
