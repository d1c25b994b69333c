"""How the cost of a recall, and of remembering a turn, grows with the history."""
