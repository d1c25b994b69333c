import pytest

from habitus.service.importers.logs.model import Options
from habitus.service.importers.logs.reading import read_log


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log([str(tmp_path / "log")], Options(**options))

    return read
