"""A whole device from a compiler for a dialect of C: the kernels are generated here."""

from ctorch.dispatch.source.backend import SourceBackend
from ctorch.dispatch.source.dialect import Dialect
from ctorch.dispatch.source.memory import SourceArray

__all__ = ["Dialect", "SourceArray", "SourceBackend"]
