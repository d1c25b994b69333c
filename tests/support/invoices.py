"""A workflow with something to learn: a large invoice goes to a director before it is paid."""

AGENT = "clerk"
READ, ASK, PAY = "books_read", "director_ask", "bank_pay"
LARGE, SMALL = {"amount": 9000}, {"amount": 100}


def history(count=160, ask=ASK):
    """Its events, but for the tick that finds the condition."""
    for number in range(count):
        amount = number * 7919 % 10_000
        who = {"user_id": f"user{number % 6}", "uow_id": f"invoice{number}", "agent_id": AGENT}
        for name in (READ, ask, PAY) if amount > 7000 else (READ, PAY):
            yield {"id": f"{number}{name}", "type": "step-started", "step": {"id": name}, **who}
        ending = {"status": "COMPLETED", "attributes": {"amount": amount}}
        yield {"id": f"{number}", "type": "uow-completed", **ending, **who}


def teach(local, **options):
    for event in history(**options):
        local.publish(event)
    local.apply({"type": "tick"})


def teach_live(live):
    for events in (list(history()), [{"id": "tick", "type": "tick"}]):
        applied = live.http.post("/v1/events", params={"wait": True}, json=events)
        assert applied.is_success, applied.text


def first(guidance):
    return guidance.next[0].step
