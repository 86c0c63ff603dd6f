"""Writes cffi's view of the headers. Usage: declarations.py OUTPUT HEADER... -- COMPILER..."""

import subprocess
import sys
import tempfile
from pathlib import Path

import cffi

# cffi knows their types already.
SYSTEM_HEADERS = ("stdbool.h", "stddef.h", "stdint.h")


def preprocess(headers: list[Path], compiler: list[str]) -> str:
    with tempfile.TemporaryDirectory() as empty:
        for name in SYSTEM_HEADERS:
            Path(empty, name).touch()
        return subprocess.run(
            [
                *compiler,
                "-E",
                "-P",
                "-nostdinc",
                f"-I{empty}",
                f"-I{headers[0].parent.parent}",
                "-",
            ],
            input="".join(f"#include <lattice/{header.name}>\n" for header in headers),
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        ).stdout


def main(output: str, *words: str) -> None:
    split = words.index("--")
    ffi = cffi.FFI()
    ffi.cdef(preprocess([Path(word) for word in words[:split]], list(words[split + 1 :])))
    # With no C of its own, one build serves every interpreter.
    ffi.set_source("_lattice_native", None)
    ffi.emit_python_code(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
