"""Coverage-guided fuzzing, one target after another: `python -m tests.fuzz [TARGET...]`."""

import argparse
import random
import re
import subprocess
import sys
import traceback
from hashlib import sha1
from pathlib import Path

HANG_SECONDS = 25
LONGEST_INPUT = 12_000


def fuzz(name, seconds, folder):
    """It goes on after a fault, and keeps one input for each place at which one was raised."""
    import atheris

    with atheris.instrument_imports(include=["habitus"], enable_loader_override=True):
        from tests.fuzz.targets import TARGETS
    from tests.fuzz.mutation import mutate
    from tests.fuzz.seeds import seeds

    def attempt(data):
        try:
            TARGETS[name](data)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            cause = re.sub(r"\d+", "", str(error))[:40] if type(error) is AssertionError else ""
            place = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno} {cause}"
            if not (kept := folder / f"fault-{sha1(place.encode()).hexdigest()[:8]}").exists():
                kept.write_bytes(data)
                print(f"FAULT {kept}: {place}", file=sys.stderr, flush=True)

    def mutator(data, most, seed):
        return mutate(data, random.Random(seed), lambda part: atheris.Mutate(part, most))[:most]

    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds(name)):
        (corpus / f"seed-{number}").write_bytes(seed)
    for old in folder.glob("fault-*"):
        old.rename(corpus / sha1(old.read_bytes()).hexdigest())
    limits = [f"-max_total_time={seconds}", f"-timeout={HANG_SECONDS}", f"-max_len={LONGEST_INPUT}"]
    reporting = [f"-artifact_prefix={folder}/", "-print_final_stats=1"]
    atheris.Setup([name, str(corpus), *limits, *reporting], attempt, custom_mutator=mutator)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help="all of them, if none is named")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--into", type=Path, default=Path("build/fuzz"), help="corpus and faults")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:  # libFuzzer ends the process that it runs in
        fuzz(options.targets[0], options.seconds, options.into / options.targets[0])
    from tests.fuzz.targets import TARGETS

    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"no target {min(unknown)}; there are: {', '.join(TARGETS)}")
    failed = False
    for name in options.targets or TARGETS:
        arguments = [name, "--child", f"--seconds={options.seconds}", f"--into={options.into}"]
        done = subprocess.run([sys.executable, "-m", "tests.fuzz", *arguments], capture_output=True)
        log = done.stderr.decode(errors="replace")
        runs = re.findall(r"number_of_executed_units: (\d+)", log) or ["0"]
        edges = re.findall(r" cov: (\d+)", log) or ["0"]
        faults = re.findall(r"^FAULT .*", log, re.MULTILINE) + [log[-3000:]] * bool(done.returncode)
        print(f"{name}: {runs[-1]} executions, {edges[-1]} edges", *faults, sep="\n  ", flush=True)
        failed = failed or bool(faults)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
