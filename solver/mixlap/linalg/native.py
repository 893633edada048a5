"""Pointers and SciPy's BLAS and LAPACK inside kernels. Importing this module loads numba."""

from __future__ import annotations

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic
from numpy import uint8

LEFT, RIGHT, LOWER, PLAIN, TRANSPOSED = (uint8(ord(letter)) for letter in "LRLNT")


def _type_at(_: Any, array: Any, offset: Any) -> Any:
    """A pointer into a contiguous array. Unlike a slice, it counts no references and wraps no index."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return builder.gep(data, [arguments[1]])

    return (types.CPointer(array.dtype)(array, types.intp), generate) if array.layout == "C" else None


at: Any = intrinsic(_type_at)


def _routine(library: str, name: str) -> Any:
    """A Fortran routine that takes its scalars by value. One from LAPACK returns its status."""
    # Linking by name, not by address, lets numba keep the caller on disk.
    symbol = f"mixlap_{name}"
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))

    def type_call(_: Any, *given: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            def reference(value: Any, kind: Any) -> Any:
                if isinstance(kind, types.Integer) and kind != types.uint8:
                    value = context.cast(builder, value, kind, types.int32)
                return (
                    value if isinstance(kind, types.CPointer) else cgutils.alloca_once_value(builder, value)
                )

            status = cgutils.alloca_once_value(builder, ir.IntType(32)(0))
            pointers = list(map(reference, cgutils.unpack_tuple(builder, arguments[0]), signature.args[0]))
            pointers += [status] * (library == "lapack")
            kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
            function = cgutils.get_or_insert_function(builder.module, kind, symbol)
            builder.call(function, [builder.bitcast(each, cgutils.voidptr_t) for each in pointers])
            return builder.load(status)

        return types.int32(types.StarArgTuple.from_types(given)), generate

    return intrinsic(type_call)


gemm, symm, syrk, trmm, trsm = (
    _routine("blas", f"d{name}") for name in ("gemm", "symm", "syrk", "trmm", "trsm")
)
lauum, potrf, trtri = (_routine("lapack", f"d{name}") for name in ("lauum", "potrf", "trtri"))
