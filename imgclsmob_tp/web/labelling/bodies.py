"""The JSON that the page sends."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, NonNegativeInt

_MOST = 10_000
Images = Annotated[list[NonNegativeInt], Field(max_length=_MOST, default_factory=list)]
Aside = Literal["", "skipped", "discarded"]


class Screen(BaseModel):
    """A tab, and the images that it shows."""

    tab: str = Field("", max_length=64)
    images: Images
    renamings: NonNegativeInt | None = None  # how many renamings of classes the person had seen


class Round(Screen):
    column: NonNegativeInt | None = None  # the target that is being labelled
    only_sample: bool = False
    like: NonNegativeInt | None = None
    name: str | None = None  # which of that image's classes is looked for
    passed: Images  # those that were shown, and left without a label


class Page(BaseModel):
    page: int = 0


class Browse(Page):
    column: NonNegativeInt = 0
    name: str | None = None
    aside: Aside = ""


class Review(BaseModel):
    refit: bool = True


class OneEdit(BaseModel):
    image: NonNegativeInt
    version: int
    answers: dict[str, list[str]] = Field(default_factory=dict)
    aside: Aside = ""
    confirm: bool = False
    keep: NonNegativeInt | None = None
    alone: bool = False
    twin: NonNegativeInt | None = None
    twin_version: int | None = None


class Edits(Screen):
    edits: list[OneEdit] = Field(max_length=_MOST)


class Classes(Screen):
    column: str
    name: str = ""
    to: str = ""
    names: list[str] = Field(default_factory=list, max_length=_MOST)


class Undo(Screen):
    action: int


class Lost(Screen):
    restore: bool
    version: int | None = None
