"""What every agent stands on: tables, state, messages, and the context of a handler."""
