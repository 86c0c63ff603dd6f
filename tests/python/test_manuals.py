"""The examples of the engines' manuals run as written."""

import re

import pytest
from harness import SOURCE


@pytest.mark.parametrize(
    ("page", "printed", "written"),
    [
        ("python-scheduling.md", "against easy", "results/weights.yaml"),
        ("python-health.md", "n1 is in_service", "kern.log"),
        ("python-engines.md", "n1:1 (simulated) is Quarantined", "member-3/identity"),
    ],
)
def test_the_examples_run(page, printed, written, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    manual = (SOURCE / "doc" / page).read_text()
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", manual, re.DOTALL | re.MULTILINE)), {})
    assert printed in capsys.readouterr().out
    assert (tmp_path / written).exists()
