"""An extension for Griffe, which reads the source and so takes `zeros = op(...)` for a variable.

This gives the functions, methods and properties that are made by assignment their real signatures
and docstrings, and describes the constants from their values. It looks only at the modules that
`api_pages.py` has imported.
"""

import enum
import inspect
import sys

import griffe

import ctorch


def spelling(default):
    if isinstance(default, enum.Enum):
        return f"{type(default).__name__}.{default.name}"
    if default is ctorch.default_generator:
        return "ctorch.default_generator"
    return getattr(default, "__name__", repr(default))


def parameter(found):
    return griffe.Parameter(
        found.name,
        kind=griffe.ParameterKind[found.kind.name.lower()],
        default=None if found.default is found.empty else spelling(found.default),
    )


def description(name, value):
    """Say what a constant is, or return None if it is no such thing."""
    if isinstance(value, ctorch.dtype):
        if name.rstrip("_") != value.name:
            return f"Another name for the dtype `{value.name}`."
        return f"A dtype whose elements take {8 * value.itemsize} bits."
    if isinstance(value, ctorch.layout | ctorch.memory_format):
        return f"A [`{type(value).__name__}`][ctorch.{type(value).__name__}]."
    if name.endswith("_DTYPES"):
        return f"The dtypes {', '.join(each.name for each in value)}."
    return f"The value `{value}`." if value is None or isinstance(value, float) else None


def add_member(owner, name, value, loader):
    text = None
    if isinstance(value, property):
        member = griffe.Attribute(name)
        member.labels.add("property")
    elif inspect.isfunction(value):
        found = inspect.signature(value).parameters.values()
        parameters = [parameter(each) for each in found if not each.name.startswith("_")]
        if owner.is_class and parameters and "variadic" not in parameters[0].kind.value:
            parameters[0].name = "self"  # an op that serves as a method calls it `input`
        member = griffe.Function(name, parameters=griffe.Parameters(*parameters))
    elif not owner.is_class and (text := description(name, value)):
        member = griffe.Attribute(name)
    else:
        return
    member.docstring = griffe.Docstring(
        text or inspect.getdoc(value) or "",
        parent=member,
        parser=loader.docstring_parser,
        parser_options=loader.docstring_options,
    )
    member.parent, owner.members[name] = owner, member


class RealSignatures(griffe.Extension):
    def on_module(self, *, mod, loader, **_):
        module = sys.modules.get(mod.path)
        for name in getattr(module, "__all__", ()):
            # A module's switches are properties of its class.
            add_member(mod, name, vars(type(module)).get(name, getattr(module, name)), loader)
        if mod.path == "ctorch":  # under its own key, every `bool` in the package would link to it
            mod.members["bool dtype"] = mod.members.pop("bool")

    def on_class(self, *, cls, loader, **_):
        found = getattr(sys.modules.get(cls.module.path), cls.name, object)
        for name, value in vars(found).items():
            if name[0] != "_" and (name not in cls.members or not cls.members[name].has_docstring):
                add_member(cls, name, value, loader)
