"""CPU time of the core: saving many rules, answering among them, and a hostile error pattern.

python benchmarks/rule_scaling.py
"""

import gc
import time

from habitus.engine.simulator import Simulator

TRIGGERS = {
    "exact names": lambda n: {"step_pattern": f"step{n}"},
    "prefix globs": lambda n: {"step_pattern": f"plugin{n}_*"},
    "suffix globs": lambda n: {"step_pattern": f"*_action{n}"},
    "one step, a label each": lambda n: {"step_pattern": "a", "context_condition": {"site": n}},
}


def seconds(simulator, events):
    gc.collect()  # or one pause for what came before would be counted
    start = time.process_time()
    for event in events:
        outputs = simulator.send({"user_id": "ada", "time": 0, **event})
        assert outputs[0]["type"] != "dead-letter", outputs
    return time.process_time() - start


def saving(number, rule_type, trigger, action):
    rule = {"rule_type": rule_type, "trigger_condition": trigger, "action": {"type": action}}
    return {"id": f"save{number}", "type": "rule-saved", "rule": rule}


def step(number, event_type, **fields):
    ids = {"id": f"step{number}", "uow_id": f"run{number}"}
    return {**ids, "type": event_type, "step": {"id": "a"}, **fields}


def main():
    for name, trigger in TRIGGERS.items():
        for size in (1000, 10_000):
            simulator = Simulator()
            saves = (
                saving(n, "conditional_skip", trigger(n), ("skip", "stop")[n % 2])
                for n in range(size)
            )
            saved = seconds(simulator, saves)
            answered = seconds(simulator, (step(n, "step-started") for n in range(200))) / 200
            print(f"{name}, {size} rules: saved in {saved:.1f} s; {answered * 1e6:.0f} µs a step")
    simulator = Simulator()
    seconds(simulator, [saving(0, "auto_retry", {"error_pattern": "(a+)+$"}, "retry")])
    for number, ending in enumerate(("!", "")):
        failure = step(number, "step-failed", error={"message": "a" * 100_000 + ending})
        print(f"(a+)+$ on 100 kB of a{ending}: {seconds(simulator, [failure]) * 1000:.1f} ms")


if __name__ == "__main__":
    main()
