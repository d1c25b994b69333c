# Try: habitus rules plan examples/rules/team --database team.db
rules:
  - id: protect-everything
    name: Ride out the outages of every plugin
    scope: tenant
    rule_type: protect_dependency
    trigger_condition: {}
    action: {type: protect}

  - id: crm-quota
    name: The CRM takes 100 calls a minute
    scope: tenant
    enforced: true
    rule_type: rate_limit
    trigger_condition: {step_pattern: crm_*}
    action:
      type: throttle
      params: {calls: 100, per_seconds: 60, burst: 10}
