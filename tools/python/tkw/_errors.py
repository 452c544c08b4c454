import warnings
from collections.abc import Sequence
from typing import NamedTuple


class Diagnostic(NamedTuple):
    severity: str
    """ "error", "warning", "remark", or "note", which belongs to the one before it."""
    kind: str
    file: str
    line: int
    column: int
    message: str
    remedy: str


def show(found: Diagnostic) -> None:
    """Passes a warning on to Python's `warnings`, with the line that it is about, if any."""
    if found.severity != "warning":
        return
    message = f"{found.message}; {found.remedy}" if found.remedy else found.message
    if found.file:
        warnings.warn_explicit(message, SyntaxWarning, found.file, found.line)
    else:
        warnings.warn(message, RuntimeWarning, stacklevel=1)


class Error(RuntimeError):
    """Any failure: also a bad module, a failure of the device, or a fault that the simulator found."""


class CompileError(Error):
    """A fault in the program. The message shows the source lines."""

    def __init__(self, message: str, diagnostics: Sequence[Diagnostic] = ()) -> None:
        super().__init__(message)
        self.diagnostics = list(diagnostics)

    def _render_traceback_(self) -> list[str]:
        """What IPython shows. The frames of Python would only hide the lines of the kernel."""
        return [str(self).rstrip()]


class ArgumentError(Error, TypeError, ValueError):
    """A fault in a call. Nothing was launched."""
