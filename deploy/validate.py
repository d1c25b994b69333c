"""Checks deploy/ and the Compose file with the tools that will read them. Linux only.

Usage: .venv/bin/python deploy/validate.py
"""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from signal import SIGKILL

from habitus.local.ports import LOOPBACK, Ports
from habitus.local.processes import Command, Processes
from habitus.local.tools import Tools
from habitus.schemas.errors import HabitusError
from habitus.schemas.settings import Settings

HERE = Path(__file__).resolve().parent
KUBERNETES = "1.34"
Arguments = list[str | Path]


def run(*arguments: str | Path, cwd: Path = HERE) -> None:
    if subprocess.run(arguments, cwd=cwd, stdin=subprocess.DEVNULL, check=False).returncode:
        raise HabitusError(f"{Path(arguments[0]).name} failed")


def find_promtool(tools: Tools) -> Path:
    """conda-forge's Prometheus lacks it. Debian's is unpacked, since installing starts a server."""
    if found := shutil.which("promtool"):
        return Path(found)
    if not shutil.which("apt-get"):
        raise HabitusError("install promtool, which comes with Prometheus")
    script = """mkdir promtool && cd promtool
        apt-get download promtool || apt-get download prometheus
        dpkg --extract ./*.deb . && rm ./*.deb"""
    command, target = Command(["sh", "-ec", script]), tools.directory / "promtool"
    return tools.fetch(target.name, "promtool with apt", command, target) / "usr/bin/promtool"


def check_monitoring(tools: Tools) -> None:
    promtool, folder = find_promtool(tools), HERE / "monitoring"
    run(promtool, "check", "config", "prometheus.yaml", cwd=folder)
    run(promtool, "test", "rules", "alerts.test.yaml", cwd=folder)


@contextmanager
def api_server(tools: Tools, processes: Processes, home: Path) -> Iterator[Arguments]:
    """A control plane with no nodes, on loopback. Gives the kubectl that talks to it alone."""
    etcd, server, client = (
        tools.conda(package, version, alone=True) / "bin"
        for package, version in [
            ("etcd", "3"),
            ("kubernetes-server", KUBERNETES),
            ("kubernetes-client", KUBERNETES),
        ]
    )
    ports, token = Ports(), secrets.token_hex(16)
    store, peer, port = f"http://{LOOPBACK}:{ports.choose()}", ports.choose(), ports.choose()
    (home / "tokens").write_text(f"{token},validate,1,system:masters\n")
    kubectl: Arguments = [
        client / "kubectl",
        *(f"--kubeconfig={os.devnull}", f"--cache-dir={home}/cache", f"--token={token}"),
        *(f"--server=https://{LOOPBACK}:{port}", f"--certificate-authority={home}/apiserver.crt"),
    ]
    storing: Arguments = [
        etcd / "etcd",
        *(f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
        f"--listen-peer-urls=http://{LOOPBACK}:{peer}",
    ]
    serving: Arguments = [
        server / "kube-apiserver",
        *(f"--etcd-servers={store}", f"--bind-address={LOOPBACK}", f"--secure-port={port}"),
        *(f"--advertise-address={LOOPBACK}", "--endpoint-reconciler-type=none", "--cert-dir=."),
        *("--token-auth-file=tokens", "--authorization-mode=RBAC"),
        *("--service-cluster-ip-range=10.0.0.0/24", "--service-account-issuer=validate"),
        *(
            "--service-account-key-file=signing.key",
            "--service-account-signing-key-file=signing.key",
        ),
    ]
    run("openssl", "ecparam", "-name", "prime256v1", "-genkey", "-out", home / "signing.key")

    def is_ready(*_: object) -> bool:
        asked = subprocess.run([*kubectl, "get", "--raw=/readyz"], capture_output=True, check=False)
        return asked.returncode == 0

    try:
        processes.start("etcd", Command(storing, home), None, lambda *_: True)
        processes.start(
            "kube-apiserver", Command(serving, home, stop_signal=SIGKILL), port, is_ready
        )
        yield kubectl
    finally:
        processes.stop("kube-apiserver")
        processes.stop("etcd")


def check_kubernetes(kubectl: Arguments) -> None:
    """A pod that is not up to the `restricted` standard gets a warning, which fails here."""
    run(*kubectl, "create", "namespace", "habitus")
    run(*kubectl, "label", "namespace", "habitus", "pod-security.kubernetes.io/warn=restricted")
    strictly = "--dry-run=server", "--validate=strict", "--warnings-as-errors"
    run(*kubectl, "--namespace=habitus", "apply", "--kustomize=kubernetes", *strictly)


def check_compose(tools: Tools) -> None:
    compose = tools.conda("docker-compose", "5", alone=True) / "bin" / "docker-compose"
    run(compose, "--file", HERE.parent / "docker-compose.yml", "config", "--quiet")


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="habitus-validate-") as directory:
        processes = Processes(Path(directory))
        tools = Tools(Settings().home.expanduser().absolute() / "tools", processes)
        try:
            check_monitoring(tools)
            check_compose(tools)
            with api_server(tools, processes, Path(directory)) as kubectl:
                check_kubernetes(kubectl)
        except HabitusError as error:
            print("deploy/validate:", error, file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
