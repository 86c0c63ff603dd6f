"""Shows what a callable gives to a monitor, and leaves the callable the sort that it was."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, Self, TypeAlias

from ._capture import is_compiling

Takes: TypeAlias = Callable[[], bool]
See: TypeAlias = Callable[[Any, tuple[Any, ...], dict[str, Any]], None]
"""Gets a result, and the arguments of its call."""


def wrap(function: Callable[..., Any], takes: Takes, see: See) -> Callable[..., Any]:
    def plain(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if not is_compiling() and takes():
            see(result, args, kwargs)
        return result

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        result = await function(*args, **kwargs)
        if takes():
            see(result, args, kwargs)
        return result

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        inner = function(*args, **kwargs)
        resume, given = inner.send, None
        while True:
            try:
                item = resume(given)
            except StopIteration as stop:
                return stop.value
            if takes():
                see(item, args, kwargs)
            try:
                resume, given = inner.send, (yield item)
            except GeneratorExit:
                inner.close()
                raise
            except BaseException as thrown:
                resume, given = inner.throw, thrown

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*args, **kwargs)
        resume, given = inner.asend, None
        while True:
            try:
                item = await resume(given)
            except StopAsyncIteration:
                return
            if takes():
                see(item, args, kwargs)
            try:
                resume, given = inner.asend, (yield item)
            except GeneratorExit:
                await inner.aclose()
                raise
            except BaseException as thrown:
                resume, given = inner.athrow, thrown

    sorts: list[tuple[Callable[[object], bool], Callable[..., Any]]] = [
        (inspect.iscoroutinefunction, coroutine),
        (inspect.isgeneratorfunction, generator),
        (inspect.isasyncgenfunction, async_generator),
    ]
    method = type(function).__call__
    chosen = next((each for test, each in sorts if test(function) or test(method)), plain)
    return functools.wraps(function)(chosen)


class ForwardHook:
    """A module with one can still be copied, when it stays watched, and saved, when it does not."""

    def __init__(self, takes: Takes = bool, see: See | None = None) -> None:
        self._takes = takes
        self._see = see

    def __call__(self, _: object, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> None:
        if self._see and not is_compiling() and self._takes():
            self._see(out, args, kwargs)

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()
