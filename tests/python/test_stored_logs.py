# ruff: noqa: F811
from datetime import UTC, datetime, timedelta

from client_fixtures import client, local  # noqa: F401


def test_logs_are_chosen_by_stream_time_and_node(client):
    job = client.submit(entrypoint="echo a; echo b >&2")
    (node,) = client.wait(job).nodes
    earlier = datetime.now(UTC) - timedelta(hours=1)
    assert client.logs(job, error_file=True, since=earlier, node=node) == "b\n"
    assert client.logs(job, until=earlier) == ""
    lines = client.stream_logs(job, since=earlier, timestamps=True)
    assert [line.message.split()[1:] for line in lines] == [
        [node, "stdout", "a"],
        [node, "stderr", "b"],
    ]
