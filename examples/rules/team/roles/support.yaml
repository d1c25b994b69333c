id: no-large-refunds
name: Support does not refund 500 or more
scope: role
role_id: support
enforced: true
rule_type: conditional_skip
trigger_condition:
  step_pattern: payments_refund
  data_pattern: {field: amount, operator: ">=", value: 500}
action: {type: stop}
