"""`runs`: the table of the runs in some folders."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from imgclsmob_tp.evaluation.reports.run_table import RunTable
from imgclsmob_tp.evaluation.reports.runs_page import RunList, write_runs_report
from imgclsmob_tp.runs.storage.run_summary import read_runs
from imgclsmob_tp.runtime.errors import first_few
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import check_outputs


def list_runs(places: Sequence[Path], outputs: Mapping[str, Path], is_printed: bool = False) -> RunList:
    """`outputs` has a path for any of --csv and --report. Others, which the caller writes, are only checked here."""
    places = [place.expanduser() for place in places] or [Path("runs")]
    table = RunTable(read_runs(places))
    check_outputs(outputs, (path for run in table.runs for path in run.folder.files()))
    if is_printed:
        log.info("%s", table if table.runs else f"There are no runs in {first_few(places)}.")
    if "--csv" in outputs:
        table.write_csv(outputs["--csv"])
    if "--report" in outputs:
        write_runs_report(outputs["--report"], table)
    return RunList(table)
