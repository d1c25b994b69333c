from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.talk import Talk, call, each, execute

REFERENCES = st.sampled_from(["step_1.x", "step_1.x.0", "step_1.x.0.id", "step_1", "said.x"])
ACTIONS = st.sampled_from(["read", "delete", "confirm_batch", "confirm_selection"])
STEPS = st.recursive(
    st.builds(call, ACTIONS, st.just("x"), id=REFERENCES) | st.just(execute("inner")),
    lambda inner: (
        st.builds(each, REFERENCES, inner)
        | st.fixed_dictionaries({"condition": REFERENCES, "then": inner, "else": inner})
    ),
    max_leaves=4,
)
RESULTS = st.sampled_from([None, 7, "a, b", [], [1], [[1, 2], None], [{"id": 1}, {"id": 2}], {}])


@settings(derandomize=True, max_examples=120, deadline=None)
@given(st.lists(STEPS, min_size=1, max_size=3), RESULTS, st.sampled_from(["go", "go auto"]))
def test_any_run_ends_repeats_no_call_and_deletes_only_after_a_question(steps, result, opening):
    talk = Talk()
    talk.save("inner", call("read", "x"), "delete")
    step = talk.run(call("read", "x"), *steps, say=opening)
    called, asked = [], False
    while step["status"] in ("call", "confirm", "ask"):
        if step["status"] == "call":
            assert step["step_id"] not in called
            assert asked or step["action"] != "delete"
            called.append(step["step_id"])
            step = talk.result(step["step_id"], x=result)
        else:
            asked = asked or step["status"] == "confirm"
            step = talk.say("yes" if step.get("expects") == "yes_no" else "1")
    assert "procedure_run" not in talk.stored()
