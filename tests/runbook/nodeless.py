"""Kubernetes's real API server and controllers, with a stand-in for the nodes.

The stand-in runs a Job's command as a process of this machine. A Deployment's pods it only calls
ready. No pod has a log that `kubectl` could read.
"""

import ssl
import subprocess
import threading
from contextlib import contextmanager
from signal import SIGKILL

import httpx
import orjson

from deploy.validate import KUBERNETES, api_server
from habitus.local.processes import Command, Processes
from habitus.local.tools import Tools
from tests.support.services import TOOLS

_CONTROLLERS = "deployment,replicaset,job,cronjob,garbagecollector,serviceaccount"
_PODS = "/api/v1/namespaces/habitus/pods"
_READY = {"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}


class Node(threading.Thread):
    """`site` gives the Jobs their settings, `volume` is their /backups, and `logs` is by Job."""

    def __init__(self, api, terminal, site):
        super().__init__()
        self.site, self.volume, self.logs = site, terminal.folder / "backups", {}
        self._api, self._programs, self.leaving = api, terminal.programs, threading.Event()
        self.volume.mkdir()

    def run(self):
        while not self.leaving.wait(0.2):
            for pod in self._api.get(f"{_PODS}?fieldSelector=status.phase=Pending").json()["items"]:
                job = pod["metadata"]["labels"].get("job-name")
                status = {"phase": "Running", "conditions": [_READY]}
                self._api.patch(
                    f"{_PODS}/{pod['metadata']['name']}/status",
                    json={"status": self._work(job, *pod["spec"]["containers"]) if job else status},
                    headers={"Content-Type": "application/merge-patch+json"},
                )

    def _work(self, job, container):
        def mounted(text):
            return text.replace("/backups", str(self.volume))

        own = {one["name"]: mounted(one["value"]) for one in container.get("env", ())}
        variables = self.site.environment(**own)
        variables["PATH"] = f"{self._programs}:{variables['PATH']}"
        command = [*container.get("command", ["habitus"]), *map(mounted, container["args"])]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        self.logs[job] = done.stdout + done.stderr
        print(f"job/{job}: {self.logs[job]}")
        return {"phase": "Failed" if done.returncode else "Succeeded"}


@contextmanager
def cluster(terminal, site):
    """The terminal's `kubectl` leads to it. Gives the node."""
    home = terminal.folder
    processes = Processes(home)
    tools = Tools(TOOLS, processes)
    with api_server(tools, processes, home) as (kubectl, *flags):
        given = dict(flag.removeprefix("--").split("=", 1) for flag in flags)
        place = {name: given[name] for name in ("server", "certificate-authority")}
        config = {
            "clusters": [{"name": "own", "cluster": place}],
            "users": [{"name": "own", "user": {"token": given["token"]}}],
            "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
            "current-context": "own",
        }
        (home / "kubeconfig").write_bytes(orjson.dumps(config))
        (terminal.programs / "kubectl").symlink_to(kubectl)
        programs = tools.conda("kubernetes-server", KUBERNETES, alone=True) / "bin"
        controlling = [
            programs / "kube-controller-manager",
            *("--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"),
            f"--controllers={_CONTROLLERS}",
        ]
        with httpx.Client(
            base_url=given["server"],
            headers={"Authorization": f"Bearer {given['token']}"},
            verify=ssl.create_default_context(cafile=given["certificate-authority"]),
            timeout=60,
        ) as api:
            node = Node(api, terminal, site)
            node.start()
            try:
                command = Command(controlling, home, stop_signal=SIGKILL)
                processes.start("controllers", command, None, lambda *_: True)
                yield node
            finally:
                node.leaving.set()
                node.join()
                processes.stop("controllers")
