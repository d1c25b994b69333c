"""What is loaded by the import, and what by making a client."""

import json

import habitus.client
from tests.support.clients import run_python


def test_the_import_loads_no_heavy_library_and_a_client_loads_its_own(server):
    program = """
import json, sys
def loaded():
    names = {name.partition(".")[0] for name in sys.modules.keys() - before}
    return sorted(name for name in names - sys.stdlib_module_names if not name.startswith("_"))
before = set(sys.modules)
from habitus.client import Answer, Habitus, Run, Step, Stopped, approved_by
at_import = loaded()
Habitus("ada")
print(json.dumps([at_import, loaded()]))
"""
    done = run_python("-P", "-c", program, HABITUS_API_URL=server.url)
    at_import, with_a_client = json.loads(done.stdout)
    assert at_import == ["habitus", "orjson"]
    assert {"httpx", "msgspec", "pydantic", "pydantic_settings"} < set(with_a_client)


def test_the_first_client_may_be_made_while_python_exits(server):
    program = """
import atexit
from habitus.client import Habitus
@atexit.register
def last():
    with Habitus("ada") as habitus:
        habitus.publish({"id": "last"})
"""
    run_python("-P", "-c", program, HABITUS_API_URL=server.url, HABITUS_DEADLINE_SECONDS="30")
    assert [event["id"] for event in server.accepted] == ["last"]


def test_every_exported_name_is_listed_and_found_and_no_other():
    package = habitus.client
    assert set(package.__all__) < set(dir(package))
    assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__
    assert not hasattr(package, "Policy")
