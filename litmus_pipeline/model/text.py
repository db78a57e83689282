"""Showing text that may be hostile."""


def printable(text: str, keep: str = "\n") -> str:
    """The text with escape codes and every other unprintable character spelled out, as `<U+001B>`."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in keep else f"<U+{ord(char):04X}>" for char in text)
