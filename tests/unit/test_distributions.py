"""The two wheels. `python -m benchmarks.installs` tries each way to install them."""

import shutil
import sys
import tomllib
from zipfile import ZipFile

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks.installs.environments import HERE, ROOT, UV, run

OWN = "_habitus_client/"
WHOLE, CLIENT = (
    tomllib.loads((ROOT / folder / "pyproject.toml").read_text()) for folder in (".", "client")
)
EXTRAS = CLIENT["project"]["optional-dependencies"]
BROUGHT_BY = {
    "Stemmer": "pystemmer",
    "agents": "openai-agents",
    "airflow": "apache-airflow",
    "backports": "backports-zstd",
    "compression": "backports-zstd",  # in its place, from Python 3.14
    "openai": "openai-agents",
    "pydantic_core": "pydantic",
    "re2": "google-re2",
    "sqlalchemy": "apache-airflow",
    "structlog": "apache-airflow",
}
PARTS = {f"habitus.client.{extra.replace('-', '_')}": extra for extra in EXTRAS} | {
    "habitus.client.subscriber": "kafka",
    "habitus.memory.recall": "recall",
    **{f"habitus.schemas.{file.stem}": "kafka" for file in (ROOT / "schemas").glob("kafka*.py")},
}
# In functions that only a server calls.
OF_A_SERVER = {
    ("habitus.drivers.embedded.backend", "habitus.drivers.embedded.webhook_feed"),
    ("habitus.drivers.embedded.backend", "prometheus_client"),
    ("habitus.engine.metrics", "prometheus_client"),
}


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """From a copy, since setuptools writes beside the source. The client's is from its sdist."""
    folder = tmp_path_factory.mktemp("wheels")
    source = folder / "source"
    unneeded = shutil.ignore_patterns(".*", "__pycache__", "build", "dist", "docs", "tests")
    shutil.copytree(ROOT, source, ignore=unneeded)
    for project in (["client"], ["--wheel", "."]):
        run(UV, "build", "--python", sys.executable, "--out-dir", folder, *project, cwd=source)
    return [next(folder.glob(f"{name}-*.whl")) for name in ("habitus_client", "habitus")]


@pytest.fixture(scope="module")
def alone(wheels, tmp_path_factory):
    """Runs Python on a --target folder, where no .pth file is read, and on nothing else."""
    target = tmp_path_factory.mktemp("target")
    options = ["--python", sys.executable, "--constraint", ROOT / "constraints.txt"]
    run(UV, "pip", "install", *options, "--target", target, wheels[0], cwd=target)

    def python(*arguments, after=""):
        path = f"{target}:{after}".rstrip(":")
        return run(sys.executable, "-SP", *arguments, cwd=target, PYTHONPATH=path)

    return python


def names_in(wheel):
    with ZipFile(wheel) as files:
        return {name for name in files.namelist() if ".dist-info/" not in name}


def test_the_wheels_share_no_file_and_are_of_one_version(wheels):
    client, whole = map(names_in, wheels)
    assert not client & whole
    modules = {name.removeprefix(OWN) for name in client if name.startswith(f"{OWN}habitus/")}
    assert modules < whole
    assert {name for name in whole if name.startswith("habitus/client/")} < modules
    assert CLIENT["project"]["version"] == WHOLE["project"]["version"]


def test_an_adapter_asks_for_the_same_versions_in_both():
    theirs = WHOLE["project"]["optional-dependencies"]
    shared = theirs.keys() & EXTRAS.keys()
    assert "temporal" in shared
    assert {name: theirs[name] for name in shared} == {name: EXTRAS[name] for name in shared}


def test_the_client_has_or_declares_all_that_it_imports(wheels):
    files = [name for name in names_in(wheels[0]) if name.startswith(OWN) and name.endswith(".py")]
    modules = {name[len(OWN) : -3].replace("/", ".").removesuffix(".__init__") for name in files}
    graph = grimp.build_graph(
        *WHOLE["tool"]["setuptools"]["package-dir"],
        include_external_packages=True,
        exclude_type_checking_imports=True,
        cache_dir=None,
    )

    def is_there(imported, importer):
        extra = next((PARTS[part] for part in PARTS if f"{importer}.".startswith(f"{part}.")), "")
        required = [*CLIENT["project"]["dependencies"], *EXTRAS.get(extra, [])]
        declared = {canonicalize_name(Requirement(line).name) for line in required}
        library = canonicalize_name(BROUGHT_BY.get(imported, imported))
        return imported in modules or imported in sys.stdlib_module_names or library in declared

    lacking = {
        (module, imported)
        for module in modules
        for imported in graph.find_modules_directly_imported_by(module)
        if not is_there(imported, module)
    }
    assert sorted(lacking ^ OF_A_SERVER) == []


def test_the_client_works_alone_and_yields_whole_to_habitus(alone, wheels, tmp_path):
    assert alone(HERE / "program.py") == "habitus-client"
    where = "import habitus.client as c, habitus.schemas as s; print(c.__file__, s.__file__)"
    with ZipFile(wheels[1]) as files:
        files.extractall(tmp_path)
    inits = [str(tmp_path / "habitus" / name / "__init__.py") for name in ("client", "schemas")]
    assert alone("-c", where, after=tmp_path).split() == inits

    for file in tmp_path.rglob("*.py"):  # an uninstall that leaves the bytecode's folders
        file.unlink()
    assert [OWN in file for file in alone("-c", where, after=tmp_path).split()] == [True, True]


def test_a_part_whose_library_is_missing_names_its_extra(alone, wheels):
    files = names_in(wheels[0])
    parts = {
        part: extra
        for part, extra in PARTS.items()
        if part.startswith("habitus.client.")
        and any(name.startswith(OWN + part.replace(".", "/")) for name in files)
    }
    program = f"""
for part in {[*parts]}:
    try:
        __import__(part)
    except ModuleNotFoundError as error:
        print(str(error).split()[-1])
"""
    assert len(parts) >= 4
    assert alone("-c", program).split() == [f"`habitus-client[{name}]`" for name in parts.values()]
