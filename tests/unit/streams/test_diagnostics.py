import logging

from habitus.cli.diagnostics import Hush


def test_a_clients_repeated_complaint_is_logged_once_in_a_while():
    hush = Hush()

    def passes(name, created, line=1):
        return hush.filter(
            logging.makeLogRecord({"name": name, "created": created, "lineno": line})
        )

    assert [passes("aiokafka.client", at) for at in (100, 101, 109, 111)] == [
        True,
        False,
        False,
        True,
    ]
    assert passes("aiokafka.client", 112, line=2)
    assert passes("habitus.agents", 112) and passes("habitus.agents", 112)
