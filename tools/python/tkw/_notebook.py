"""TKW in IPython and Jupyter. Only they import this."""

import html
import shlex
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class
from IPython.core.magic_arguments import argument, magic_arguments
from IPython.display import DisplayHandle, display

import tkw
from tkw._tuning import Tuning, status_of


@magics_class
class TkwMagics(Magics):
    @magic_arguments()
    @argument("name", nargs="?", help="a variable for the module, in place of one for each of its kernels")
    @argument("-D", dest="defines", action="append", default=[], metavar="NAME=VALUE", help="as for tkwc")
    @argument("-I", dest="import_dirs", action="append", default=[], metavar="FOLDER", help="as for tkwc")
    @argument("--target", help="by default that of each call's GPU")
    @argument("--explain", action="store_true", help="show the report on each kernel")
    @cell_magic
    def tkw(self, line: str, cell: str) -> None:
        """Compiles the cell, and defines a variable for each of its kernels and programs."""
        try:
            words = shlex.split(line, comments=True)  # IPython's own splitting would leave the quotes in.
        except ValueError as error:
            raise UsageError(str(error)) from None
        options = self.tkw.parser.parse_args(words)
        if options.name and not options.name.isidentifier():
            raise UsageError(f"{options.name} cannot name a variable")
        if malformed := [each for each in options.defines if "=" not in each]:
            raise UsageError(f"-D takes NAME=VALUE, not {malformed[0]}")
        module = tkw.compile(
            "\n" + cell,  # So that messages count the line of the magic, as the notebook does.
            defines=dict(each.split("=", 1) for each in options.defines),
            import_dirs=options.import_dirs,
            target=options.target,
        )
        shell: Any = self.shell
        shell.push({options.name: module} if options.name else {kernel.name: kernel for kernel in module})
        if options.explain:
            display(*(kernel.explain() for kernel in module))


class ProgressBar:
    """One output of the cell, which each trial of a search rewrites."""

    def __init__(self) -> None:
        self.output = DisplayHandle()
        self.is_shown = False

    def __call__(self, tuning: Tuning) -> None:
        text = status_of(tuning, tuning.best)
        bar = f'<progress value="{len(tuning.trials)}" max="{tuning.planned}"></progress> {html.escape(text)}'
        show = self.output.update if self.is_shown else self.output.display
        show({"text/plain": text, "text/html": bar}, raw=True)
        self.is_shown = True
