"""What `[habitus] steps` and `[habitus] scope` name."""

from habitus.client import Step

steps = {
    "retried.post_*": Step("post", "letter", effect="write"),
    "desk_refund": Step("desk", "refund", approval=True),
    "misnamed.*": "bank_pay",
}


def scope(dag_run):
    return {"user_id": "ada", "role_id": "clerk"} if dag_run.dag_id == "refund" else {}
