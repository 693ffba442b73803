import json
import sys
import tarfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
# The stored runs name their tasks as `pinned_tasks:Id`.
sys.path.append(str(HERE))


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Unpacks a release's files into the current folder, and returns what it did with them."""
    monkeypatch.chdir(tmp_path)

    def unpack(release):
        with tarfile.open(HERE / "releases" / release / "stored.tar.xz") as archive:
            for entry in archive:
                (tmp_path / entry.name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / entry.name).write_bytes(archive.extractfile(entry).read())
        return json.loads(Path("behaviour.json").read_text())

    return unpack


@pytest.fixture
def behaviour(unpack):
    return unpack("0.1.0")
