"""Show characters that would otherwise steer a terminal, reorder a line or hide in it."""

import re

# Controls but the newline, direction overrides, invisible spaces and tags, and lone surrogates.
# Joiners and direction marks stay, since ordinary Persian, Hebrew and emoji need them.
_unprintable = re.compile(
    "[\x00-\x09\x0b-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2060-\u2069\ud800-\udfff\ufeff"
    "\U000e0000-\U000e007f]"
).sub


def printable(text: str) -> str:
    """`text` with each such character written as its escape, such as `\\x1b`."""
    return _unprintable(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")
