-- Opt-outs that were stored with no due time. A tick finds them here, and gives each one.
CREATE INDEX state_undated ON state (lane, tenant, owner, grp, key)
WHERE kind = 'spared' AND due IS NULL;
