"""Operations that an export writes in its own way, so that its runtime can fuse or quantise them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

Operation = Callable[..., Any]
_Function = TypeVar("_Function", bound=Operation)

_STAND_INS: ContextVar[Mapping[Operation, Operation] | None] = ContextVar("stand_ins", default=None)


def replaceable(function: _Function) -> _Function:
    """A decorator for a function that `standing_in` may replace."""

    @wraps(function)
    def chosen(*arguments: Any, **options: Any) -> Any:
        return (_STAND_INS.get() or {}).get(chosen, function)(*arguments, **options)

    return cast(_Function, chosen)


@contextmanager
def standing_in(stand_ins: Mapping[Operation, Operation]) -> Iterator[None]:
    """While a graph is built, each of these functions is replaced by one that computes the same."""
    token = _STAND_INS.set(stand_ins)
    try:
        yield
    finally:
        _STAND_INS.reset(token)
