"""`habitus chat`: the smallest host of procedures, with a task list for its tools."""
