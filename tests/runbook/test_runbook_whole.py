"""The last file of the folder: it needs the others to have run."""


def test_every_command_of_the_page_has_been_run(terminal):
    assert sorted(terminal.unrun) == []
