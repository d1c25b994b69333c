"""When a rule applies: one module for each part of a trigger."""
