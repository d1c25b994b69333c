ALTER TABLE api_keys ADD relays_answers INTEGER NOT NULL DEFAULT 0;

ALTER TABLE audit ADD decided_by TEXT;
CREATE INDEX audit_decided_by ON audit (tenant, decided_by) WHERE decided_by IS NOT NULL;

-- The record of approvals by age, a tenant's and a user's, and what waits for each approver.
CREATE INDEX state_approvals ON state (tenant, kind, key) WHERE kind = 'approval_record';
CREATE INDEX state_own_approvals ON state (tenant, kind, owner, key) WHERE kind = 'approval_record';
CREATE INDEX state_awaited ON state (tenant, kind, grp, owner, key) WHERE kind = 'approval_awaited';

CREATE INDEX snapshot_shown ON snapshot (tenant, owner)
WHERE kind IN ('question', 'waiter') AND instr(body, '"shown":');
