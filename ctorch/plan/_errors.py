"""What compiled functions and captures raise and warn of."""

from __future__ import annotations

from ctorch.frontend.core.lines import users_line


class CaptureError(RuntimeError):
    """Code that must become one plan does something that a plan cannot, such as reading values."""


class RecompileWarning(UserWarning):
    """A compiled function keeps changing or cannot be compiled, so it gains no speed."""


def refusal(cause: str, advice: str) -> CaptureError:
    """The error for what the user's present line does. `cause` is a clause, `advice` a sentence."""
    line = users_line()
    return CaptureError(f"{cause}, at {line}:\n    {line.text}\n{advice}")
