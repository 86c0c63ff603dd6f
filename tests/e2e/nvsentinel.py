"""Reports to an agent as NVSentinel's monitors do, with grpcio and nothing of ours."""

import functools
import subprocess
import tempfile
from pathlib import Path

import grpc
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    empty_pb2,
    message_factory,
    timestamp_pb2,
)
from harness import DEADLINE_SECONDS

METHOD = "/datamodels.PlatformConnector/HealthEventOccurredV1"


@functools.cache
def message_types(directory, file):
    """Maps the short name of each message in the file, and in its imports, to its class."""
    known = descriptor_pb2.FileDescriptorSet()
    timestamp_pb2.DESCRIPTOR.CopyToProto(known.file.add())
    with tempfile.TemporaryDirectory() as scratch:
        given, made = Path(scratch, "in"), Path(scratch, "out")
        given.write_bytes(known.SerializeToString())
        options = [f"--descriptor_set_in={given}", "--include_imports", f"-o{made}"]
        subprocess.run(["protoc", "-I", directory, *options, file], check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(made.read_bytes()).file
    pool = descriptor_pool.DescriptorPool()
    for each in files:
        pool.Add(each)
    make = getattr(message_factory, "GetMessageClass", None)
    make = make or message_factory.MessageFactory(pool).GetPrototype
    return {
        message.name: make(pool.FindMessageTypeByName(f"{each.package}.{message.name}"))
        for each in files
        for message in each.message_type
    }


def xid(code, gpu="GPU-1", **fields):
    """A fatal one, as syslog-health-monitor words it."""
    return {
        "version": 1,
        "agent": "syslog-health-monitor",
        "componentClass": "GPU",
        "checkName": "SysLogsXIDError",
        "isFatal": True,
        "message": f"NVRM: Xid (PCI:0000:3b:00): {code}",
        "recommendedAction": "COMPONENT_RESET",
        "errorCode": [str(code)],
        "entitiesImpacted": [{"entityType": "GPU_UUID", "entityValue": gpu}],
    } | fields


def cleared(gpu="GPU-1", **fields):
    healthy = {"isFatal": False, "isHealthy": True, "recommendedAction": "NONE", "errorCode": []}
    return xid(0, gpu, **healthy | {"message": "No Health Failures"} | fields)


def report(socket, *events, metadata=None, **fields):
    batch = message_types(Path(__file__).parent, "nvsentinel.proto")["HealthEvents"]
    with grpc.insecure_channel(f"unix://{socket}") as channel:
        call = channel.unary_unary(
            METHOD,
            request_serializer=batch.SerializeToString,
            response_deserializer=empty_pb2.Empty.FromString,
        )
        call(batch(version=1, events=events, **fields), DEADLINE_SECONDS, metadata)
