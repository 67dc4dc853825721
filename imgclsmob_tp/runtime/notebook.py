"""What differs in a Jupyter notebook."""

import html
import io
import sys
from typing import Any

from tqdm import tqdm


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules and "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


class NotebookBar(tqdm):
    """A bar that is redrawn in place, whatever is printed meanwhile. Unlike tqdm's own, it needs no widgets."""

    def __init__(self, **options: Any) -> None:
        self._output = sys.modules["IPython.display"].display({"text/plain": ""}, raw=True, display_id=True)
        text_only = "{desc} {n_fmt}/{total_fmt} [{elapsed}, {remaining} left{postfix}]"
        super().__init__(file=io.StringIO(), mininterval=0.5, bar_format=text_only, **options)

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        """tqdm clears a bar by showing an empty `msg`."""
        text = str(self) if msg is None else msg
        share = "" if self.total is None else f' value="{self.n}" max="{self.total}"'
        bar = f"<progress{share}></progress> {html.escape(text)}" if text else ""
        self._output.update({"text/html": bar, "text/plain": text}, raw=True)
