"""Which licences of weights need a second look."""

import logging

_PERMISSIVE = ("apache-2.0", "mit", "bsd-2-clause", "bsd-3-clause", "cc-by-4.0", "cc0-1.0")
_log = logging.getLogger("model_zoo")


def is_permissive(licence: str) -> bool:
    """Whether it is one of the usual licences that allow commercial use."""
    return licence.lower() in _PERMISSIVE


def show_licence(repository: str, licence: str) -> None:
    if not is_permissive(licence):
        _log.warning(
            "The licence of %s is %r, which may rule out commercial use. Read it at https://huggingface.co/%s",
            *(repository, licence, repository.partition("@")[0]),
        )
