id: two-deploys-at-once
scope: tenant
enforced: true
rule_type: parallel_limit
trigger_condition: {step_pattern: deploy_*}
action:
  type: limit
  params: {max_parallel: 2, lease_seconds: 900}  # as long as a deploy can take, and no longer
