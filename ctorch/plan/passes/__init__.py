"""Functions from a plan to an equivalent one, for plan compilers to choose from."""

from ctorch.plan.passes._buffers import (
    Lifetime,
    assign_offsets,
    lifetimes,
    memory_of,
    spare_operands,
)
from ctorch.plan.passes._cleanup import merge_duplicates, remove_dead_code, simplify
from ctorch.plan.passes._constants import fold_constants
from ctorch.plan.passes._decomposing import decompose
from ctorch.plan.passes._expressions import express, is_expressible
from ctorch.plan.passes._folding import fold_batch_norm
from ctorch.plan.passes._fusion import (
    attach_epilogues,
    fuse,
    make_group,
    recompute,
    split_gradients,
    unfuse,
)
from ctorch.plan.passes._layouts import use_channels_last
from ctorch.plan.passes._rematerialize import shorten_lifetimes
from ctorch.plan.passes._tidying import tidy
from ctorch.plan.passes._writes import add_in_place, place_writes

__all__ = [
    "Lifetime",
    "add_in_place",
    "assign_offsets",
    "attach_epilogues",
    "decompose",
    "express",
    "fold_batch_norm",
    "fold_constants",
    "fuse",
    "is_expressible",
    "lifetimes",
    "make_group",
    "memory_of",
    "merge_duplicates",
    "place_writes",
    "recompute",
    "remove_dead_code",
    "shorten_lifetimes",
    "simplify",
    "spare_operands",
    "split_gradients",
    "tidy",
    "unfuse",
    "use_channels_last",
]
