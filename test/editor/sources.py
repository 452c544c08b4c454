"""Source to try the tools on, and a reading of it that owes nothing to the compiler's lexer."""

import re

from choices import Choices, Dice
from generator import generate
from harness import EXAMPLES, ROOT

PIECE = re.compile(
    r"""//[^\r\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|0[xX]\w+|(?:\d+(?:\.(?!\.)\d*)?|\.\d+)(?:[eE][-+]?\d+)?|\w+"""
    r"""|<<|>>|[-+*<>=!]=|&&|\|\||\.\.|\S""",
    re.DOTALL,
)
EXAMPLE_FILES = sorted([*EXAMPLES.rglob("*.tkw"), *(ROOT / "docs/examples").glob("*.tkw")])


def pieces(text):
    """Its tokens and comments."""
    return PIECE.findall(text)


def random_kernel(seed):
    return generate(Choices(Dice(seed)), "sm_90a", seed % 4 == 0).source()


def mangled(text, rng):
    """The same tokens, with other spaces and more comments between them."""
    rarity = rng.choice([2, 10, 50])
    spaces = [" "] * rarity + ["\n", "\n\n\n", "\t ", "\N{NO-BREAK SPACE}", " \n     "]
    comments = ["", "", " // é \N{GRINNING FACE}\n", "\n// own\n", " /* in */ ", "\n/* a\n   b */\n", " /* end */\n"]
    comments = [""] * rng.choice([10, 100, 10000]) + comments
    return "".join(
        piece + ("\n" if piece.startswith("//") else rng.choice(spaces)) + rng.choice(comments)
        for piece in pieces(text)
    )
