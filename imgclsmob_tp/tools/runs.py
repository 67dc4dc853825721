"""`runs`: the table of the runs in some folders."""

from collections.abc import Sequence
from pathlib import Path

from imgclsmob_tp.evaluation.reports.run_table import RunTable
from imgclsmob_tp.evaluation.reports.runs_page import RunList, write_runs_report
from imgclsmob_tp.evaluation.run_summary import read_runs
from imgclsmob_tp.runtime.errors import first_few
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import declare_output, guarded, optional_path, protect
from imgclsmob_tp.runtime.text import File


@guarded()
def tabulate_runs(places: Sequence[Path], report: Path | None, csv: Path | None, is_printed: bool = False) -> RunList:
    declare_output("--report", report)
    declare_output("--csv", csv)
    places = [place.expanduser() for place in places] or [Path("runs")]
    table = RunTable(read_runs(places))
    protect(*(path for run in table.runs for path in run.folder.files()))
    if is_printed:
        log.info("%s", table if table.runs else f"There are no runs in {first_few(places)}.")
    if csv:
        table.write_csv(csv)
    if report:
        write_runs_report(report, table)
    return RunList(table)


def list_runs(*folders: File, report: File | None = None, csv: File | None = None) -> RunList:
    """A dict for each run in or below those folders, or `runs`."""
    return tabulate_runs(list(map(Path, folders)), optional_path(report), optional_path(csv))
