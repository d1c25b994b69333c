"""The topology: a file for each agent, which says what it consumes, reads and emits."""

# With a checkout's root on the path, this folder is found in the place of OpenAI's Agents SDK.
if __name__ == "agents":
    from habitus.agents.namesake import give_way

    give_way(__name__, __file__)
