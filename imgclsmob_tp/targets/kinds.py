"""The kinds of target that --target can name, and how that flag is read."""

from __future__ import annotations

import re
from typing import NamedTuple

from imgclsmob_tp.config.setting import REPEAT_SEPARATOR
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.targets.class_target import ClassTarget
from imgclsmob_tp.targets.grade_target import GradeTarget
from imgclsmob_tp.targets.named_target import NamedTarget
from imgclsmob_tp.targets.number_target import NumberTarget

KINDS: dict[str, type[NamedTarget]] = {kind.kind: kind for kind in (ClassTarget, GradeTarget, NumberTarget)}


class Spec(NamedTuple):
    """One value of --target."""

    column: str
    kind: type[NamedTarget]
    order: tuple[str, ...]
    scale: str = ""

    @classmethod
    def read_all(cls, setting: str) -> list[Spec]:
        specs = []
        for text in map(str.strip, setting.split(REPEAT_SEPARATOR)):
            match = re.fullmatch(rf"(.*?):({'|'.join(KINDS)})(?:=(.*))?", text, re.DOTALL)
            column, kind, listed = match.groups() if match else (text, "class", None)
            scale = listed if listed in KINDS[kind].scales else ""
            order = () if listed is None or scale else tuple(name.strip() for name in listed.split(","))
            if not column or (
                order and (not KINDS[kind].takes_order or "" in order or len(set(order)) < max(2, len(order)))
            ):
                raise UserError(
                    f"--target {text!r} must be COLUMN or COLUMN:KIND, where KIND is one of {', '.join(KINDS)}. "
                    "Only a grade takes an order, of two or more different names, as in rust:grade=none,mild,severe. "
                    "Only a number takes a scale, as in price:number=log or price:number=linear."
                )
            specs.append(cls(column, KINDS[kind], order, scale))
        if len({spec.column for spec in specs}) < len(specs):
            raise UserError("--target names one column twice. Give each column once.")
        return specs
