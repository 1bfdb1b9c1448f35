"""Execution plans: `compile` and `Graph` make them, and a device's plugin makes them fast."""

from ctorch.frontend.core.storage import Stamp, note_write, stamp_of
from ctorch.plan import ops, passes
from ctorch.plan._builder import Builder, rewrite
from ctorch.plan._capture import capture
from ctorch.plan._eager import run_node, viewed
from ctorch.plan._entry import compile
from ctorch.plan._errors import CaptureError, RecompileWarning
from ctorch.plan._graph import Graph, TensorSpec, tensor_spec
from ctorch.plan._ir import Node, Plan, Value, map_values, values_in
from ctorch.plan._program import Program
from ctorch.plan._replay import PortableProgram

__all__ = [
    "CaptureError",
    "Graph",
    "RecompileWarning",
    "TensorSpec",
    "compile",
    "ops",
    "tensor_spec",
    # For plan compilers and exporters
    "Builder",
    "Node",
    "Plan",
    "PortableProgram",
    "Program",
    "Stamp",
    "Value",
    "capture",
    "map_values",
    "note_write",
    "passes",
    "rewrite",
    "run_node",
    "stamp_of",
    "values_in",
    "viewed",
]
