# habitus backtest examples/rules/small-claims.yaml --events examples/rules/claims.jsonl
id: small-claims
name: Approve claims under 50
rule_type: auto_approval
priority: 80
trigger_condition:
  step_pattern: approve_claim
  data_pattern: {field: amount, operator: "<", value: 50}
action: {type: auto_approve}
