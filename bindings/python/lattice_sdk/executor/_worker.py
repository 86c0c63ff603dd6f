"""The program that a job runs. It imports nothing of lattice_sdk, so that it starts quickly.

The file `call` holds three pickles: the caller's module path; the function with its arguments; and
the caller's own classes and source text. A file `outcome-ATTEMPT` holds two: what happened, with
any traceback; and the value or the exception.
"""

import linecache
import os
import pickle
import sys
import traceback
from typing import Any, NoReturn

NOT_SHARED = 66


def class_of_caller(index: int) -> NoReturn:
    """Only its name is used: the caller's unpickler puts a function of its own in its place."""
    raise LookupError(index)


def _write(path: str, kind: str, trace: str, value: object, classes: list[type]) -> None:
    import cloudpickle

    indices = {id(each): index for index, each in enumerate(classes)}

    # Sent back whole, a class would overwrite the methods of the caller's with copies.
    class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
        def reducer_override(self, item: object) -> Any:
            if item is class_of_caller:
                return class_of_caller.__name__
            if id(item) in indices:
                return class_of_caller, (indices[id(item)],)
            return super().reducer_override(item)

    with open(os.open(f"{path}.part", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        pickle.dump((kind, trace), file)
        Pickler(file).dump(value)
    os.replace(f"{path}.part", path)


def _describe(error: BaseException) -> str:
    frames = error.__traceback__
    return "".join(traceback.format_exception(type(error), error, frames and frames.tb_next))


def main() -> int:
    directory = sys.argv.pop()
    path = os.path.join(directory, f"outcome-{os.environ['LATTICE_ATTEMPT']}")
    classes: list[type] = []
    kind, trace = "unreadable call", ""
    if not os.access(os.path.join(directory, "call"), os.R_OK):
        print(f"This node cannot read {directory}.", file=sys.stderr)
        return NOT_SHARED
    try:
        with open(os.path.join(directory, "call"), "rb") as file:
            sys.path[:] = pickle.load(file)
            unpickler = pickle.Unpickler(file)
            function, args, kwargs = unpickler.load()
            classes, sources = unpickler.load()
            del unpickler
        for name, lines in sources.items():
            linecache.cache[name] = (0, None, lines, name)
        kind = "raised"
        value = function(*args, **kwargs)
        kind = "returned"
    except BaseException as error:
        trace, value = _describe(error), error if kind == "raised" else None
        print(trace, end="", file=sys.stderr)
    try:
        _write(path, kind, trace, value, classes)
    except Exception as error:
        kind = "unwritable exception" if trace else "unwritable result"
        print(_describe(error), end="", file=sys.stderr)
        _write(path, kind, trace or _describe(error), None, [])
    return 0 if kind == "returned" else 1


if __name__ == "__main__":
    sys.exit(main())
