"""What the Prefect scenes share. Only their own process may import it."""

from functools import partial

from prefect import flow, task
from prefect.states import State

from habitus.client.prefect import HabitusAdapter
from habitus.testing import LocalHabitus
from tests.support.clients import rule


class Stage:
    """A habitus with an adapter. Tasks write in `ran`, and a person always gives `answer`."""

    def __init__(self):
        self.ran, self.asked, self.answer = [], 0, "reject"
        self.habitus = LocalHabitus(ask=self._ask)
        self.adapter = HabitusAdapter(self.habitus)

    def _ask(self, question):
        self.asked += 1
        return self.answer

    def describe(self, *steps):
        self.adapter = HabitusAdapter(self.habitus, steps={step.name: step for step in steps})

    def rules(self, *rules):
        return [self.habitus.save_rule(one) for one in rules]

    def task(self, name, function=None, **options):
        """By default it notes its name and its arguments, and returns the first of them."""

        def note(*given):
            self.ran.append(" ".join(map(str, (name, *given))))
            return given[0] if given else None

        return self.adapter.task(task(name=name, **options)(function or note))

    def flow(self, function, **options):
        return self.adapter.flow(flow(name="orders", **options)(function))

    def play(self, function, **options):
        return self.outcome(self.flow(function, **options)(return_state=True))

    def outcome(self, state):
        result = shown(state.result(raise_on_failure=False))
        return {"state": state.name, "result": result, "ran": self.ran, "endings": self.endings()}

    def endings(self):
        return [event["status"] for event in self.habitus.events("uow-completed")]

    def reports(self):
        """How each step's attempt ended: a failure's code, or else the event's type."""
        ended = ("step-completed", "step-failed", "step-abandoned")
        events = (event for event in self.habitus.events() if event["type"] in ended)
        return [event.get("error", {}).get("code", event["type"]) for event in events]


def shown(result):
    if isinstance(result, State):
        return shown(result.result(raise_on_failure=False)) if result.is_final() else result.name
    if isinstance(result, list):
        return [shown(member) for member in result]
    return type(result).__name__ if isinstance(result, BaseException) else result


def verdict(action, pattern, when=None):
    """A rule that gives it to a step, or only to one whose argument `number` is `when`."""
    data = {"data_pattern": {"field": "number", "operator": "==", "value": when}} if when else {}
    return rule("conditional_skip", pattern, action, **data)


class Scenes(dict):
    """Each gets a new stage."""

    def __call__(self, name, **arguments):
        def add(scene):
            self[name] = partial(_on_a_stage, scene, **arguments)
            return scene

        return add


def _on_a_stage(scene, **arguments):
    stage = Stage()
    with stage.habitus:
        return scene(stage, **arguments)
