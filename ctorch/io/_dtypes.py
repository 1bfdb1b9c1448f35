"""What each format calls each dtype. A file of one that ctorch lacks is refused by its name."""

from __future__ import annotations

from typing import NamedTuple

from ctorch.dispatch import dtype
from ctorch.dispatch.dtypes import dtype_named
from ctorch.io._limits import UnreadableError


class Spelling(NamedTuple):
    code: str  # in a safetensors header
    storage: str | None  # PyTorch's storage class, which its newer dtypes lack


SPELLINGS = {
    "bool": Spelling("BOOL", "BoolStorage"),
    "uint8": Spelling("U8", "ByteStorage"),
    "uint16": Spelling("U16", None),
    "uint32": Spelling("U32", None),
    "uint64": Spelling("U64", None),
    "int8": Spelling("I8", "CharStorage"),
    "int16": Spelling("I16", "ShortStorage"),
    "int32": Spelling("I32", "IntStorage"),
    "int64": Spelling("I64", "LongStorage"),
    "float8_e4m3fn": Spelling("F8_E4M3", None),
    "float8_e5m2": Spelling("F8_E5M2", None),
    "float8_e4m3fnuz": Spelling("F8_E4M3FNUZ", None),
    "float8_e5m2fnuz": Spelling("F8_E5M2FNUZ", None),
    "float8_e8m0fnu": Spelling("F8_E8M0", None),
    "float16": Spelling("F16", "HalfStorage"),
    "bfloat16": Spelling("BF16", "BFloat16Storage"),
    "float32": Spelling("F32", "FloatStorage"),
    "float64": Spelling("F64", "DoubleStorage"),
    "complex64": Spelling("C64", "ComplexFloatStorage"),
    "complex128": Spelling("C128", "ComplexDoubleStorage"),  # safetensors has no code for it
}
NAMES_BY_CODE = {each.code: name for name, each in SPELLINGS.items()}
NAMES_BY_STORAGE = {each.storage: name for name, each in SPELLINGS.items() if each.storage}


def stored_dtype(name: str, holder: str = "a tensor") -> dtype:
    """The dtype called `name`, which a file gives for `holder`."""
    try:
        return dtype_named(name)
    except TypeError:
        raise UnreadableError(f"holds {holder} in a dtype that ctorch lacks: {name}") from None
