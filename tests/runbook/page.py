"""The commands of docs/runbook.md, and an operator who pastes them."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from tests.support.deployment import HABITUS
from tests.support.doctoring import Operator

ROOT = Path(__file__).parents[2]
TOP = "Runbook"
_CODE = re.compile(r"^```(\w*)\n(.*?)^```$|`(habitus [^`]+)`", re.MULTILINE | re.DOTALL)
_WHOLE = {  # one command, which may go on over several lines
    "sql": re.compile(r"\S.*?;|\S.*", re.DOTALL),
    "sh": re.compile(r"(?:\\\n|'[^']*'|[^\n])+"),
}


def commands_by_heading():
    """Every command in a fence, and those of habitus in the text."""
    parts = re.split(r"^#+ (.+)\n", (ROOT / "docs/runbook.md").read_text(), flags=re.MULTILINE)
    return {
        heading: [
            command
            for language, block, inline in _CODE.findall(text)
            for command in ([inline] if inline else _WHOLE[language].findall(block))
        ]
        for heading, text in zip(parts[1::2], parts[2::2], strict=True)
    }


class Terminal:
    """A shell with habitus and Kafka's tools. `unrun` has the commands not yet pasted."""

    def __init__(self, folder):
        self.folder, self._operator = folder, Operator(folder)
        self.programs = self._operator.kafka_tools()
        (self.programs / "habitus").write_text(f'#!/bin/sh\nexec {shlex.join(HABITUS)} "$@"\n')
        (self.programs / "habitus").chmod(0o755)
        self.page = commands_by_heading()
        self.unrun = {(heading, one) for heading, own in self.page.items() for one in own}

    def paste(self, site, heading, start="", status=0, **placeholders):
        """Runs each command of an entry that begins with `start`, and returns what they print."""
        chosen = [one for one in self.page[heading] if one.startswith(start)]
        assert chosen, f"{heading} has no command that begins with {start!r}"
        return "".join(self.run(site, heading, one, status, **placeholders) for one in chosen)

    def run(self, site, heading, command, status=0, **placeholders):
        text = re.sub(r"\b[A-Z]+\b", lambda word: str(placeholders.get(word[0], word[0])), command)
        self.unrun.discard((heading, command))
        if not command.startswith("SELECT"):
            return self.shell(site, text, status)
        psql = [*self._operator.psql(site.settings.postgres_url), "--no-align", "--tuples-only"]
        return self.shell(site, shlex.join([*map(str, psql), "--command", text]), status)

    def paste_cure(self, site, report):
        """The commands for Kafka that `habitus doctor` has printed, as they stand."""
        blocks = [one for one in report.split("\n\n") if re.search(r"\.sh --bootstrap-server", one)]
        assert blocks, report
        self.shell(site, "\n".join(blocks))

    def shell(self, site, text, status=0):
        variables = {
            "PATH": f"{self.programs}:{os.environ['PATH']}",
            "KUBECONFIG": str(self.folder / "kubeconfig"),  # never the user's own cluster
            "KUBECACHEDIR": str(self.folder / "cache"),
            "COLUMNS": "80",
        }
        done = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", text],
            env=site.environment(**variables),
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=60,
        )
        print(f"$ {text}\n{done.stdout}")
        assert status in (None, done.returncode), done.stdout
        return done.stdout
