"""The handle that removes a registered hook."""

from ctorch.frontend.autograd.tracking import RemovableHandle

__all__ = ["RemovableHandle"]
