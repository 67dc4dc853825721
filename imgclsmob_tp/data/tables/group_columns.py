"""Which columns of a table may hold groups, as far as their names and first rows tell."""

import re
from collections.abc import Iterable
from enum import IntEnum

from imgclsmob_tp.data.labels.texts import as_mark, is_decimal
from imgclsmob_tp.data.source import SPARE
from imgclsmob_tp.data.tables.columns import is_numbering, plain
from imgclsmob_tp.data.tables.table import Table, as_text

_ID = "id|ids|uid|uuid|no|nr|num|number|code|key|name"
SUBJECT_WORDS = "patient|subject|participant|person|individual|lesion|study|series|case|exam|video|clip|slide|specimen"
# What is said of an image, and is no thing that several images show.
_ATTRIBUTES = re.compile(
    r"site|sites|hospital|cent(er|re)|clinic|institution|lab|scanner|device|camera|sensor|machine|source|domain|batch"
    r"|country|city|state|region|zip|zipcode|postcode|postal|location|locali[sz]ation|lat|latitude|lon|lng|longitude"
    r"|sex|gender|age|race|ethnicity|weight|height|width|length|depth|size|area|price|cost|count|score|rating|bmi"
    r"|year|years|month|months|week|day|days|date|time|timestamp|hour|view|side|laterality|position|angle|channel"
    r"|frame|slice|x|y|z|[xy](min|max|1|2)|label|labels|class|classes|category|target|tags?|type|kind|grade|stage|level"
    r"|species|breed|variety|genus|family|order|taxon|wnid|synset|diagnosis|dx|colou?r|fold|split|annotator|author|rater"
    r"|licen[sc]e|url|caption|text|description|notes?|comments?|md5|sha|hash|mask|path|file|filename|annotation"
)
_COUNTERS = re.compile(rf"{_ID}|image|img|photo|picture|sample|row|shot|seq|rep|[a-z]")
_MOST_SPARE_COLUMNS = 8


class Sureness(IntEnum):
    """How sure a column's name alone is that it holds groups."""

    UNKNOWN = 0
    NUMBERED = 1  # it names ids of something
    SUBJECT = 2


def spare_columns(table: Table, taken: Iterable[int]) -> dict[str, int]:
    """The columns of a table that may hold groups, by role. Only all their cells can tell, so they are collected."""
    found = []
    for index in sorted({*range(len(table.header))} - {*taken}) if table.has_header and not table.is_pair else ():
        if (sureness := sureness_of(table.header[index])) is not None:
            cells = {as_text(row[index]) for row in table.head} - {""}
            is_measured = any(map(is_decimal, cells)) or all(as_mark(cell) is not None for cell in cells)
            found += [(-sureness, index)] if sureness > Sureness.UNKNOWN or not is_measured else []
    return {SPARE + plain(table.header[index]): index for _, index in sorted(found)[:_MOST_SPARE_COLUMNS]}


def names_subjects(title: str) -> bool:
    return sureness_of(title) == Sureness.SUBJECT


def subject_of(title: str) -> str:
    """`patient`, `patient_id` and `PatientID` are one thing."""
    return re.sub(f"(?<=.)(?:instance)?(?:{_ID})$", "", plain(title))


def may_count_images(title: str) -> bool:
    """Whether such a column may only number the images, and start again in each class."""
    return bool(_COUNTERS.fullmatch(subject_of(title)))


def sureness_of(title: str) -> Sureness | None:
    """None for a name that rules groups out."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", title)]
    subject = subject_of(title)
    if re.fullmatch(SUBJECT_WORDS, subject):
        return Sureness.SUBJECT
    is_said_of_image = _ATTRIBUTES.fullmatch(subject) or any(map(_ATTRIBUTES.fullmatch, words))
    if is_said_of_image or (is_numbering(title) and subject != "id") or subject == "duplicateof":
        return None
    is_id = (
        subject in ("group", "id")
        or re.search("(?<!val)id$", plain(title))
        or re.fullmatch(_ID, "".join(words[1:][-1:]))
    )
    return Sureness.NUMBERED if is_id or re.fullmatch(SUBJECT_WORDS, "".join(words[-1:])) else Sureness.UNKNOWN
