import html
from typing import Any

from tkw._calls import Call, resolve
from tkw._native import Kernel


class Report:
    """What `tkwc explain` writes. It prints as text, and a notebook shows its page."""

    def __init__(self, text: str, page: str) -> None:
        self.text = text
        self.page = page
        """HTML that loads nothing else."""

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        # In a frame, its styles and the notebook's leave each other alone.
        style = "width: 100%; height: 80vh; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self.page)}"></iframe>'


def explain(kernel: Kernel, positional: tuple[Any, ...], named: dict[str, Any]) -> Report:
    kernel, values = resolve(kernel, positional, named)
    if all(value is None for value in values):
        return Report(*kernel._explain())
    return Report(*kernel._explain(*Call(kernel, values).values))
