"""Approvals: the guards that demand them, who may give them, and the record that each leaves."""
