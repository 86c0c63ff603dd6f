"""Packages that only some features need."""

import importlib
from typing import Any


def require(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as cause:
        package = module.partition(".")[0]
        if cause.name != package:
            raise
        message = f"{purpose} needs {package}\nHint: pip install {package}"
        raise ModuleNotFoundError(message, name=package) from None
