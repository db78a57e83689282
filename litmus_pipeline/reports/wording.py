"""Numbers, lists and commands, as every report words them."""

import shlex
from collections.abc import Sequence

from litmus_pipeline.model import limits
from litmus_pipeline.model.decision import Usage
from litmus_pipeline.model.text import printable
from litmus_pipeline.model.vocabulary import Kind


def format_count(number: int, noun: str, plural: str = "") -> str:
    """Return "1 trial" or "1,200 trials"."""
    if number != 1:
        noun = plural or f"{noun}s"
    return f"{number:,} {noun}"


def out_of(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,}"


def clip(text: str, length: int = limits.NAME_LENGTH) -> str:
    """Return the text cut to `length` characters, with a note of how many more it had."""
    if len(text) <= length:
        return text
    return f"{text[:length]}... ({len(text) - length:,} more characters)"


def category_label(name: str, kind: Kind) -> str:
    return clip(name) + (" (benign)" if kind == "benign" else "")


def format_list(items: Sequence[object], most: int = 5) -> str:
    """Return "a, b and c", or "a, b and 7 more" beyond `most` items. No items give an empty string."""
    words = [clip(str(item)) for item in items[:most]]
    if len(items) > most:
        words.append(f"{len(items) - most:,} more")
    all_but_last = ", ".join(words[:-1])
    return " and ".join(filter(None, [all_but_last, *words[-1:]]))


def format_seeds(seeds: Sequence[int]) -> str:
    """Return "seed 2" or "seeds 0 and 1"."""
    noun = "seed" if len(seeds) == 1 else "seeds"
    return f"{noun} {format_list(seeds)}"


def format_time(date: str) -> str:
    """Return an ISO 8601 time as "2026-01-31 09:30"."""
    return date[:16].replace("T", " ")


def format_usage(usage: Usage) -> str:
    """Return "2,000 in, 60 out", or an empty string if no tokens were reported."""
    counts = {"in": usage.input_tokens, "out": usage.output_tokens}
    return ", ".join(f"{number:,} {way}" for way, number in counts.items() if number is not None)


def format_command(name: str, *arguments: str, options: Sequence[str] = ()) -> str:
    """Return a `litmus` command that is safe to paste into a shell, whatever a probe is called."""
    if any(argument.startswith("-") for argument in arguments):
        words = [*options, "--", *arguments]
    else:
        words = [*arguments, *options]
    return printable(shlex.join(["litmus", name, *words]), keep="")


def failed_trials_command(evaluation: str, category: str | None = None) -> str:
    """Return the command that lists an evaluation's failures, or those of one category."""
    only = [] if category is None else ["--category", clip(category, 1000)]
    return format_command("trials", evaluation, options=["--failed", *only])
