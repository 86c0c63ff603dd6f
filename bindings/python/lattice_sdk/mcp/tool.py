"""What a tool is. Its schemas check what goes in, and select and clean what comes out."""

import difflib
import inspect
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ..client import LatticeClient
from ..errors import LatticeInvalidError
from ..units import from_epoch_milliseconds

Json: TypeAlias = dict[str, Any]

_LONGEST_TEXT = 4000
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Lattice's tokens are JSON Web Tokens.
_TOKEN = re.compile(r"eyJ[\w-]{8,4096}+\.[\w-]{8,4096}+\.[\w-]*", re.ASCII)
_UNUSUAL = re.compile(r"[^\t\n -~]")
_TYPES = {"string": str, "integer": int, "boolean": bool, "array": list, "object": dict}


@dataclass(frozen=True)
class Call:
    """What a tool works with."""

    client: LatticeClient
    report_progress: Callable[[float, float, str], None]


def _schema(kind: str, description: str, **rest: object) -> Json:
    return {"type": kind, **({"description": description} if description else {}), **rest}


def text(description: str = "", **rest: object) -> Json:
    return _schema("string", description, **rest)


def integer(description: str = "", **rest: object) -> Json:
    return _schema("integer", description, **rest)


def number(description: str = "") -> Json:
    return _schema("number", description)


def boolean(description: str = "", **rest: object) -> Json:
    return _schema("boolean", description, **rest)


def time(description: str = "") -> Json:
    """Its value is taken from the API's field of the same name with `_ms`."""
    return text(description, format="date-time")


def array(items: Json, description: str = "", **rest: object) -> Json:
    return _schema("array", description, items=items, **rest)


def record(*required: str, **properties: Json) -> Json:
    """A result leaves out what is empty, unless it is required."""
    schema = {"type": "object", "properties": properties}
    return {**schema, "required": list(required)} if required else schema


def tidy(value: str) -> str:
    """Drops colours and tokens, and spells out characters that a person would not see."""
    value = _TOKEN.sub("[token removed]", _COLOUR.sub("", value))
    return _UNUSUAL.sub(lambda c: c[0] if c[0].isprintable() else ascii(c[0])[1:-1], value)


def _select(schema: Json, value: Any) -> Any:
    """Only what the schema names, and is set."""
    match schema["type"]:
        case "object":
            result = {}
            for name, member in schema["properties"].items():
                found = value.get(name)
                if member.get("format") == "date-time":
                    moment = from_epoch_milliseconds(value.get(f"{name}_ms", 0))
                    found = moment and moment.isoformat(timespec="seconds")
                if found not in (None, "", []) or name in schema.get("required", ()):
                    result[name] = _select(member, found)
            return result
        case "array":
            return [_select(schema["items"], item) for item in value]
        case "string":
            shown, most = tidy(value), schema.get("maxLength", _LONGEST_TEXT)
            return shown if len(shown) <= most else shown[: most - 1] + "…"
    return value


def _check(schema: Json, value: Any, name: str) -> None:
    def refuse(wanted: str) -> LatticeInvalidError:
        given = json.dumps(value)[:100]
        hint = schema.get("description", "")
        return LatticeInvalidError(f"`{name}` must be {wanted}, not {given}", hint)

    kinds = [each["type"] for each in schema.get("anyOf", [schema])]
    if type(value) not in [_TYPES[kind] for kind in kinds]:
        raise refuse("of type " + " or ".join(kinds))
    if "enum" in schema and value not in schema["enum"]:
        raise refuse("one of " + ", ".join(schema["enum"]))
    if isinstance(value, str) and re.search("[\0\ud800-\udfff]", value):
        raise refuse("text without NUL or half a surrogate pair")
    if isinstance(value, int) and value < schema.get("minimum", value):
        raise refuse(f"at least {schema['minimum']}")
    if isinstance(value, int) and value > schema.get("maximum", value):
        raise refuse(f"at most {schema['maximum']}")
    if isinstance(value, list):
        for index, item in enumerate(value):
            _check(schema["items"], item, f"{name}[{index}]")
    if isinstance(value, dict):
        for key, item in value.items():
            _check(text(), key, f"a key of {name}")
            _check(schema["additionalProperties"], item, f"{name}.{key[:100]}")


@dataclass(frozen=True)
class Tool:
    run: Callable[..., Awaitable[Json]]
    """Takes a Call and the inputs. Its name and its docstring are the tool's."""
    title: str
    inputs: Json
    result: Json
    required: Sequence[str] = ()
    changes: bool = False
    is_idempotent: bool = True
    is_open_world: bool = False
    waits: bool = False

    @property
    def name(self) -> str:
        return self.run.__name__

    def describe(self) -> Json:
        return {
            "name": self.name,
            "title": self.title,
            "description": " ".join((inspect.getdoc(self.run) or self.title).split()),
            "inputSchema": record(*self.required, **self.inputs) | {"additionalProperties": False},
            "outputSchema": self.result,
            "annotations": {
                "title": self.title,
                "readOnlyHint": not self.changes,
                "destructiveHint": self.changes,
                "idempotentHint": self.is_idempotent,
                "openWorldHint": self.is_open_world,
            },
        }

    async def call(self, call: Call, arguments: Json) -> Json:
        # Models often write null for what they mean to leave out.
        given = {name: value for name, value in arguments.items() if value is not None}
        for name, value in given.items():
            if name not in self.inputs:
                like = difflib.get_close_matches(name[:100], self.inputs, 1)
                hint = f"Did you mean `{like[0]}`?" if like else f"It takes {[*self.inputs]}."
                raise LatticeInvalidError(f"{self.name} has no argument {name[:100]!r}", hint)
            _check(self.inputs[name], value, name)
        for name in self.required:
            if name not in given:
                raise LatticeInvalidError(f"`{name}` is missing", self.inputs[name]["description"])
        defaults = {name: s["default"] for name, s in self.inputs.items() if "default" in s}
        result: Json = _select(self.result, await self.run(call, **defaults | given))
        return result


def tool(**fields: Any) -> Callable[[Callable[..., Awaitable[Json]]], Tool]:
    return lambda run: Tool(run, **fields)


PAGING = {
    "limit": integer("The most to list.", minimum=1, maximum=200, default=50),
    "page_token": text("The `next_page_token` of the last call with the same arguments."),
}
NEXT_PAGE = text("Present if there may be more.")
