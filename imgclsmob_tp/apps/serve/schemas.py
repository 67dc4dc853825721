"""The requests and answers, for the OpenAPI description. The answers themselves are made by `predict`'s code."""

from http import HTTPStatus
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from imgclsmob_tp.apps.serve.limits import Limits
from imgclsmob_tp.runtime.errors import size_in_words


class RankedClass(BaseModel):
    """One of the likeliest classes."""

    label: str = Field(description="The class, as the training data named it.")
    name: str = Field(description="The same, or a readable name for one of ImageNet's classes.")
    probability: float = Field(description="From 0 to 1.")


class TargetAnswer(BaseModel):
    """What the model says of one named target."""

    model_config = ConfigDict(extra="allow")

    top: list[RankedClass] = Field([], description="For a class or a grade: the answer, and then the next likeliest.")
    value: float = Field(0, description="For a number.")
    interval: list[float] = Field([], description="For a calibrated number: the low and the high end.")
    coverage: float = Field(0, description="The share of images whose true value lies in such an interval.")


class Prediction(BaseModel):
    """The answer for one image, or for one case. A key that does not apply to the model is left out."""

    model_config = ConfigDict(extra="allow")

    file: str | None = Field(None, description="The file's name in the form, or null for an image that was the body.")
    files: list[str | None] = Field([], description="For a model of cases, in place of file: all of the request's.")
    top: list[RankedClass] = Field([], description="The answer, and then the next likeliest classes.")
    labels: list[str] = Field([], description="For a model of several labels: those that the image has.")
    targets: dict[str, TargetAnswer] = Field({}, description="For a model of named targets, in place of top.")
    label: str = Field("", description='For a one-class model, in place of top: its class, or "unknown".')
    heatmap: str = Field("", description="For a one-class model under ?heatmap: a JPEG, as a data URL.")
    unknown: bool = Field(False, description="For a model with a gate: the image is unlike the training images.")
    unknown_score: float = Field(0, description="The higher it is, the less alike they are.")
    accepted: bool = Field(False, description="After calibrate --max-error: the answer is sure enough to use.")
    notes: list[str] = Field([], description="On a new category, or a number far from those of the training.")


class Refusal(BaseModel):
    """The body of every error."""

    detail: str = Field(description="The cause, and what to do.")
    predictions: list[Prediction] = Field([], description="If some files of a form were bad: the others' answers.")


_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": {"type": "array", "items": _FILE}}}
PREDICT_BODY = {
    "description": "The bytes of one image, or a form with a file for each image. The fields may have any names. "
    "For a model of cases (--pool-groups), all the files of a form are one case, and get one answer. "
    "A model with input columns, which /model lists, needs a text field of each one's name: once for all the files, or "
    "once for each. A number has a decimal point, and an empty field is a missing value.",
    "required": True,
    "content": {"application/octet-stream": {"schema": _FILE}, "multipart/form-data": {"schema": _FORM}},
}


def predict_responses(limits: Limits) -> dict[int | str, dict[str, Any]]:
    refusals = {
        HTTPStatus.BAD_REQUEST: "An image cannot be read, the request has none, or a text field is missing or wrong.",
        HTTPStatus.UNAUTHORIZED: "The server has a token, and the request lacks it.",
        HTTPStatus.REQUEST_TIMEOUT: f"The request took over {limits.upload_seconds:g} seconds to arrive.",
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE: f"The request has over {size_in_words(limits.request_bytes)} or "
        f"{limits.queued_images:,} files, or an image has over {limits.image_pixels:,} pixels.",
        HTTPStatus.SERVICE_UNAVAILABLE: "The queue is full. Try again after the seconds in Retry-After.",
    }
    return {
        200: {"model": list[Prediction], "description": "A list with a Prediction for each image, in order."},
        **{status.value: {"model": Refusal, "description": text} for status, text in refusals.items()},
    }
