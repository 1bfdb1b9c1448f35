"""A release promises the names that its user docs show, and those that PyTorch has too.

`public_names.txt` holds the latest release's promises; run this file at a release to write it anew.
A line gives a name, its positional parameters and, after `*`, its keywords. `_` stands for a
parameter whose position is promised but not its name, and `=` marks those that may be left out.
"""

import enum
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest
from support import ROOT

import ctorch

LIST = Path(__file__).with_name("public_names.txt")
MISSING = object()


def is_private(name):
    return any(part.startswith("_") for part in name.split("."))


def modules():
    yield ctorch
    for found in pkgutil.walk_packages(ctorch.__path__, "ctorch."):
        if not is_private(found.name) and not found.name.startswith("ctorch.frontend"):
            yield importlib.import_module(found.name)


def exported(module):
    names = dir(module) if module is ctorch else getattr(module, "__all__", [])
    return [name for name in names if not is_private(name) and name != "frontend"]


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


def find(path):
    """What a dotted path names, or `MISSING`. An attribute that only instances have gives None."""
    try:
        return pkgutil.resolve_name(path)
    except (AttributeError, ImportError):
        owner, _, name = path.rpartition(".")
        bases = getattr(find(owner), "__mro__", ())
        declared = (name in {**vars(base), **inspect.get_annotations(base)} for base in bases)
        return None if any(declared) else MISSING


def signature(path):
    """The signature of a function or class of ours; of a method, without `self`. Otherwise None."""
    value = find(path)
    if not (callable(value) and is_ours(value)):
        return None
    if inspect.isclass(value) and issubclass(value, BaseException | enum.Enum | str):
        return None
    owner, _, name = path.rpartition(".")
    found = inspect.signature(value)
    if inspect.isclass(cls := find(owner)) and is_function(inspect.getattr_static(cls, name)):
        first, *rest = found.parameters.values()
        return found if first.kind is first.VAR_POSITIONAL else found.replace(parameters=rest)
    return found


def words_in_the_user_docs():
    """Every identifier in the code that the manual and the examples show."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    pages = [page for page in pages if page.parent.name != "internals"]
    text = "".join(page.read_text() for page in pages if page.name != "cpu-kernels.md")
    code = re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL)
    code += [example.read_text() for example in ROOT.glob("examples/**/*.py")]
    return set(re.findall(r"\w+", " ".join(code)))


def parameters_in_pytorch(value):
    """Its parameters' names. Those of a built-in function are only in its docstring."""
    try:
        text = str(inspect.signature(value))
    except (TypeError, ValueError):
        text = ""
    return set(re.findall(r"\w+", f"{text} {value.__doc__}"))


def promises():
    """The lines of `public_names.txt` for the code and the docs as they are now."""
    shown = words_in_the_user_docs()
    for path in public_names():
        theirs = find(path.removeprefix("c"))
        if theirs is not MISSING:
            yield promise(path, shown | parameters_in_pytorch(theirs))
        elif shown.issuperset(path.split(".")) or is_shown_method(path, shown):
            yield promise(path, shown)


def is_function(value):
    """While a subclass of Tensor is in use, stand-ins hold Tensor's methods as `bare`."""
    return inspect.isfunction(getattr(value, "bare", value))


def is_shown_method(path, shown):
    """The docs call the methods of some classes, such as a request's, and never name the class."""
    return is_function(find(path)) and shown.issuperset(path.lower().split("."))


def promise(path, promised_words):
    if (found := signature(path)) is None:
        return path
    positional, keywords = [], []
    for each in found.parameters.values():
        is_named = each.name in promised_words and each.kind is not each.POSITIONAL_ONLY
        optional = "" if each.default is each.empty else "="
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            positional.append((each.name if is_named else "_") + optional)
        elif each.kind is each.KEYWORD_ONLY and (is_named or not optional):
            keywords.append(each.name + optional)
        elif each.kind is each.VAR_POSITIONAL:
            positional.append("...")
    return f"{path}({','.join(positional + ['*', *keywords] if keywords else positional)})"


def breach(promised, found):
    """Why the signature `found` refuses a call that the `promised` parameters allow, if it does."""
    before, _, after = promised.partition("*")
    positional, keywords = (re.findall(r"\w+=?", part) for part in (before, after))
    named = [each.rstrip("=") for each in positional + keywords if each.rstrip("=") != "_"]
    try:
        for name in named:
            found.bind_partial(**{name: name})
        bound = found.bind_partial(*(each.rstrip("=") for each in positional))
        if "..." not in before:  # what a star took may since have been written out
            required = [each for each in positional if not each.endswith("=")]
            found.bind(*required, **{each: None for each in keywords if not each.endswith("=")})
    except TypeError as error:
        return str(error)
    moved = [given for name, given in bound.arguments.items() if given in named and given != name]
    return f"{moved} moved" if moved else None


def test_the_released_promises_are_kept():
    broken = {}
    for line in LIST.read_text().split():
        path, _, parameters = line.partition("(")
        if find(path) is MISSING:
            broken[line] = "gone"
        elif parameters and (found := signature(path)) and (why := breach(parameters, found)):
            broken[line] = why
    assert broken == {}


@pytest.mark.parametrize(
    ("function", "is_kept"),
    [
        (lambda input, other, dim=0, *, out=None: None, True),
        (lambda input, renamed, dim=0, added=1, out=None, **more: None, True),
        (lambda input, other, dim=0: None, False),
        (lambda input, other, axis=0, *, out=None: None, False),
        (lambda input, other, added=1, dim=0, *, out=None: None, False),
        (lambda input, other, dim, *, out=None: None, False),
        (lambda input, other, dim=0, *, added, out=None: None, False),
        (lambda input, other, *, dim=0, out=None: None, False),
    ],
)
def test_a_signature_may_grow_but_not_shrink(function, is_kept):
    assert (breach("input,_,dim=,*,out=", inspect.signature(function)) is None) == is_kept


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
    # A promise outlasts the page that made it, so a line stays unless a new one replaces it.
    lines = {line.partition("(")[0]: line for line in [*LIST.read_text().split(), *promises()]}
    LIST.write_text("".join(f"{line}\n" for line in sorted(lines.values())))
