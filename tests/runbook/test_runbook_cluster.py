"""The `kubectl` commands, on what docs/deploy.md installs. Some run twice, as on a second night."""

import re
from functools import partial

import pytest

from tests.runbook.nodeless import cluster
from tests.runbook.page import ROOT, TOP
from tests.support.deployment import Deployment, eventually
from tests.support.keys import make_key


@pytest.fixture(scope="module")
def node(terminal, services, tmp_path_factory):
    manual, production = (ROOT / "docs/deploy.md").read_text(), terminal.folder / "production"
    production.mkdir()
    (production / "kustomization.yaml").write_text(re.search(r"(?s)```yaml\n(.*?)```", manual)[1])
    (terminal.folder / "deploy").symlink_to(ROOT / "deploy")
    with (
        Deployment(services, tmp_path_factory.mktemp("cluster"), 1) as site,
        cluster(terminal, site) as node,
    ):
        installing = re.search(r"(?s)kubectl create namespace.*?rollout status[^\n]*", manual)
        terminal.shell(site, installing[0])
        terminal.paste(site, TOP, "kubectl config")
        yield node


@pytest.fixture
def paste(terminal, node):
    return partial(terminal.paste, node.site)


@pytest.fixture
def get(terminal, node):
    return lambda what, path: terminal.shell(
        node.site, f"kubectl get {what} --output 'jsonpath={{{path}}}'"
    )


def last_backup(get):
    """The backup's alerts go by it."""
    return get("cronjob/habitus-backup", ".status.lastSuccessfulTime")


def pods(get, component):
    return get(
        f"pods --selector app.kubernetes.io/component={component}", "..metadata.name"
    ).split()


def test_the_selector_for_logs_finds_the_workers(terminal, node, paste, get):
    assert paste(TOP, "kubectl logs", status=1) == ""  # grep's, with no line to read
    (command,) = [one for one in terminal.page[TOP] if one.startswith("kubectl logs")]
    selector = re.search(r"--selector \S+", command)[0]
    assert get(f"pods {selector}", "..containers[0].args[0]").split() == ["worker"] * 3


def test_a_suspended_cronjob_and_a_backup_by_hand(terminal, node, paste, get):
    suspend = """kubectl patch cronjob habitus-backup --patch '{"spec": {"suspend": true}}'"""
    terminal.shell(node.site, suspend)
    assert re.search(r"Suspend: +True", paste("HabitusBackupOld"))
    assert get("cronjob/habitus-backup", ".spec.suspend") == "false"
    for _ in range(2):
        before = last_backup(get)
        paste("HabitusBackupFailing")
        eventually(lambda before=before: last_backup(get) > before, 30)
    assert len(list(node.volume.glob("habitus-*.backup"))) == 2


def test_more_workers(paste, get):
    paste("Add or remove workers", NUMBER=5)
    eventually(lambda: len(pods(get, "worker")) == 5)


def test_an_upgrade(terminal, node, paste, get):
    own, backups = terminal.folder / "production/kustomization.yaml", {*node.volume.iterdir()}
    own.write_text(re.sub(r"newTag: \S+", "newTag: next", own.read_text()))
    paste("Upgrade")
    assert {*node.volume.iterdir()} > backups
    for what in ("deployment/habitus-worker", "deployment/habitus-api", "job/habitus-migrate"):
        assert get(what, ".spec.template.spec.containers[0].image").endswith(":next")
    eventually(lambda: get("job/habitus-migrate", ".status.succeeded") == "1")


def test_a_restart_replaces_every_pod(paste, get):
    before = {*pods(get, "worker"), *pods(get, "api")}
    paste("Change a setting or a password")
    eventually(lambda: before.isdisjoint([*pods(get, "worker"), *pods(get, "api")]))


def test_a_restore_into_a_new_database(terminal, node, paste, get):
    entry, site = "Restore in the cluster", node.site
    make_key(site, "default", "admin", name="restored")
    site.command("backup", node.volume / "habitus-good.backup")
    site.sql("DROP SCHEMA public CASCADE")
    site.sql("CREATE SCHEMA public")
    before = last_backup(get)
    stopping, *restoring, deleting, applying = terminal.page[entry]

    def restore(file):
        for command in restoring:
            terminal.run(site, entry, command, FILE=file)
        return get("job/restore", ".status.succeeded") == "1"

    terminal.run(site, entry, stopping)
    eventually(lambda: not pods(get, "worker") and not pods(get, "api"))
    assert not restore("mistyped.backup") and "mistyped.backup" in node.logs["restore"]
    assert restore("habitus-good.backup")
    assert "restored" in site.command("keys", "list").stdout
    for command in (deleting, applying):
        terminal.run(site, entry, command)
    eventually(lambda: (len(pods(get, "worker")), len(pods(get, "api"))) == (3, 2))
    assert last_backup(get) == before
