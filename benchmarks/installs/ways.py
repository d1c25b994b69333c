"""Each way to install. A function yields its findings, and raises if something does not work."""

import sys
from itertools import permutations, product

from benchmarks.installs.environments import ROOT, UV, Environment, run
from habitus.schemas.settings import Settings

INSTALLERS = ("pip", "uv")
CLIENT, WHOLE = "habitus-client", "habitus"


class Built:
    """The last commit, from a clone. `python -m build` makes each wheel from its sdist."""

    def __init__(self, folder):
        self.folder, self.clone = folder, folder / "clone"
        run("git", "clone", ROOT, self.clone, cwd=folder)
        for project in (self.clone / "client", self.clone):
            run(sys.executable, "-m", "build", "--outdir", folder, project, cwd=folder)
        self.url = f"git+{self.clone.as_uri()}"
        (self.client_sdist,) = folder.glob("habitus_client-*.tar.gz")
        self.wheels = {
            name: next(folder.glob(f"{name.replace('-', '_')}-*.whl")) for name in (CLIENT, WHOLE)
        }

    def environment(self, installer, name="environment"):
        return Environment(self.folder / name, installer)


def served_by(environment, name, **variables):
    if (found := environment.source(**variables)) != name:
        raise RuntimeError(f"the modules came from {found}, and not from {name} alone")
    return f"{environment.packages()} packages, {environment.megabytes():.0f} MB"


def client(built):
    sources = {
        "a wheel": built.wheels[CLIENT],
        "an sdist": built.client_sdist,
        "git": f"{built.url}#subdirectory=client",
    }
    for (form, source), installer in product(sources.items(), INSTALLERS):
        environment = built.environment(installer).install(source)
        yield f"{CLIENT} from {form}, by {installer}: {served_by(environment, CLIENT)}"

    wheel = built.wheels[CLIENT]
    environment = built.environment("uv").install(
        "--resolution=lowest-direct", built.clone / "client"
    )
    yield f"{CLIENT} at its lowest versions: {served_by(environment, CLIENT)}"

    environment, target = built.environment("pip"), built.folder / "target"
    served_by(environment.install("--target", target, wheel), CLIENT, PYTHONPATH=target)
    yield f"{CLIENT} works from a --target folder"

    (wanted := built.folder / "airflow.in").write_text(f"{wheel}[airflow]\n")
    pins = run(UV, "pip", "compile", "--python", sys.executable, wanted, cwd=built.folder)
    (airflow,) = (line for line in pins.splitlines() if line.startswith("apache-airflow=="))
    yield f"{CLIENT} resolves beside {airflow}"


def whole(built):
    (tools := Settings().home.expanduser() / "tools").mkdir(parents=True, exist_ok=True)
    (built.folder / "tools").symlink_to(tools)  # the demo's stack shares only the downloads
    sources = {"a wheel": built.wheels[WHOLE], "git": built.url}
    for (form, source), installer in zip(sources.items(), INSTALLERS, strict=True):
        environment = built.environment(installer).install(source)
        size = served_by(environment, WHOLE)
        environment.run(environment.python.with_name("habitus"), "demo", HABITUS_HOME=built.folder)
        yield f"{WHOLE} from {form}, by {installer}: {size}; its demo runs"


def both(built):
    for installer in INSTALLERS:
        environment = built.environment(installer)
        for order in permutations((CLIENT, WHOLE)):
            for name in order:
                environment.install(built.wheels[name])
            served_by(environment, WHOLE)
            environment.run(environment.python.with_name("habitus"), "--help")
            environment.uninstall(order[0])
            served_by(environment, order[1])
            environment.uninstall(order[1])
            yield f"{' and then '.join(order)}, by {installer}: both work, and the last alone"

    environment = built.environment("uv").install(built.wheels[CLIENT], "--editable", built.clone)
    served_by(environment, WHOLE)
    yield f"{CLIENT} yields to an editable {WHOLE}"
