"""What a run left behind, counted so that two runs can be compared.

The tenant whose events race is left out of that, and is held only to what is true of any run.
"""

from collections import Counter, defaultdict

import orjson

import habitus.agents.topology  # noqa: F401 (it declares the tables)
from habitus.memory.kernel.tables import TABLES, encode
from habitus.schemas.ids import command_id
from tests.faults.exchange import LIVE

_COUNTERS = {
    "entry": ("successes", "failures", "votes", "is_toxic"),
    "pattern": ("holders", "voters", "votes", "successes", "failures", "strikes"),
    "rule": ("status", "version", "priority"),
    "rule_counts": ("applied", "successes", "failures", "questions_spared", "runs_avoided"),
    "procedure_usage": ("started", "done", "failed"),
    "step_profile": ("runs",),
    "uow": ("status", "path_length"),
}
_BY_TIMING = ("dependency_minute", "rate", "unsent_successes")  # in how many rows they have
_SURELY_KEPT = 2500  # examples of a workflow, however its pages fell


class Census:
    def __init__(self):
        self.outputs, self.rows = Counter(), Counter()  # by type and verdict; by kind
        self.answers, self.counters = {}, {}  # by command; by row
        self.first_answers = defaultdict(set)
        self.two_bodies, self.redelivered = {}, 0
        self._approved, self._retried = defaultdict(set), defaultdict(set)  # events, by step
        self._bodies, self._refused = {}, set()

    def add_output(self, raw):
        output = orjson.loads(raw)
        # Those that race are kept whole, to say how two differ. Some have come over HTTP.
        is_live = output["tenant"] == LIVE
        body = orjson.dumps(output, option=orjson.OPT_SORT_KEYS) if is_live else hash(raw)
        if output["type"] == "rule-command":
            self._add_command(output, body)
        if output["id"] in self._bodies:
            self.redelivered += 1
            if (first := self._bodies[output["id"]]) != body:
                self.two_bodies[output["id"]] = f"{raw} after {first if is_live else 'another'}"
            return output
        self._bodies[output["id"]] = body
        if is_live:
            return output
        if output["type"] == "dead-letter":
            # A bad record that its publisher sent twice is refused twice, under two ids.
            if output["original"] in self._refused:
                return output
            self._refused.add(output["original"])
        if output["type"] == "rule-command":
            fields = ("event_id", "verdict", "rule_id", "delay_ms")
            self.answers[output["id"]] = tuple(output[name] for name in fields)
        sorts = (output.get(name) for name in ("verdict", "change", "kind", "status", "reason"))
        self.outputs[f"{output['type']} {next(filter(None, sorts), '')}".strip()] += 1
        return output

    def add_row(self, kind, tenant, owner, group, key, body):
        if kind in _BY_TIMING or tenant == LIVE:
            return
        if kind == "example_page":  # where a page ends depends on the order of the users
            count = self.rows[name := f"examples of {tenant}/{owner}"]
            self.rows[name] = min(count + len(TABLES[kind].decode(body).examples), _SURELY_KEPT)
            return
        self.rows[kind] += 1
        if kind == "stats":
            stats = TABLES[kind].decode(body)
            for inner, records in (("rule_counts", stats.counts), ("step_profile", stats.profiles)):
                for name, record in records.items():
                    self.add_row(inner, tenant, owner, group, name, encode(record))
        elif kind in _COUNTERS:
            record = TABLES[kind].decode(body)
            counters = tuple(getattr(record, name) for name in _COUNTERS[kind])
            self.counters[kind, tenant, owner, group, key] = counters

    def problems(self, steps):
        """What is wrong whatever another run did. `steps` are the step events published.

        No step of a run is approved by people twice, so each further `approve` needs a `retry`.
        """
        unanswered = steps - self.first_answers.keys()
        twice = [step for step, bodies in self.first_answers.items() if len(bodies) > 1]
        return _described(
            {
                "step events with no first answer": unanswered,
                "step events with several first answers": twice,
                "first answers to no step event": self.first_answers.keys() - steps,
                "output ids with two bodies": self.two_bodies.values(),
                "approvals that were used twice": [
                    f"{step} by {sorted(starts)}"
                    for step, starts in self._approved.items()
                    if len(starts) > 1 + len(self._retried[step])
                ],
            }
        )

    def differences(self, expected):
        return _described(
            {
                "counts of outputs that differ": _unequal(self.outputs, expected.outputs),
                "counts of rows that differ": _unequal(self.rows, expected.rows),
                "commands that differ": _unequal(self.answers, expected.answers),
                "rows whose counters differ": _unequal(self.counters, expected.counters),
            }
        )

    def _add_command(self, command, body):
        if _is_first(command):
            self.first_answers[command["tenant"], command["event_id"]].add(body)
        kept = {"approve": self._approved, "retry": self._retried}.get(command["verdict"])
        if kept is not None:
            step = tuple(command[name] for name in ("tenant", "user_id", "uow_id", "step_id"))
            kept[step].add(command["event_id"])


def _is_first(command):
    return command["id"] == command_id(command["tenant"], command["user_id"], command["event_id"])


def _unequal(found, expected):
    return [
        f"{key}: {found.get(key)}, not {expected.get(key)}"
        for key in found.keys() | expected.keys()
        if found.get(key) != expected.get(key)
    ]


def _described(faults):
    return [f"{what}: {len(some)}, such as {min(some)}" for what, some in faults.items() if some]
