"""Hadoop's ObjectWritable: a value after the name of its declared Java class.

Reading is led by the type that the protocol declares. A class name from the wire is only ever
compared with the expected one, so it loads no code, and nesting is as deep as the declaration.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ripstop.rpc.serialization.streams import DataInput, DataOutput

ANY_WRITABLE = "org.apache.hadoop.io.Writable"
_NULL = "org.apache.hadoop.io.ObjectWritable$NullInstance"
_COMPACT_ARRAY = "org.apache.hadoop.io.ArrayPrimitiveWritable$Internal"


class ClassMismatchError(ValueError):
    """The bytes may be sound, but they hold something other than what was declared."""

    def __init__(self, found: str, expected: str) -> None:
        super().__init__(f"found {found[:200]!r} where {expected} is declared")


@dataclass(frozen=True)
class JavaType(ABC):
    name: str
    """As `Class.getName` gives it."""
    nullable: bool = field(default=False, kw_only=True)

    def write(self, out: DataOutput, value: Any, *, compact: bool) -> None:
        """`compact` packs arrays of primitives, which Java does in arguments but not results."""
        if value is None and self.nullable:
            for name in ANY_WRITABLE, _NULL, self.name:
                out.write_string(name)
        else:
            self._write(out, value, compact)

    def read(self, data: DataInput) -> Any:
        declared = data.read_string()
        start = data.position
        if declared == ANY_WRITABLE and data.read_string() == _NULL:
            self._expect(data.read_string())
            if not self.nullable:
                raise ClassMismatchError("null", f"{self.name} without `| None`")
            return None
        data.position = start
        return self._read(declared, data)

    def _expect(self, declared: str) -> None:
        if declared != self.name:
            raise ClassMismatchError(declared, self.name)

    def _check(self, value: object, kinds: tuple[type, ...]) -> None:
        if not isinstance(value, kinds):
            wanted = " or ".join(kind.__name__ for kind in kinds)
            raise TypeError(f"{self.name} needs {wanted}, not {type(value).__name__}")

    @abstractmethod
    def _write(self, out: DataOutput, value: Any, compact: bool) -> None: ...

    @abstractmethod
    def _read(self, declared: str, data: DataInput) -> Any: ...


@dataclass(frozen=True)
class Primitive(JavaType):
    descriptor: str
    """Its letter in the name of an array class."""
    layout: str
    kinds: tuple[type, ...]

    def write_bare(self, out: DataOutput, values: Sequence[Any]) -> None:
        for value in values:
            self._check(value, self.kinds)
        numbers = map(ord, values) if self.name == "char" else values
        out.pack(f"{len(values)}{self.layout}", *numbers)

    def read_bare(self, data: DataInput, count: int) -> list[Any]:
        numbers = data.unpack(f"{count}{self.layout}")
        return list(map(chr, numbers) if self.name == "char" else numbers)

    def _write(self, out: DataOutput, value: Any, compact: bool) -> None:
        out.write_string(self.name)
        self.write_bare(out, [value])

    def _read(self, declared: str, data: DataInput) -> Any:
        self._expect(declared)
        return self.read_bare(data, 1)[0]


@dataclass(frozen=True)
class Plain(JavaType):
    """A class whose value follows its name directly: a String, an enum, a protobuf message."""

    kinds: tuple[type, ...]
    write_value: Callable[[DataOutput, Any], None]
    read_value: Callable[[DataInput], Any]

    def _write(self, out: DataOutput, value: Any, compact: bool) -> None:
        self._check(value, self.kinds)
        out.write_string(self.name)
        self.write_value(out, value)

    def _read(self, declared: str, data: DataInput) -> Any:
        self._expect(declared)
        return self.read_value(data)


@dataclass(frozen=True)
class Polymorphic(JavaType):
    """A Writable: the name of the concrete class comes after the declared one."""

    choices: tuple[Plain, ...]

    def _write(self, out: DataOutput, value: Any, compact: bool) -> None:
        self._check(value, tuple(kind for choice in self.choices for kind in choice.kinds))
        # The exact class first, so that a subclass, or a bool, is not sent as its base.
        exact = [choice for choice in self.choices if type(value) is choice.kinds[0]]
        fitting = exact or [choice for choice in self.choices if isinstance(value, choice.kinds)]
        out.write_string(self.name)
        fitting[0].write(out, value, compact=compact)

    def _read(self, declared: str, data: DataInput) -> Any:
        self._expect(declared)
        concrete = data.read_string()
        for choice in self.choices:
            if choice.name == concrete:
                return choice.read_value(data)
        raise ClassMismatchError(concrete, " or ".join(choice.name for choice in self.choices))


@dataclass(frozen=True)
class Array(JavaType):
    element: JavaType

    @classmethod
    def of(cls, element: JavaType) -> "Array":
        if isinstance(element, Primitive):
            return cls(f"[{element.descriptor}", element)
        if element.name.startswith("["):
            return cls(f"[{element.name}", element)
        return cls(f"[L{element.name};", element)

    def _write(self, out: DataOutput, value: Any, compact: bool) -> None:
        self._check(value, (list, tuple))
        if compact and isinstance(self.element, Primitive):
            _write_compact_header(out, self.element.name, len(value))
            self.element.write_bare(out, value)
            return
        out.write_string(self.name)
        out.write_int(len(value))
        for item in value:
            self.element.write(out, item, compact=compact)

    def _read(self, declared: str, data: DataInput) -> Any:
        if declared == _COMPACT_ARRAY and isinstance(self.element, Primitive):
            return self.element.read_bare(data, _read_compact_header(data, self.element.name))
        self._expect(declared)
        return [self.element.read(data) for _ in range(data.read_count())]


@dataclass(frozen=True)
class ByteArray(JavaType):
    """`byte[]` as `bytes`, with no Python object for each element."""

    name: str = "[B"
    _LABEL = b"\0\4byte"
    _STRIDE = len(_LABEL) + 1

    def _write(self, out: DataOutput, value: Any, compact: bool) -> None:
        self._check(value, (bytes, bytearray))
        if compact:
            _write_compact_header(out, "byte", len(value))
            out.write(value)
            return
        out.write_string(self.name)
        out.write_int(len(value))
        out.write(self._labelled(value))

    def _read(self, declared: str, data: DataInput) -> Any:
        if declared == _COMPACT_ARRAY:
            return data.read(_read_compact_header(data, "byte"))
        self._expect(declared)
        elements = data.read(data.read_count() * self._STRIDE)
        value = elements[len(self._LABEL) :: self._STRIDE]
        if self._labelled(value) != elements:
            raise ValueError("a byte array holds something other than bytes")
        return value

    def _labelled(self, value: bytes) -> bytes:
        elements = bytearray(self._LABEL + b"\0") * len(value)
        elements[len(self._LABEL) :: self._STRIDE] = value
        return bytes(elements)


def _write_compact_header(out: DataOutput, element: str, count: int) -> None:
    out.write_string(_COMPACT_ARRAY)
    out.write_string(element)
    out.write_int(count)


def _read_compact_header(data: DataInput, element: str) -> int:
    if (found := data.read_string()) != element:
        raise ClassMismatchError(f"{found}[]", f"{element}[]")
    return data.read_count()
