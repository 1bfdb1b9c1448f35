"""The methods and attributes of complex tensors. Real ones have them too."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ctorch.dispatch import complex64, complex128
from ctorch.frontend.calling.mutation import in_place
from ctorch.frontend.ops import conversion
from ctorch.frontend.ops.linalg import products
from ctorch.frontend.ops.pointwise import complex_parts
from ctorch.frontend.ops.shape import conjugates, pairs
from ctorch.frontend.ops.spectral import short_time
from ctorch.frontend.tensor import host

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


class ComplexMethods:
    __slots__ = ()

    @property
    def real(self: Any) -> Tensor:
        """A view of the real parts. Assigning to it overwrites them."""
        return pairs.real(self)

    @real.setter
    def real(self: Any, value: Tensor | float) -> None:
        pairs.set_real(self, value)

    @property
    def imag(self: Any) -> Tensor:
        """A view of the imaginary parts. Assigning to it overwrites them."""
        return pairs.imag(self)

    @imag.setter
    def imag(self: Any, value: Tensor | float) -> None:
        pairs.set_imag(self, value)

    @property
    def mH(self: Any) -> Tensor:
        """The conjugate, with the last two dimensions swapped."""
        return conjugates.adjoint(self)

    @property
    def H(self: Any) -> Tensor:
        """The conjugate transpose of a matrix."""
        if self.ndim not in (0, 2):
            raise RuntimeError(f"H: needs a matrix, got {list(self.shape)}; for a batch use mH")
        return conjugates.adjoint(self)

    adjoint = conjugates.adjoint
    angle = complex_parts.angle
    conj = conjugates.conj
    conj_physical = complex_parts.conj
    conj_physical_ = in_place(complex_parts.conj)
    is_conj, is_neg = conjugates.is_conj, conjugates.is_neg
    isreal = complex_parts.isreal
    resolve_conj, resolve_neg = conjugates.resolve_conj, conjugates.resolve_neg
    sgn, sgn_ = complex_parts.sgn, in_place(complex_parts.sgn)

    vdot = products.vdot

    istft = short_time.istft
    stft = short_time.stft

    cdouble = conversion.caster(complex128)
    cfloat = conversion.caster(complex64)
    __complex__ = host.as_python(complex)
