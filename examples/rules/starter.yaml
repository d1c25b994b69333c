# One rule of each type. Try: habitus rules check examples/rules/starter.yaml
rules:
  - id: empty-inbox-is-fine
    rule_type: skip_on_empty
    trigger_condition:
      step_pattern: inbox_*
      data_pattern: {field: messages, operator: empty}
    action: {type: continue}

  - id: no-deploys-at-weekends
    rule_type: conditional_skip
    priority: 300
    trigger_condition:
      step_pattern: deploy_*
      context_condition: {stage: production}
      time_condition: {days: [Sat, Sun], timezone: Europe/Berlin}
    action: {type: stop}

  - id: default-currency
    rule_type: data_fallback
    trigger_condition:
      step_pattern: invoice_read
      data_pattern: {field: total.currency, operator: empty}
    action: {type: fallback, params: {default: EUR}}

  - id: large-refund
    rule_type: alert_on_condition
    trigger_condition:
      step_pattern: payments_refund
      data_pattern: {field: amount, operator: ">=", value: 5000}
    action: {type: alert, params: {message: A large refund is under way, severity: high}}

  - id: retry-crm-gateway
    rule_type: auto_retry
    priority: 220
    trigger_condition: {step_pattern: crm_*, error_pattern: 502|504|timed out}
    action: {type: retry, params: {max_attempts: 4, backoff_ms: 500}}

  - id: crm-keeps-failing
    rule_type: escalate_on_failure
    priority: 210
    trigger_condition: {step_pattern: crm_*}
    action: {type: escalate, params: {after: 5}}

  - id: read-from-the-replica
    rule_type: use_fallback_plugin
    priority: 200
    trigger_condition: {step_pattern: crm_lookup}
    action: {type: fallback, params: {plugin: crm_replica, action: lookup}}

  - id: cache-summaries
    rule_type: cache_result
    trigger_condition: {step_pattern: llm_summarise}
    action:
      type: cache
      params: {ttl_seconds: 3600, cache_key_fields: [document_id], invalidate_on: [document_edited]}

  - id: go-easy-on-the-erp
    rule_type: rate_limit_pause
    trigger_condition:
      step_pattern: erp_*
      time_condition: {hours: {start: 8, end: 18}, timezone: Europe/Berlin}
    action: {type: delay, params: {delay_ms: 250}}

  - id: two-renders-at-once
    rule_type: parallel_limit
    trigger_condition: {step_pattern: video_render}
    action: {type: limit, params: {max_parallel: 2}}

  - id: ten-texts-a-minute
    rule_type: rate_limit
    trigger_condition: {step_pattern: sms_send}
    action: {type: throttle, params: {calls: 10, per_seconds: 60}}

  - id: ride-out-outages
    rule_type: protect_dependency
    trigger_condition: {step_pattern: geocoder_*}
    action: {type: protect}

  - id: check-large-refunds
    rule_type: require_approval
    trigger_condition:
      step_pattern: shop_refund
      data_pattern: {field: amount, operator: ">", value: 500}
    action: {type: ask, params: {show: [amount, order]}}

  - id: small-purchases
    rule_type: auto_approval
    status: shadow
    priority: 80
    trigger_condition:
      step_pattern: approve_purchase
      data_pattern: {field: amount, operator: "<=", value: 25}
    action:
      type: auto_approve
      params:
        conditions: [{field: amount, operator: ">", value: 0}]

  - id: nightly-run-done
    rule_type: notify_on_completion
    agent_id: nightly-report
    trigger_condition: {}
    action: {type: notify}
