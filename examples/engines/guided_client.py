"""A newcomer is told what to do with a large invoice. Needs no server."""

from datetime import timedelta

from habitus.testing import LocalHabitus

habitus = LocalHabitus("gus")
read = habitus.step("books", "read")(lambda: None)
ask = habitus.step("director", "ask")(lambda: None)
pay = habitus.step("bank", "pay")(lambda: None)

for number in range(200):
    clerk, amount = f"clerk{number % 6}", number * 7919 % 10_000
    with habitus.run(user_id=clerk, agent_id="invoices", attributes={"amount": amount}):
        read()
        if amount > 7000:
            ask()
        pay()
habitus.advance(timedelta(minutes=1))  # conditions are found at a tick

with habitus.run(agent_id="invoices", attributes={"amount": 9000}) as run:
    read()
    print(run.guidance())
