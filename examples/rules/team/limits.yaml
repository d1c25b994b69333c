id: two-deploys-at-once
scope: tenant
enforced: true
rule_type: parallel_limit
trigger_condition: {step_pattern: deploy_*}
action:
  type: limit
  params: {max_parallel: 2}
