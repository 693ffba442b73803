import json
import sys
import tarfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
# The stored runs name their tasks as `pinned_tasks:Id`.
sys.path.append(str(HERE))


@pytest.fixture(params=sorted((HERE / "releases").iterdir()), ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
def behaviour(release, tmp_path, monkeypatch):
    """Unpacks the release's files into the current folder, and returns what it did with them."""
    with tarfile.open(release / "stored.tar.xz") as archive:
        for entry in archive:
            (tmp_path / entry.name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / entry.name).write_bytes(archive.extractfile(entry).read())
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("behaviour.json").read_text())
