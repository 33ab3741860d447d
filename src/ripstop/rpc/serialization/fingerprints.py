"""The hashes by which Java knows a method and an interface, in wrapping 32-bit arithmetic."""

from collections.abc import Iterable

from ripstop.rpc.serialization.streams import utf16_units


def method_fingerprint(name: str, parameters: Iterable[str], result: str) -> int:
    """`parameters` and `result` are the names of Java classes."""
    fingerprint = _string_hash(name) + 31 * _string_hash(result)
    for parameter in parameters:
        fingerprint = 31 * fingerprint ^ _string_hash(parameter)
    return _int32(fingerprint)


def protocol_fingerprint(method_fingerprints: Iterable[int]) -> int:
    return _fold(1, sorted(method_fingerprints))


def _string_hash(text: str) -> int:
    return _fold(0, map(ord, utf16_units(text)))


def _fold(total: int, numbers: Iterable[int]) -> int:
    for number in numbers:
        total = _int32(31 * total + number)
    return total


def _int32(number: int) -> int:
    return (number + 2**31) % 2**32 - 2**31
