"""The release's Python names, commands and settings are all there, and take what they took."""

import ast
import json
import re
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path

import griffe
import pytest

from tests.promises.surfaces import Surface, of_commands
from tests.support.clients import ROOT, run_python

DESCRIBE = Path(__file__).with_name("describe.py")
# A package's names are read from the release's `__all__`.
PACKAGES = ["client", "client.langgraph", "client.temporal", "testing"]
OTHER_NAMES = {
    "client.prefect": "HabitusAdapter",
    "client.subscriber": "Subscriber",
    "schemas.errors": "Refusal",
    "schemas.outputs": "RuleCommand",
    "schemas.policy": "Policy",
    "schemas.settings": "Settings",
}


def sources(root):
    """The Python files that are installed."""
    folders = re.findall(r'^"habitus\.\w+" = "(.*)"$', (root / "pyproject.toml").read_text(), re.M)
    return [file for folder in folders for file in (root / folder).rglob("*.py")]


def read_api(root, view):
    (view / "habitus").mkdir()
    (view / "habitus" / "__init__.py").touch()
    for folder in ("client", "schemas", "testing"):
        (view / "habitus" / folder).symlink_to(root / folder)
    extensions = griffe.load_extensions("unpack_typeddict")
    return griffe.load("habitus", search_paths=[view], extensions=extensions)


@pytest.fixture(scope="module")
def apis(release, tmp_path_factory):
    return [read_api(root, tmp_path_factory.mktemp("api")) for root in (release.source, ROOT)]


@pytest.fixture(scope="module")
def public_names(apis):
    exported = [(package, name) for package in PACKAGES for name in apis[0][package].exports]
    return exported + list(OTHER_NAMES.items())


@pytest.fixture(scope="module")
def described(release):
    return [json.loads(run("-P", DESCRIBE).stdout) for run in (release.run, run_python)]


def test_every_public_name_imports_and_has_the_bases_that_it_had(apis, public_names):
    assert len(public_names) == 20
    for module, name in public_names:
        today = getattr(import_module(f"habitus.{module}"), name)
        bases = {base.__name__ for base in (*today.__mro__, *vars(today).get("__orig_bases__", ()))}
        had = {base.canonical_name for base in apis[0][module][name].bases}
        assert had <= bases, name


def test_every_method_parameter_and_attribute_is_as_it_was(apis, public_names):
    broken = []
    for module, name in public_names:
        then, now = (api[module][name] for api in apis)
        broken += [one.explain() for one in griffe.find_breaking_changes(then, now)]
        for member in then.all_members.keys() & now.all_members.keys():
            old, new = then[member], now[member]
            changed = (old.labels ^ new.labels) & {"async", "classmethod", "staticmethod"}
            if old.is_public and changed:
                broken.append(f"{name}.{member}: {changed}")
    assert broken == []


@pytest.mark.parametrize(
    ("package", "name", "home"),
    [
        ("client", "RuleCommand", "schemas.outputs"),
        ("client", "Settings", "schemas.settings"),
        ("testing", "Policy", "schemas.policy"),
        ("testing", "Refusal", "schemas.errors"),
    ],
)
def test_what_the_public_classes_take_and_give_is_exported_beside_them(package, name, home):
    exporter = import_module(f"habitus.{package}")
    assert name in exporter.__all__
    assert getattr(exporter, name) is getattr(import_module(f"habitus.{home}"), name)


def test_the_console_script_is_where_it_was():
    (script,) = entry_points(group="console_scripts", name="habitus")
    assert script.value == "habitus.cli.main:main"


def test_every_command_flag_and_argument_is_as_it_was(described):
    then, now = (of_commands(one["commands"]) for one in described)
    assert "habitus rules list -u is read from HABITUS_USER" in then.offers
    assert then.broken_by(now) == []


def test_settings_take_what_they_took_and_keep_their_defaults(described):
    then, now = Surface(), Surface()
    for surface, one in zip((then, now), described, strict=True):
        surface.accepts("Settings", one["settings"], one["settings"])
    assert "Settings.topic_prefix defaults to 'habitus.'" in then.offers
    assert then.broken_by(now) == []


def variables(root):
    """The fields and aliases of every class of settings, in whichever module it is."""
    nodes = [node for file in sources(root) for node in ast.parse(file.read_bytes()).body]
    classes = {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}

    def lineage(node):
        bases = [classes[name] for name in map(ast.unparse, node.bases) if name in classes]
        return [node, *(above for base in bases if base is not node for above in lineage(base))]

    found = set()
    for line in map(lineage, classes.values()):
        if any(ast.unparse(base) == "BaseSettings" for node in line for base in node.bases):
            for field in (f for node in line for f in node.body if isinstance(f, ast.AnnAssign)):
                found.add(f"HABITUS_{field.target.id.upper()}")
                if "validation_alias" in (text := ast.unparse(field)):
                    found |= set(re.findall(r"'([A-Z_]+)'", text.partition("validation_alias")[2]))
    return found


def test_every_variable_is_still_read(release):
    then = variables(release.source)
    assert {"HABITUS_WEBHOOK_URL", "HABITUS_API_KEY", "HABITUS_DECAY_DAYS", "PORT"} <= then
    assert then - variables(ROOT) == set()
