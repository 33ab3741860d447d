"""The Java types that a protocol's annotations can name."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self, TypeAlias

from ripstop.rpc.serialization.streams import DataInput, DataOutput
from ripstop.rpc.writable.objects import Plain, Polymorphic, Primitive


class Writable(ABC):
    """A value that lays out its own bytes, as the Java class named in `java_class` does."""

    java_class: ClassVar[str]

    @abstractmethod
    def write(self, out: DataOutput) -> None: ...

    @classmethod
    @abstractmethod
    def read(cls, data: DataInput) -> Self:
        """Raises ValueError for bytes that make no sense."""


@dataclass(frozen=True)
class JavaClass:
    """Names, inside `Annotated`, the Java class of an enum, a message or a union of Writables."""

    name: str


BOOLEAN = Primitive("boolean", "Z", "?", (bool,))
INT = Primitive("int", "I", "i", (int,))
DOUBLE = Primitive("double", "D", "d", (float, int))
STRING = Plain("java.lang.String", (str,), DataOutput.write_string, DataInput.read_string)
VOID = Plain("void", (type(None),), lambda out, value: None, lambda data: None, nullable=True)

Byte: TypeAlias = Annotated[int, Primitive("byte", "B", "b", (int,))]
Short: TypeAlias = Annotated[int, Primitive("short", "S", "h", (int,))]
Long: TypeAlias = Annotated[int, Primitive("long", "J", "q", (int,))]
Float: TypeAlias = Annotated[float, Primitive("float", "F", "f", (float, int))]
Char: TypeAlias = Annotated[str, Primitive("char", "C", "H", (str,))]


def _box(
    name: str,
    kinds: tuple[type, ...],
    write: Callable[[DataOutput, Any], None],
    read: Callable[[DataInput], Any],
) -> Polymorphic:
    """One of Hadoop's Writables that hold a single value, which is all that Python sees of it."""
    name = f"org.apache.hadoop.io.{name}"
    return Polymorphic(name, (Plain(name, kinds, write, read),))


def _number_box(name: str, kinds: tuple[type, ...], layout: str) -> Polymorphic:
    return _box(
        name, kinds, lambda out, value: out.pack(layout, value), lambda data: data.unpack(layout)[0]
    )


def _write_bytes(out: DataOutput, value: bytes) -> None:
    out.write_int(len(value))
    out.write(value)


def _read_bytes(data: DataInput) -> bytes:
    return data.read(data.read_int())


Text: TypeAlias = Annotated[str, _box("Text", (str,), DataOutput.write_text, DataInput.read_text)]
BytesWritable: TypeAlias = Annotated[
    bytes, _box("BytesWritable", (bytes, bytearray), _write_bytes, _read_bytes)
]
BooleanWritable: TypeAlias = Annotated[bool, _number_box("BooleanWritable", (bool,), "?")]
IntWritable: TypeAlias = Annotated[int, _number_box("IntWritable", (int,), "i")]
LongWritable: TypeAlias = Annotated[int, _number_box("LongWritable", (int,), "q")]
FloatWritable: TypeAlias = Annotated[float, _number_box("FloatWritable", (float, int), "f")]
DoubleWritable: TypeAlias = Annotated[float, _number_box("DoubleWritable", (float, int), "d")]
