"""The examples of doc/python-scheduling.md run as written."""

import re

from harness import SOURCE


def test_the_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    manual = (SOURCE / "doc/python-scheduling.md").read_text()
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", manual, re.DOTALL | re.MULTILINE)), {})
    assert "against easy" in capsys.readouterr().out
    assert (tmp_path / "results/weights.yaml").exists()
