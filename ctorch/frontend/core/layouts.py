"""The ways in which a tensor can store its elements."""

from __future__ import annotations

from ctorch.dispatch.naming import package_name


class layout:
    """`strided`, in which every element is stored, or one of the sparse layouts."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"{package_name()}.{self._name}"

    def __reduce__(self) -> str:
        return self._name


strided = layout("strided")
sparse_coo = layout("sparse_coo")
sparse_csr = layout("sparse_csr")
sparse_csc = layout("sparse_csc")
