"""A release promises its public names and their parameters. Run this file to list them anew."""

import enum
import importlib
import inspect
import pkgutil
from pathlib import Path

import ctorch

LIST = Path(__file__).with_name("public_names.txt")
STARS = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}


def is_private(name):
    return any(part.startswith("_") for part in name.split("."))


def modules():
    yield ctorch
    for found in pkgutil.walk_packages(ctorch.__path__, "ctorch."):
        if not is_private(found.name) and not found.name.startswith("ctorch.frontend"):
            yield importlib.import_module(found.name)


def exported(module):
    if module is not ctorch:
        return getattr(module, "__all__", [])
    names = [name for name, value in vars(ctorch).items() if not inspect.ismodule(value)]
    return [name for name in (*names, *ctorch._HOMES) if not is_private(name)]


def is_ours(value):
    return (getattr(value, "__module__", None) or "").partition(".")[0] == "ctorch"


def members(cls, listed):
    """What a class defines or inherits, but for what it has from a class that is listed itself."""
    inherited = {name for base in cls.__mro__[1:] if base in listed for name in dir(base)}
    own = {
        name
        for base in filter(is_ours, cls.__mro__)
        for name in [*vars(base), *inspect.get_annotations(base)]
    }
    return sorted(name for name in own - inherited if not is_private(name))


def public_names():
    names = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in modules()
        for name in exported(module)
    }
    homes = {}
    for name in sorted(names, key=lambda name: (name.count("."), name)):
        if inspect.isclass(names[name]) and is_ours(names[name]):
            homes.setdefault(names[name], name)
    for cls, home in homes.items():
        names |= {
            f"{home}.{name}": inspect.getattr_static(cls, name, None)
            for name in members(cls, homes)
        }
    return names


def listing():
    """A line for each name, with the names of its parameters."""

    def parameters(value):
        value = getattr(value, "__func__", value)
        if not (inspect.isfunction(value) or inspect.isclass(value)) or not is_ours(value):
            return ""
        if inspect.isclass(value) and issubclass(value, BaseException | enum.Enum):
            return ""
        found = inspect.signature(value).parameters.values()
        return f"({','.join(STARS.get(each.kind, each.name) for each in found)})"

    return {name + parameters(value) for name, value in public_names().items()}


def test_the_names_are_those_on_the_list():
    listed, found = set(LIST.read_text().split()), listing()
    assert sorted(listed - found) == [], "no public name or parameter may be removed"
    assert sorted(found - listed) == [], "make these private, or run this file to list them"


def test_every_name_has_a_docstring():
    def needs_one(value):
        kinds = property | staticmethod | classmethod
        return (
            isinstance(value, kinds)
            or inspect.ismodule(value)
            or (callable(value) and is_ours(value))
        )

    def text(value):
        # A class must not get by on the text of its base, or the one that a dataclass makes up.
        own = vars(value).get("__doc__") if inspect.isclass(value) else inspect.getdoc(value)
        return own and not own.startswith(f"{getattr(value, '__name__', '?')}(")

    names = public_names()
    assert [name for name, value in names.items() if needs_one(value) and not text(value)] == []


if __name__ == "__main__":
    LIST.write_text("".join(f"{name}\n" for name in sorted(listing())))
