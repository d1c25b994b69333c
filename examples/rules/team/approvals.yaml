id: large-payments
name: Two people approve a payment over 1,000
scope: tenant
enforced: true
rule_type: require_approval
trigger_condition:
  step_pattern: payments_send
  data_pattern: {field: amount, operator: ">", value: 1000}  # it also asks if there is no amount
action:
  type: ask
  params:
    approvers: [bo@example.com, cy@example.com, di@example.com]
    quorum: 2
    show: [amount, payee]
    escalate_to: [ed@example.com]
    escalate_after_seconds: 14400
    timeout_seconds: 172800
