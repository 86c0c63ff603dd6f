"""Each verb is written once, as a coroutine. Where its waits block, it never suspends."""

import functools
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from ..errors import LatticeError

_P = ParamSpec("_P")
_Result = TypeVar("_Result")
_this_thread = threading.local()


def is_blocking() -> bool:
    """Whether the coroutine that asks is being run by finish()."""
    return getattr(_this_thread, "is_blocking", False)


def finish(coroutine: Coroutine[Any, Any, _Result]) -> _Result:
    """Needs no event loop, and so also works inside one."""
    was_blocking = is_blocking()
    try:
        _this_thread.is_blocking = True
        coroutine.send(None)
    except StopIteration as end:
        return cast(_Result, end.value)
    finally:
        _this_thread.is_blocking = was_blocking
    raise AssertionError("a blocking call suspended")


def blocking(
    method: Callable[Concatenate[Any, _P], Coroutine[Any, Any, _Result]],
) -> Callable[Concatenate[Any, _P], _Result]:
    """The same method, for a class that keeps its async counterpart in `_twin`."""

    @functools.wraps(method)
    def call(self: Any, /, *arguments: _P.args, **keywords: _P.kwargs) -> _Result:
        try:
            return finish(method(self._twin, *arguments, **keywords))
        except LatticeError as failure:
            # The frames below would bury the message, above all in a notebook.
            raise failure.with_traceback(None) from None

    return call
