"""Reading the schemas by which `library.define` declares an op."""

from __future__ import annotations

import ast
import re
from inspect import Parameter, Signature
from keyword import iskeyword
from typing import Any

import ctorch

# Commas inside quotes and brackets do not part parameters.
_ITEM = re.compile(r"""(?:"[^"]*"|'[^']*'|\[[^\]]*\]|\([^)]*\)|[^,)])+|\)""")
_PARAMETER = re.compile(r"(?P<type>[^=]+?)\s*\b(?P<name>\w+)\s*(?:=\s*(?P<default>.+))?", re.S)


def parse(schema: str) -> tuple[Signature, dict[str, int]]:
    """The parameters of `schema`, and the position of each that it marks as written to."""
    parameters: list[Parameter] = []
    written = {}
    kind: Any = Parameter.POSITIONAL_OR_KEYWORD
    for item in map(str.strip, _ITEM.findall(schema.partition("(")[2])):
        if item == ")":
            break
        if item == "*":
            kind = Parameter.KEYWORD_ONLY
        elif item:
            found = _PARAMETER.fullmatch(item)
            if found is None:
                raise RuntimeError(f"define: {item!r} in {schema!r} needs a type and a name")
            if "!" in found["type"]:
                written[found["name"]] = len(parameters)
            # A schema may use Python's reserved words, which a parameter cannot be named.
            name = found["name"] + "_" * iskeyword(found["name"])
            default = _default(found["type"], found["default"])
            parameters.append(Parameter(name, kind, default=default))
    try:
        return Signature(parameters), written
    except ValueError as error:
        raise RuntimeError(f"define: {schema!r} is not a schema: {error}") from None


def _default(type_name: str, text: str | None) -> Any:
    if text is None:
        return Parameter.empty
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        if not hasattr(ctorch, text):  # as a dtype, a layout or a memory format would be
            raise RuntimeError(f"define: cannot read the default {text!r}") from None
        return getattr(ctorch, text)
    if (length := re.search(r"\[(\d+)\]", type_name)) and isinstance(value, int | float):
        value = [value] * int(length[1])
    if type_name.startswith("float") and value is not None:
        return list(map(float, value)) if isinstance(value, list) else float(value)
    return value
