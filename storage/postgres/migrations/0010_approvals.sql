ALTER TABLE api_keys ADD relays_answers boolean NOT NULL DEFAULT false;

ALTER TABLE audit ADD decided_by text COLLATE "C";
CREATE INDEX audit_decided_by ON audit (tenant, decided_by) WHERE decided_by IS NOT NULL;

-- The record of approvals by age, a tenant's and a user's, and what waits for each approver.
CREATE INDEX state_approvals ON state (tenant, key) WHERE kind = 'approval_record';
CREATE INDEX state_own_approvals ON state (tenant, owner, key) WHERE kind = 'approval_record';
CREATE INDEX state_awaited ON state (tenant, grp, owner, key) WHERE kind = 'approval_awaited';
