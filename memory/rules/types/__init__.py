"""One module for each rule type, and a line for each in `table.py`."""
