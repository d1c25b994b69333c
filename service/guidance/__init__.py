"""A workflow's guidance as people see it, in the console and in the report of `habitus learn`."""
