# ruff: noqa: F811
"""Staged data through the client."""

from pathlib import Path

from client_fixtures import client, local  # noqa: F401


def test_a_path_is_staged_and_listed(client, tmp_path):
    (tmp_path / "a").write_text("four")
    *_, last = client.stage_data(source=str(tmp_path))
    assert (last.complete, last.staged_bytes, last.total_files) == (True, 4, 1)
    (copy,) = client.list_staged()
    assert copy.source == str(tmp_path) and Path(copy.path, "a").read_text() == "four"
