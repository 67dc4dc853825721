"""Writing a draft of an export that passes the check. An int8 one is repaired where it falls short."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path

from imgclsmob_tp.models.exports.formats.format import BROKEN_AGREEMENT, Format
from imgclsmob_tp.models.exports.graphs.conversion import Conversion
from imgclsmob_tp.runtime.errors import RunError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.tf_import import stderr_held_back
from imgclsmob_tp.tools.export import LEAST_AGREEMENT
from imgclsmob_tp.tools.export.reference import Findings, Reference, error_in_words, least_agreement

_GOOD_AGREEMENT = 0.95  # below it, int8 is repaired, unless --min-agreement sets another bound
_SHARES_IN_FLOAT = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2)


def write_draft(
    format: Format, model: Conversion, reference: Reference, draft: Path, min_agreement: float | None
) -> Findings:
    """Raises RunError if the export agrees too little with the model, or is clearly worse."""
    # A float export is checked on a few images, of which one may be a tie.
    bound = min_agreement or (LEAST_AGREEMENT if model.quantize else BROKEN_AGREEMENT)
    try:
        if model.quantize == "int8":
            findings = _write_int8(format, model, reference, draft, min_agreement or _GOOD_AGREEMENT)
        else:
            findings = _write(format, model, reference, draft)
    except RunError as error:
        if not model.quantize:
            raise
        raise RunError(f"{error} {_remedy(format, model, reference, draft, bound)}") from None
    if not (shortfall := _shortfall(findings, bound)):
        return findings
    kept = min(math.floor(100 * least_agreement(findings)) / 100, LEAST_AGREEMENT - 0.01)
    anyway = f" To keep this file anyway, give --min-agreement {kept:.2f}." if kept >= BROKEN_AGREEMENT else ""
    if reference.has_drawn_images:
        anyway = " These images were drawn, and yours may fare better: name them with --data-dir."
    raise RunError(f"{shortfall}, so nothing was written. {_remedy(format, model, reference, draft, bound)}{anyway}")


def _shortfall(findings: Findings, bound: float) -> str | None:
    """Why the export does not pass. Whoever lowers the bound accepts a higher error too."""
    if (least := least_agreement(findings)) < bound:
        output = min(findings["agreements"], key=findings["agreements"].get)
        what = output.replace("_", " ") if output.endswith("answers") else f"{output!r} verdict"
        return (
            f"The export agrees with the model's {what} on {least:.1%} of {findings['samples']} images, where "
            f"{bound:.1%} is needed"
        )
    worse = [each for each in findings["errors"] if each["is_worse"]] if bound >= LEAST_AGREEMENT else []
    return f"The export is clearly worse: it has {error_in_words(worse[0])}" if worse else None


def _write(format: Format, model: Conversion, reference: Reference, draft: Path) -> Findings:
    with _quietly():
        format.write(model, draft)
    return reference.check(format, draft, bool(model.quantize))


def _write_int8(format: Format, model: Conversion, reference: Reference, draft: Path, goal: float) -> Findings:
    """More and more of the ops that lose most stay in float, until the goal is met. Otherwise the best try is kept."""
    with _quietly():
        quantiser = format.quantiser(model)

    tried: dict[int, tuple[Findings, bytes]] = {}  # by the number of ops in float
    faults = []

    def meets_goal(in_float: list[str]) -> bool:
        try:
            with _quietly():
                format.save(model, graph := quantiser.quantised(in_float), draft)
            findings = reference.check(format, draft, True)
        except RunError as error:  # such as a layer that gives only zeros, and so has no range
            faults.append(error)
            return False
        layers = dict.fromkeys(op.layer for name, op in quantiser.ops.items() if name in in_float)
        tried[len(in_float)] = findings | {"float_ops": len(in_float), "float_layers": list(layers)}, graph
        share = 100 * least_agreement(findings)
        log.info("With %d ops in float, int8 agrees with the model on %.1f%% of the images.", len(in_float), share)
        return not _shortfall(findings, goal)

    if not meets_goal([]):
        with _quietly():
            ranked = quantiser.ops_by_loss()
        *fewer, most = sorted({math.ceil(share * len(ranked)) for share in _SHARES_IN_FLOAT})
        # If even the most that may stay in float do not help, fewer are not worth the minutes.
        if meets_goal(ranked[:most]):
            for count in fewer:
                if meets_goal(ranked[:count]):
                    break
    if not tried:
        raise RunError(str(faults[-1]))

    def merit(count: int) -> tuple[bool, float]:
        return not _shortfall(tried[count][0], LEAST_AGREEMENT), least_agreement(tried[count][0])

    good = [count for count, (findings, _) in tried.items() if not _shortfall(findings, goal)]
    findings, graph = tried[min(good) if good else max(tried, key=merit)]
    with _quietly():
        format.save(model, graph, draft)
    return findings


def _remedy(format: Format, model: Conversion, reference: Reference, draft: Path, bound: float) -> str:
    """The milder options are tried in turn, so that the message names one that works."""
    if not model.quantize:
        return "Try another --format."
    for milder in format.quantisations[format.quantisations.index(model.quantize) + 1 :]:
        with suppress(RunError):
            findings = _write(format, replace(model, quantize=milder), reference, draft)
            if not _shortfall(findings, bound):
                return f"Use --quantize {milder}, which agrees on {least_agreement(findings):.1%}."
    return "Export the model without quantising it."


@contextmanager
def _quietly() -> Iterator[None]:
    with stderr_held_back(show_on_failure=False), redirect_stdout(io.StringIO()):
        yield
