"""Backups: one file that holds every table as of one moment."""
