"""Records in, one commit out, behind two interfaces: an event log and a state store."""
