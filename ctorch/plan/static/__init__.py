"""`compile(static=True)`, which captures a call once and replays it without its Python.

`_function` finds the `_recording` whose `_keys` fit a call, or has `_capture` make one. `_watching`
notes the tensors, modules and optimizers that stay live, and `_gradients` plans a backward pass.
"""

from ctorch.plan.static._function import StaticFunction

__all__ = ["StaticFunction"]
