"""Conversation memory, recall, and the playbooks that steer it."""
