"""Users' text, made safe for a terminal or a log."""


def printable(text: str) -> str:
    """Users' text with control characters escaped, so that it cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
