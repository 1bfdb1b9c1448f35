"""An extension for Griffe, which reads the source and so takes `zeros = op(...)` for a variable.

This gives each such function, and each method made in that way, its real signature and docstring.
"""

import inspect
import pkgutil

import griffe


def parameter(found):
    default = getattr(found.default, "__name__", repr(found.default))
    return griffe.Parameter(
        found.name,
        kind=griffe.ParameterKind[found.kind.name.lower()],
        default=None if found.default is found.empty else default,
    )


class RealSignatures(griffe.Extension):
    def on_attribute(self, *, attr, loader, **_):
        try:
            value = pkgutil.resolve_name(attr.path)
        except (AttributeError, ImportError):  # such as an attribute of instances
            return
        if not inspect.isfunction(value):
            return
        parameters = [parameter(each) for each in inspect.signature(value).parameters.values()]
        if attr.parent.is_class and parameters and "variadic" not in parameters[0].kind.value:
            parameters[0].name = "self"  # an op that serves as a method calls it `input`
        function = griffe.Function(attr.name, parameters=griffe.Parameters(*parameters))
        if text := inspect.getdoc(value):
            function.docstring = griffe.Docstring(text, parent=function)
        attr.parent.set_member(attr.name, function)
