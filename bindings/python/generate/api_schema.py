"""Reads the .proto files, with their comments, and gives each part its Python name."""

import keyword
import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Proto
from google.protobuf.descriptor_pb2 import FileDescriptorSet

# A caller writes lattice_sdk.AllocationSpec, which is flat.
RENAMED_MESSAGES = {"AllocationSpec": "StoredSpec"}
RENAMED_FIELDS = {
    "since_time_ms": "since",
    "until_time_ms": "until",
    "user_ms": "user_time",
    "system_ms": "system_time",
    "node_ms": "node_time",
    "gpu_ms": "gpu_time",
    "lost_node_ms": "lost_node_time",
    "lost_gpu_ms": "lost_gpu_time",
    "changed_ms": "changed_time",
    "signal_seconds": "signal_ahead",
}
OTHER_TIMES = {"time_ms", "last_heartbeat_ms", "since_ms", "changed_ms", "drifted_since_ms"}
HOST_LISTS = {"nodes", "nodelist", "exclude"}
SCALARS = {
    Proto.TYPE_BOOL: "bool",
    Proto.TYPE_BYTES: "bytes",
    Proto.TYPE_DOUBLE: "float",
    Proto.TYPE_ENUM: "enum",
    Proto.TYPE_MESSAGE: "message",
    Proto.TYPE_STRING: "str",
}


@dataclass
class Field:
    name: str
    key: str  # In JSON.
    kind: str  # The value of a lattice_sdk._message.Kind.
    type_name: str  # Of a message or an enum.
    is_repeated: bool
    is_map: bool
    is_optional: bool
    comment: str


@dataclass
class Message:
    name: str
    comment: str
    fields: list[Field]

    def has(self, key: str) -> bool:
        return any(each.key == key for each in self.fields)


@dataclass
class Enum:
    name: str
    comment: str
    members: list[tuple[str, str, str]]  # The name, the value in JSON, and the comment.


@dataclass
class Method:
    rpc: str
    name: str
    comment: str
    request: Message
    reply: Message
    is_stream: bool
    is_dialogue: bool


@dataclass
class Schema:
    messages: dict[str, Message] = field(default_factory=dict)
    enums: dict[str, Enum] = field(default_factory=dict)
    methods: list[Method] = field(default_factory=list)


def snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name.replace("VCluster", "Vcluster")).lower()


def short_name(qualified: str) -> str:
    name = qualified.rpartition(".")[2]
    return RENAMED_MESSAGES.get(name, name)


def kind_of(proto: Proto) -> str:
    kind = SCALARS.get(proto.type, "int")
    if kind == "str" and proto.name in HOST_LISTS and proto.label != Proto.LABEL_REPEATED:
        return "hosts"
    if kind != "int":
        return kind
    if proto.name.endswith("_time_ms") or proto.name in OTHER_TIMES:
        return "time"
    endings = {"_ms": "milliseconds", "_seconds": "seconds", "_bytes": "size"}
    by_ending = (kind for ending, kind in endings.items() if proto.name.endswith(ending))
    return next(by_ending, "signal" if proto.name == "signal" else "int")


def read_field(proto: Proto, entries: dict[str, Proto], comment: str) -> Field:
    value = entries.get(proto.type_name.rpartition(".")[2], proto)
    is_repeated = proto.label == Proto.LABEL_REPEATED
    name = RENAMED_FIELDS.get(proto.name) or re.sub(r"_(ms|seconds)$", "", proto.name)
    return Field(
        name=f"{name}_" if keyword.iskeyword(name) else name,
        key=proto.name,
        kind=kind_of(value),
        type_name=short_name(value.type_name),
        is_repeated=is_repeated and value is proto,
        is_map=value is not proto,
        is_optional=proto.HasField("oneof_index")
        or (proto.type == Proto.TYPE_MESSAGE and not is_repeated),
        comment=comment,
    )


def json_value(enum: str, member: str) -> str:
    if member == "UNSPECIFIED":
        return ""
    return member.title().replace("_", "") if enum.endswith("State") else member.lower()


def compile_protos(protoc: str, root: str, names: list[str]) -> FileDescriptorSet:
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "descriptors")
        options = [f"--proto_path={root}", "--include_source_info", "--include_imports"]
        subprocess.run([protoc, *options, f"--descriptor_set_out={output}", *names], check=True)
        return FileDescriptorSet.FromString(output.read_bytes())


def read_schema(protoc: str, root: str, names: list[str]) -> Schema:
    schema = Schema()
    # Each file comes after those that it imports.
    for file in compile_protos(protoc, root, names).file:
        # A path holds field numbers of descriptor.proto, each followed by an index.
        comments = {
            tuple(place.path): " ".join((place.leading_comments + place.trailing_comments).split())
            for place in file.source_code_info.location
        }
        for i, message in enumerate(file.message_type):
            entries = {entry.name: entry.field[1] for entry in message.nested_type}
            fields = [
                read_field(each, entries, comments[4, i, 2, j])
                for j, each in enumerate(message.field)
            ]
            name = short_name(message.name)
            if len({each.name for each in fields}) < len(fields):
                raise SystemExit(f"two fields of {name} get one name; see RENAMED_FIELDS")
            schema.messages[name] = Message(name, comments[4, i], fields)
        for i, enum in enumerate(file.enum_type):
            prefix = enum.value[0].name.removesuffix("UNSPECIFIED")
            words = [value.name.removeprefix(prefix) for value in enum.value]
            members = [
                (word, json_value(enum.name, word), comments[5, i, 2, j])
                for j, word in enumerate(words)
            ]
            schema.enums[enum.name] = Enum(enum.name, comments[5, i], members)
        for i, service in enumerate(file.service):
            schema.methods += [
                Method(
                    rpc=method.name,
                    name=snake_case(method.name),
                    comment=comments[6, i, 2, j],
                    request=schema.messages[short_name(method.input_type)],
                    reply=schema.messages[short_name(method.output_type)],
                    is_stream=method.server_streaming,
                    is_dialogue=method.client_streaming,
                )
                for j, method in enumerate(service.method)
            ]
    return schema
