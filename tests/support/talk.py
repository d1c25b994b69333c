"""Stories of procedures. Saying something, or reporting a result, returns the step that follows."""

from tests.support.story import Story


def written(name, *steps, trigger=None, **fields):
    """A procedure whose trigger is by default its name. A step may be just its action."""
    steps = [{"action": step} if isinstance(step, str) else step for step in steps]
    return {"name": name, "trigger_pattern": trigger or name, "workflow": {"steps": steps}} | fields


def call(action, capture=None, **uses):
    return {"action": action, "capture_result": capture, "use_captured": uses}


def each(collection, do, **fields):
    return {"action": "for_each", "collection": collection, "do": do, **fields}


def execute(name, **fields):
    return {"action": "execute_workflow", "workflow_name": name, **fields}


class Talk(Story):
    def save(self, name, *steps, **fields):
        """Returns the kinds of its warnings."""
        caused = self.send("procedure-saved", procedure=written(name, *steps, **fields))
        return [warning["kind"] for warning in caused.one("procedure-changed")["warnings"]]

    def refused(self, name, *steps, **fields):
        """Returns why the procedure is invalid."""
        procedure = written(name, *steps, **fields)
        refusal = self.send("procedure-saved", procedure=procedure, refusable=True).refusal
        assert refusal["reason"] == "invalid_procedure"
        return refusal["detail"]

    def say(self, text, uow_id="chat", **fields):
        return self.send("utterance", uow_id=uow_id, text=text, **fields).one("procedure-step")

    def result(self, step_id, uow_id="chat", /, **data):
        return self.completed(step_id, uow_id=uow_id, data=data).one("procedure-step")

    def run(self, *steps, say="go", **fields):
        """Saves a procedure and starts it."""
        self.save("go", *steps, **fields)
        return self.say(say)

    def stored(self):
        """Every stored byte, as text."""
        return repr(self.simulator.rows())
