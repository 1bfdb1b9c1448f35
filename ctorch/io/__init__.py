"""Saving and loading values, and checkpoints from which a run resumes exactly."""

from ctorch.io._checkpoints.capture import (
    capture_checkpoint,
    clone_state,
    load_checkpoint,
    save_checkpoint,
)
from ctorch.io._checkpoints.restore import restore_checkpoint
from ctorch.io._files import load, save

__all__ = [
    "save",
    "load",
    "clone_state",
    "capture_checkpoint",
    "save_checkpoint",
    "load_checkpoint",
    "restore_checkpoint",
]
