"""Every file that a command writes or deletes goes through this package, which lets none of the user's be lost."""

from imgclsmob_tp.runtime.outputs.copies import link_or_copy, set_aside
from imgclsmob_tp.runtime.outputs.files import (
    PARTIAL_FILES,
    append_lines,
    atomic_write,
    draft_of,
    drop_unfinished_line,
    optional_path,
    remove,
    write_bytes,
    write_text,
)
from imgclsmob_tp.runtime.outputs.guard import WouldReplace, declare_output, guarded, protect, unprotect
from imgclsmob_tp.runtime.outputs.receipts import disown, is_unedited_output
from imgclsmob_tp.runtime.outputs.streams import binary_output, csv_output, text_output

__all__ = [
    "PARTIAL_FILES",
    "WouldReplace",
    "append_lines",
    "atomic_write",
    "binary_output",
    "csv_output",
    "declare_output",
    "disown",
    "draft_of",
    "drop_unfinished_line",
    "guarded",
    "is_unedited_output",
    "link_or_copy",
    "optional_path",
    "protect",
    "remove",
    "set_aside",
    "text_output",
    "unprotect",
    "write_bytes",
    "write_text",
]
