"""Running a sweep's trials, as one of any number of workers."""

import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from imgclsmob_tp.config import Config
from imgclsmob_tp.config.recipes import find_config
from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.evaluation.reports.run_table import SHAPING
from imgclsmob_tp.formats.record import RecordedRequest
from imgclsmob_tp.formats.upgrade import earlier_requests
from imgclsmob_tp.runtime.errors import RunError, UserError, first_few
from imgclsmob_tp.runtime.extras import require
from imgclsmob_tp.runtime.hosts import find_hosts
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import guarded
from imgclsmob_tp.runtime.text import File, digest
from imgclsmob_tp.tools.sweeps.outcome import SweepResult, conclude
from imgclsmob_tp.tools.sweeps.space import Space, Values, folder_name, in_words
from imgclsmob_tp.tools.sweeps.sweep_folder import SweepFolder
from imgclsmob_tp.tools.sweeps.trials import Trials, request_with
from imgclsmob_tp.training.default_folder import naming_values
from imgclsmob_tp.training.request import keeping, with_absolute_paths

DEFAULT_TRIALS = 20


@guarded()
def sweep(
    config: Config, over: Mapping[str, str | Iterable[Any]], *, trials: int | None = None, recipe: File | None = None
) -> SweepResult:
    """`over` has a list of values for each setting, or a range such as "0.001:0.1:log". `recipe` is as --config."""
    file = find_config(Path(recipe)) if recipe else None
    return run_sweep(config.given(), file, Space.read(over.items()), trials)


def run_sweep(given: Values, file: Path | None, space: Space, count: int | None) -> SweepResult:
    """`count` is --trials."""
    given = {name: value for name, value in Config(**given).given().items() if name not in space.names}
    is_search = space.has_ranges or count is not None
    described = {"tuned": space.tuned, "repeats": space.repeats}

    base = request_with(given, file, {})
    folder = SweepFolder(base.save_dir or _default_folder(base, [described, is_search]))
    begun = folder.begun_request()
    kept = {name: value for name, value in (begun.kept_for(base) if begun else {}).items() if name not in space.names}
    base = keeping(base, kept, "sweep")
    _check(base, space, count)
    if is_search:
        require("optuna", "search", "A search, by a range or --trials,")
    else:
        _check_grid(given, file, space)
    seed = folder.open(
        _shaping(base.changed()), RecordedRequest.of(base), described if is_search else None, base.allow_changes
    )
    trials = Trials(given, file, folder, seed, kept)
    log.info("The sweep is in %s. The same command continues it, or joins it as another worker.", folder.path)
    candidates = _search(space, trials, count or DEFAULT_TRIALS) if is_search else _run_grid(space, trials)
    result = conclude(space, trials, candidates)
    if trials.errors:
        raise RunError(
            f"These trials failed: {first_few(trials.errors)}. The first says: {next(iter(trials.errors.values()))}"
        )
    if all(trials.has_diverged(space.runs_of(candidate)[0]) for candidate in candidates):
        raise RunError("Every candidate has diverged. Sweep lower rates.")
    return result


def _default_folder(base: Settings, space: list[Any]) -> Path:
    """It is named for what was asked, as a run's is."""
    names = (
        json.dumps([_shaping(naming_values(each)), *space], sort_keys=True) for each in (base, *earlier_requests(base))
    )
    folders = [Path("runs") / f"sweep-{digest(name)[:8]}" for name in names]
    return next((path for path in folders if SweepFolder(path).has_begun()), folders[0])


def _shaping(values: Values) -> Values:
    return {name: value for name, value in with_absolute_paths(values).items() if name in (*SHAPING, "recipe")}


def _check(base: Settings, space: Space, count: int | None) -> None:
    if count is not None and count < 1:
        raise UserError(f"--trials must be above 0, not {count}.")
    if count is not None and not space.tuned:
        raise UserError("--trials searches, and seeds and folds are only repeated. Leave it out, or add an --over.")
    if base.fake_data:
        raise UserError("--fake-data keeps no run, so there would be nothing to compare. Leave it out.")
    if find_hosts(base.hosts, base.rank):
        raise UserError(
            "Each trial of a sweep runs on one host. For more hosts, start the same command on each, without --hosts "
            "or TF_CONFIG; under Slurm, as a job array with one task a job."
        )


def _check_grid(given: Values, file: Path | None, space: Space) -> None:
    """A clash in the last trial is better heard of now than tomorrow."""
    for candidate in space.grid():
        try:
            request_with(given, file, space.runs_of(candidate)[0]).check_combination()
        except UserError as error:
            raise UserError(f"With {in_words(space.runs_of(candidate)[0])}: {error}") from None


def _run_grid(space: Space, trials: Trials) -> list[Values]:
    runs = [values for candidate in space.grid() for values in space.runs_of(candidate)]
    # Those that have begun come first, so that a change of the data is found before anything is trained on it.
    left = dict(sorted(enumerate(runs, start=1), key=lambda run: not trials.folder.run(run[1]).config.exists()))
    for _ in range(2):  # the second round takes up those whose worker has been killed meanwhile
        for number, values in list(left.items()):
            with ExitStack() as claim:
                with trials.folder.alone():
                    is_ours = claim.enter_context(trials.folder.claimed(f"trial-{folder_name(values)}"))
                if is_ours:
                    trials.run(left.pop(number), f"Trial {number} of {len(runs)}")
    return space.grid()


def _search(space: Space, trials: Trials, count: int) -> list[Values]:
    from imgclsmob_tp.tools.sweeps.search import Search

    search = Search(space, trials, count)
    search.run()
    if pruned := search.pruned():
        log.info("%d of the trials were pruned, and their runs are listed as stopped.", pruned)
    return search.candidates()
