import sys
from typing import NamedTuple

import pytest

from ray_efttsa.cli import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def efttsa(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line, *more):
        with pytest.raises(SystemExit) as caught:
            main([*line.split(), *map(str, more)])
        return Outcome(caught.value.code, *capsys.readouterr())

    return run
