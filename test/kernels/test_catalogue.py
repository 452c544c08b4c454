"""The table in dsl-examples/README.md is complete and true, and the examples stay short."""

import re

from harness import EXAMPLES

LONGEST = 60
WHOLE_MODELS = {"programs/llama_decode.tkw": 199}
SOURCES = {str(path.relative_to(EXAMPLES)): path.read_text() for path in EXAMPLES.glob("*/*.tkw")}


def test_the_table_gives_every_example_and_its_lines():
    rows = re.findall(r"^\| \[.*?\]\((.*?)\) .* (\d+) \|$", (EXAMPLES / "README.md").read_text(), re.MULTILINE)
    assert {name: int(lines) for name, lines in rows} == {name: text.count("\n") for name, text in SOURCES.items()}


def test_no_example_is_long_or_has_inline_ptx():
    for name, text in SOURCES.items():
        assert text.count("\n") <= WHOLE_MODELS.get(name, LONGEST), name
        assert "ptx(" not in text, name
