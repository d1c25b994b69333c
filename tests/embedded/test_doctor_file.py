"""`habitus doctor` on an SQLite file, and on settings that it must not repeat."""

import json
import subprocess

import pytest

from habitus.cli.main import run
from habitus.schemas.errors import HabitusError
from habitus.schemas.settings import Settings, from_environment


@pytest.fixture
def doctor(capfd):
    def examine(*arguments):
        capfd.readouterr()
        status = run(["doctor", "--json", *map(str, arguments)])
        found = json.loads(capfd.readouterr().out)["findings"]
        return status, {one["check"]: one for one in found if one["level"] != "ok"}

    return examine


def test_a_file_is_checked_and_never_made_or_changed(doctor, tmp_path):
    path = tmp_path / "my memory.db"
    assert doctor("--database", path)[1]["file"]["level"] == "note"
    assert not path.exists()
    assert run(["migrate", "--database", str(path)]) == 0
    before = {one: one.read_bytes() for one in tmp_path.iterdir()}
    assert doctor("--database", path) == (0, {})
    assert {one: one.read_bytes() for one in tmp_path.iterdir()} == before

    path.chmod(0o644)
    subprocess.run(
        doctor("--database", path)[1]["permissions"]["commands"][0], shell=True, check=True
    )
    assert doctor("--database", path) == (0, {})

    whole = path.read_bytes()
    for damaged in (whole[:8192] + b"\xff" * (len(whole) - 8192), b"a letter, and no database"):
        path.write_bytes(damaged)
        status, found = doctor("--database", path)
        assert status == 1 and "habitus restore" in next(iter(found.values()))["cure"]


@pytest.mark.parametrize("password", ["top/secret", "top?secret", "top#secret", "top?a=secret"])
def test_no_part_of_a_password_that_breaks_its_url_is_printed(password, capfd, monkeypatch):
    monkeypatch.setenv(
        "HABITUS_POSTGRES_URL", f"postgresql://127.0.0.1:{password}@127.0.0.1/habitus"
    )
    monkeypatch.setenv("HABITUS_REDIS_URL", f"redis://127.0.0.1:{password}@127.0.0.1")
    assert run(["doctor"]) == 1
    printed = capfd.readouterr().out
    assert printed.count("Percent-encode") == 2 and "HABITUS_KAFKA is not set" in printed
    assert "top" not in printed and "secret" not in printed


def test_an_event_must_fit_in_half_a_record():
    with pytest.raises(HabitusError, match="HABITUS_MAX_EVENT_BYTES: may be at most 524288"):
        from_environment(Settings, max_record_bytes=1024 * 1024)
