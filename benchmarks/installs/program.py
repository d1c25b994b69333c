"""What a user's program does with an install: a step on a file, and one under `LocalHabitus`.

It prints the distributions that habitus's modules came from, which must be one.
"""

import sys
import tempfile
from pathlib import Path

from habitus.client import Habitus
from habitus.testing import LocalHabitus

SKIP = {
    "rule_type": "conditional_skip",
    "trigger_condition": {"step_pattern": "crm_*"},
    "action": {"type": "skip"},
}

with (
    tempfile.TemporaryDirectory() as folder,
    Habitus("ada", database=Path(folder, "habitus.db"), deadline_seconds=60) as on_a_file,
    LocalHabitus("ada", deadline_seconds=60) as local,
):
    for habitus in (on_a_file, local):
        step = habitus.step("crm", "get", skipped="skipped")(lambda: "ran")
        with habitus.run(role_id="clerk", attributes={"amount": 3}) as run:
            assert step() == "ran"
            assert run.guidance().answered
        habitus.publish({"type": "rule-saved", "rule": SKIP})
        assert habitus.flush(60)
        assert [step(), step()] == ["skipped", "skipped"]

modules = [module for name, module in sys.modules.items() if name.startswith("habitus.")]
files = [module.__file__ for module in modules if module.__file__]
print(*{"habitus-client" if "_habitus_client" in file else "habitus" for file in files})
