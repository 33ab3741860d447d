"""Users' text: decoded from a file, and made safe for a terminal or a log."""

import json


def printable(text: str) -> str:
    """Users' text with control characters escaped, so that it cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def decode_text(data: bytes) -> str:
    """Reads UTF-8, UTF-16 or UTF-32, with or without a byte order mark, or else Windows-1252."""
    from bs4 import UnicodeDammit  # Slow to import, and many commands read no file.

    # The encodings are named, so that the result never rests on a statistical guess.
    encodings = [json.detect_encoding(data), "windows-1252"]
    return (data and UnicodeDammit(data, user_encodings=encodings).unicode_markup) or ""
