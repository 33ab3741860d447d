"""From a Python annotation to the Java type that it stands for."""

from dataclasses import replace
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from google.protobuf.message import DecodeError, Message

from ripstop.rpc.serialization.streams import DataInput, DataOutput
from ripstop.rpc.transport.frames import delimited
from ripstop.rpc.writable.objects import (
    ANY_WRITABLE,
    Array,
    ByteArray,
    JavaType,
    Plain,
    Polymorphic,
    Primitive,
)
from ripstop.rpc.writable.values import BOOLEAN, DOUBLE, INT, STRING, VOID, JavaClass, Writable

_BUILT_IN: dict[Any, JavaType] = {
    NoneType: VOID,
    bool: BOOLEAN,
    int: INT,
    float: DOUBLE,
    str: STRING,
    bytes: ByteArray(),
}


def java_type(annotation: Any, java_class: str | None = None) -> JavaType:
    """Raises TypeError for an annotation that the engine cannot carry."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        for note in arguments[1:]:
            if isinstance(note, JavaType):
                return note
            if isinstance(note, JavaClass):
                java_class = note.name
        return java_type(arguments[0], java_class)
    if origin in (Union, UnionType):
        return _union(arguments, java_class)
    if origin is list:
        return Array.of(java_type(arguments[0]))
    if annotation in _BUILT_IN:
        return _BUILT_IN[annotation]
    if isinstance(annotation, type) and issubclass(annotation, Writable):
        return _writable(annotation, java_class)
    if isinstance(annotation, type) and issubclass(annotation, Enum | Message):
        if java_class is None:
            raise TypeError(
                f'name the Java class: Annotated[{annotation.__name__}, JavaClass("…")]'
            )
        if issubclass(annotation, Enum):
            return _enum(annotation, java_class)
        return _message(annotation, java_class)
    raise TypeError(f"the Writable engine cannot carry {annotation!r}")


def _union(members: tuple[Any, ...], java_class: str | None) -> JavaType:
    types = [java_type(member, java_class) for member in members if member is not NoneType]
    united = types[0]
    if len(types) > 1:
        writables = [member for member in types if isinstance(member, Polymorphic)]
        if len(writables) < len(types):
            raise TypeError("only Writables can share a union")
        choices = tuple(choice for member in writables for choice in member.choices)
        united = Polymorphic(java_class or ANY_WRITABLE, choices)
    if isinstance(united, Primitive):
        raise TypeError(f"Java's {united.name} cannot be None")
    return replace(united, nullable=NoneType in members)


def _writable(kind: type[Writable], declared: str | None) -> JavaType:
    if not hasattr(kind, "java_class"):
        raise TypeError(f"{kind.__name__} needs a java_class attribute")
    concrete = Plain(kind.java_class, (kind,), lambda out, value: kind.write(value, out), kind.read)
    return Polymorphic(declared or kind.java_class, (concrete,))


def _enum(kind: type[Enum], name: str) -> JavaType:
    def read(data: DataInput) -> Enum:
        constant = data.read_string()
        if constant not in kind.__members__:
            raise ValueError(f"{name} has no constant {constant[:200]!r}")
        return kind[constant]

    return Plain(name, (kind,), lambda out, value: out.write_string(value.name), read)


def _message(kind: type[Message], name: str) -> JavaType:
    def write(out: DataOutput, message: Message) -> None:
        if not message.IsInitialized():
            raise ValueError(f"{name} lacks a required field")
        out.write(delimited(message.SerializeToString()))

    def read(data: DataInput) -> Message:
        try:
            message = kind.FromString(data.read_delimited())
        except DecodeError as error:
            raise ValueError(f"{name} cannot be parsed: {error}") from None
        if not message.IsInitialized():
            raise ValueError(f"{name} lacks a required field")
        return message

    return Plain(name, (kind,), write, read)
