"""Hadoop's Writable engine: methods with Java's own types as parameters and results."""

from ripstop.rpc.serialization.streams import DataInput, DataOutput
from ripstop.rpc.writable.engine import VersionedProtocol
from ripstop.rpc.writable.values import (
    BooleanWritable,
    Byte,
    BytesWritable,
    Char,
    DoubleWritable,
    Float,
    FloatWritable,
    IntWritable,
    JavaClass,
    Long,
    LongWritable,
    Short,
    Text,
    Writable,
)
from ripstop.rpc.writable.versioned import ProtocolSignature

__all__ = [
    "BooleanWritable",
    "Byte",
    "BytesWritable",
    "Char",
    "DataInput",
    "DataOutput",
    "DoubleWritable",
    "Float",
    "FloatWritable",
    "IntWritable",
    "JavaClass",
    "Long",
    "LongWritable",
    "ProtocolSignature",
    "Short",
    "Text",
    "VersionedProtocol",
    "Writable",
]
