"""One run of generation, reflection and curation, as a pure function of the recall log."""
