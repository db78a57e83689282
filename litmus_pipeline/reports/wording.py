"""Numbers, lists and commands, as every report words them."""

import shlex
from collections.abc import Sequence

from litmus_pipeline.model import limits
from litmus_pipeline.model.decision import Usage
from litmus_pipeline.model.text import printable
from litmus_pipeline.reports.blocks import Block, Paragraph


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def out_of(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,}"


def clipped(text: str, length: int = limits.NAME_LENGTH) -> str:
    return text if len(text) <= length else f"{text[:length]}... ({len(text) - length:,} more characters)"


def listed(items: Sequence[object], most: int = 5) -> str:
    words = [clipped(str(item)) for item in items[:most]]
    if len(items) > most:
        words.append(f"{len(items) - most:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def seeds_named(seeds: Sequence[int]) -> str:
    return f"seed{'s' * (len(seeds) != 1)} {listed(seeds)}"


def moment(date: str) -> str:
    """A UTC time in ISO 8601, to the minute."""
    return f"{date[:16].replace('T', ' ')} UTC"


def tokens(usage: Usage) -> str:
    """Empty if none were reported."""
    counts = {"in": usage.input_tokens, "out": usage.output_tokens}
    return ", ".join(f"{number:,} {way}" for way, number in counts.items() if number is not None)


def left_out(total: int, shown: int, noun: str, plural: str = "") -> list[Block]:
    return [Paragraph(f"Left out: {counted(total - shown, noun, plural)}.", aside=True)] * (total > shown)


def command(name: str, *arguments: str) -> str:
    """A line that is safe to paste into a shell, whatever a probe is called."""
    dashes = ["--"] * any(argument.startswith("-") for argument in arguments)
    return printable(shlex.join(["litmus", name, *dashes, *arguments]), keep="")
