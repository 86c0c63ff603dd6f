"""The files through which a call reaches its job, and its outcome comes back."""

import linecache
import os
import pickle
import shutil
import stat
import sys
import tempfile
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import cloudpickle

from ..errors import LatticeError, LatticeInvalidError

WORKER = Path(__file__).with_name("_worker.py")


class _CallPickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    """Notes the classes and the source text that a job could not import."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.classes: list[type] = []
        self.sources: dict[str, list[str]] = {}

    def reducer_override(self, item: object) -> Any:
        reduced = super().reducer_override(item)
        if reduced is not NotImplemented and isinstance(item, type):
            self.classes.append(item)
        elif reduced is not NotImplemented and isinstance(item, types.FunctionType):
            name = item.__code__.co_filename
            if name in linecache.cache and not os.path.exists(name):  # A notebook's cell.
                self.sources[name] = linecache.getlines(name)
        return reduced


class _OutcomeUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], classes: list[type]) -> None:
        super().__init__(file)
        self._classes = classes

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("__main__", "class_of_caller"):
            return self._classes.__getitem__
        return super().find_class(module, name)


def make_private_directory(parent: Path) -> Path:
    hint = "Give the Executor a `directory` that you can write, and that the nodes share."
    if "\\" in str(parent):
        raise LatticeInvalidError(f"a job's output cannot go to {parent}", "Avoid backslashes.")
    try:
        parent.mkdir(0o700, parents=True, exist_ok=True)
        path = Path(tempfile.mkdtemp(prefix="executor-", dir=parent))
    except OSError as cause:
        raise LatticeError(f"cannot make a directory in {parent}: {cause.strerror}", hint) from None
    # Whoever can write a pickle there can run code as its reader.
    if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        path.rmdir()
        raise LatticeError(f"the file system of {parent} cannot keep a directory private", hint)
    return path


class Parcel:
    """The directory of one call."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.output = path / "output"
        self._classes: list[type] = []

    def write(
        self, function: Callable[..., object], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> None:
        self.path.mkdir(0o700)
        with open(os.open(self.path / "call", os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            pickle.dump([os.path.abspath(entry) for entry in sys.path], file)
            pickler = _CallPickler(file)
            pickler.dump((function, args, kwargs))
            self._classes = [*pickler.classes]
            pickler.dump((self._classes, pickler.sources))

    def read(self, attempt: int) -> tuple[str, str, Any]:
        """What happened, with its traceback and its value; see _worker.py."""
        name = f"outcome-{attempt}"
        # Listing it also has an NFS client look again.
        if not self.path.is_dir() or name not in os.listdir(self.path):
            return "nothing", "", None
        with open(self.path / name, "rb") as file:
            kind, trace = pickle.load(file)
            try:
                return kind, trace, _OutcomeUnpickler(file, self._classes).load()
            except BaseException as error:
                return "unreadable exception" if trace else "unreadable result", trace, error

    def read_output(self, most_bytes: int) -> str:
        try:
            with open(self.output, "rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - most_bytes))
                return file.read(most_bytes).decode(errors="replace")
        except FileNotFoundError:
            return ""

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self._classes = []
