"""The default kind of compiled function, which runs its Python and defers its ops.

`_function` decides which calls to record. `_call` records one, as `_segment`s between graph breaks.
A segment follows the `_tape` of earlier ones, and runs as a program if it is one that came back.
"""

from ctorch.plan.deferred._function import DeferringFunction

__all__ = ["DeferringFunction"]
