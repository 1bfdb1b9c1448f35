"""Recognising other frameworks' tensors, so that an error names them and says how to convert them.

Classes are told by the names of their modules, because the core imports no other framework.
"""

from __future__ import annotations

from ctorch.dispatch.naming import package_name

_FRAMEWORKS = {"torch": "PyTorch", "jax": "JAX", "jaxlib": "JAX", "cupy": "CuPy"}


def framework_of(value: object) -> str | None:
    """The name of the other framework that defines the class of `value`, or one of its bases."""
    for base in type(value).__mro__:
        package = base.__module__.partition(".")[0]
        if package != package_name() and (framework := _FRAMEWORKS.get(package)):
            return framework
    return None


def is_foreign_tensor(value: object) -> bool:
    """Whether `value` is a tensor of PyTorch, or an array of JAX or CuPy."""
    return hasattr(type(value), "__dlpack__") and framework_of(value) is not None


def type_name(value: object) -> str:
    """What an error calls the type of `value`. A bare "Tensor" or "Linear" would read as ours."""
    framework = framework_of(value)
    if framework is None:
        return type(value).__name__
    if is_foreign_tensor(value):
        return f"a {framework} tensor (ctorch.tensor() converts it)"
    return f"{framework}'s {type(value).__name__}"


def refuse_foreign_tensors(caller: str, *arguments: object) -> None:
    """Raise if there is a foreign tensor among `arguments`, or in a list or tuple among them."""
    for argument in arguments:
        if isinstance(argument, list | tuple):
            refuse_foreign_tensors(caller, *argument)
        elif is_foreign_tensor(argument):
            raise TypeError(
                f"{caller}: expected a ctorch tensor, got a {framework_of(argument)} tensor; copy "
                "it with ctorch.tensor(), or share its memory with ctorch.from_dlpack()"
            )
