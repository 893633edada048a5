"""Vector instructions for numba's intrinsics. Importing this module loads numba.

The vectors have any length. LLVM splits them into the registers that the processor has.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

WHOLE, _INDEX = ir.IntType(64), ir.IntType(32)
CACHE_LINE = 64
# Sums in flight, which hide the latency of a multiply-add.
SUM_BYTES = 512
_FLAGS = ("contract", "reassoc", "nsz")


class Emitter:
    """For one call of an intrinsic, whose first argument is an array of the real type to work in."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self._context, self.builder, self._kinds, self._arguments = (
            context,
            builder,
            signature.args,
            arguments,
        )
        self.real, self.bits = context.get_value_type(self._kinds[0].dtype), self._kinds[0].dtype.bitwidth

    def array(self, argument: int) -> Any:
        return self._context.make_array(self._kinds[argument])(
            self._context, self.builder, self._arguments[argument]
        )

    def picked(self, vector: Any, places: Any, other: Any = None) -> Any:
        mask = ir.VectorType(_INDEX, len(places))(list(places))
        return self.builder.shuffle_vector(vector, vector if other is None else other, mask)

    def spread(self, scalar: Any, count: int) -> Any:
        one = self.builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, _INDEX(0))
        return self.picked(one, [0] * count)

    def joined(self, vectors: list[Any]) -> Any:
        while len(vectors) > 1:
            places, pairs = range(2 * vectors[0].type.count), zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [self.picked(left, places, right) for left, right in pairs]
        return vectors[0]

    def folded(self, sums: list[Any], lanes: int) -> Any:
        """The total of these variables, and of their parts that are `lanes` long."""
        vector = self.joined([self.builder.load(own) for own in sums])
        while (count := vector.type.count) > lanes:
            halves = (self.picked(vector, range(start, start + count // 2)) for start in (0, count // 2))
            vector = self.builder.fadd(*halves)
        return vector

    def variable(self, value: Any) -> Any:
        return cgutils.alloca_once_value(self.builder, value)

    def zeros(self, count: int) -> Any:
        return self.variable(ir.VectorType(self.real, count)(None))

    def advanced(self, variable: Any, step: Any) -> Any:
        """Its value before the step."""
        value = self.builder.load(variable)
        self.builder.store(self.builder.add(value, step), variable)
        return value

    def entry(self, array: Any, offset: Any) -> Any:
        return self.builder.load(self.builder.gep(array.data, [offset]))

    def place(self, array: Any, offset: Any, count: int) -> Any:
        """`count` numbers of the flattened array."""
        return self.builder.bitcast(
            self.builder.gep(array.data, [offset]), ir.VectorType(self.real, count).as_pointer()
        )

    def load(self, place: Any) -> Any:
        return self.builder.load(place, align=self.bits // 8)

    def store(self, place: Any, value: Any) -> None:
        self.builder.store(value, place, align=self.bits // 8)

    def add_to(self, place: Any, left: Any, right: Any = None) -> None:
        term = left if right is None else self.builder.fmul(left, right, flags=_FLAGS)
        self.store(place, self.builder.fadd(self.load(place), term, flags=_FLAGS))


def _type_prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Asks for the cache line of the flattened array's entry."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        place = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [place.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [place, _INDEX(0), _INDEX(3), _INDEX(1)])
        return context.get_dummy_value()

    return types.void(array, types.int64), generate


prefetch: Any = intrinsic(_type_prefetch)
