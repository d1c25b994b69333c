# promtool test rules deploy/monitoring/alerts.test.yaml
# Each alert is quiet in health, and fires in its fault. A sample is a minute.
rule_files: [alerts.yaml]

tests:
  - name: the only server goes
    interval: 1m
    input_series:
      - { series: 'habitus_service_up{service="kafka"}', values: 1x10 stale }
    alert_rule_test:
      - { alertname: HabitusNoMetrics, eval_time: 12m }
      - alertname: HabitusNoMetrics
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No server can be scraped, so the other alerts are blind." }

  - name: Redis goes, and one server loses Postgres for a minute and later for good
    interval: 1m
    input_series:
      - { series: 'habitus_service_up{service="redis", instance="a"}', values: 1x5 0x30 }
      - { series: 'habitus_service_up{service="postgres", instance="a"}', values: 1x30 }
      - { series: 'habitus_service_up{service="postgres", instance="b"}', values: 1x10 0 1x5 0x10 }
    alert_rule_test:
      - { alertname: HabitusServiceDown, eval_time: 12m }
      - alertname: HabitusServiceDown
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: critical, service: postgres }
            exp_annotations: { summary: "A server cannot reach postgres." }
      - { alertname: HabitusRedisDown, eval_time: 9m }
      - alertname: HabitusRedisDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "A server cannot reach Redis, so /v1/decide waits for the workers." }

  - name: the workers of one installation go
    interval: 1m
    input_series:
      - { series: 'habitus_workers{namespace="a"}', values: 2x5 0x40 }
      - { series: 'habitus_workers{namespace="b"}', values: 2x45 }
      - { series: 'habitus_lag_seconds{namespace="a", lane="user/0"}', values: 0x5 60+60x40 }
      - { series: 'habitus_lag_seconds{namespace="a", lane="user/1"}', values: 0x45 }
    alert_rule_test:
      - { alertname: HabitusNoWorkers, eval_time: 7m }
      - alertname: HabitusNoWorkers
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical, namespace: a }
            exp_annotations: { summary: "No worker is running, so no event is answered." }
      - { alertname: HabitusLagging, eval_time: 10m }
      - alertname: HabitusLagging
        eval_time: 13m
        exp_alerts:
          - exp_labels: { severity: warning, namespace: a }
            exp_annotations: { summary: "A record has waited 8m 0s for a worker." }
      - { alertname: HabitusFarBehind, eval_time: 35m }
      - alertname: HabitusFarBehind
        eval_time: 42m
        exp_alerts:
          - exp_labels: { severity: critical, namespace: a }
            exp_annotations: { summary: "A record has waited 37m 0s for a worker." }

  - name: answers slow down
    interval: 1m
    input_series:
      - { series: 'habitus_latency_seconds_bucket{side="user", le="2.5"}', values: 0+1000x20 20900+900x20 }
      - { series: 'habitus_latency_seconds_bucket{side="user", le="5.0"}', values: 0+1000x41 }
      - { series: 'habitus_latency_seconds_bucket{side="user", le="+Inf"}', values: 0+1000x41 }
    alert_rule_test:
      - { alertname: HabitusSlowAnswers, eval_time: 20m }
      - alertname: HabitusSlowAnswers
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "One answer in a hundred takes over 2.5 s." }

  - name: the outbox stops emptying, first to Redis
    interval: 1m
    input_series:
      - { series: 'habitus_outbox_age_seconds{sink="redis"}', values: 0x5 60+60x30 }
      - { series: 'habitus_outbox_age_seconds{sink="kafka"}', values: 0x20 60+60x10 }
    alert_rule_test:
      - { alertname: HabitusOutboxStuck, eval_time: 20m }
      - alertname: HabitusOutboxStuck
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "Committed outputs have not reached Kafka for 5m 0s." }
      - { alertname: HabitusMirrorStale, eval_time: 10m }
      - alertname: HabitusMirrorStale
        eval_time: 13m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Changes to rules have not reached Redis for 8m 0s." }

  - name: dead letters, which two servers both report, rise from 0.8% to 5%
    interval: 1m
    input_series:
      - { series: 'habitus_records_total{side="user", instance="a"}', values: 0+1000x70 }
      - { series: 'habitus_records_total{side="user", instance="b"}', values: 0+1000x70 }
      - { series: 'habitus_dead_letters_total{reason="malformed", instance="a"}', values: 0+8x30 290+50x39 }
      - { series: 'habitus_dead_letters_total{reason="malformed", instance="b"}', values: 0+8x30 290+50x39 }
      - { series: 'habitus_dead_letters_total{reason="internal_error", instance="a"}', values: 0x35 1x34 }
    alert_rule_test:
      - { alertname: HabitusDeadLetters, eval_time: 30m }
      - alertname: HabitusDeadLetters
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "5% of records are refused." }
      - { alertname: HabitusInternalErrors, eval_time: 35m }
      - alertname: HabitusInternalErrors
        eval_time: 37m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "A fault in habitus has refused an event." }

  - name: a flush of Redis is no new error, and old parked outputs are no new ones
    interval: 1m
    input_series:
      - { series: 'habitus_dead_letters_total{reason="internal_error"}', values: 3x10 0x10 1x5 }
      - { series: 'habitus_parked_outputs', values: 2x10 3x5 }
    alert_rule_test:
      - { alertname: HabitusInternalErrors, eval_time: 15m }
      - alertname: HabitusInternalErrors
        eval_time: 23m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "A fault in habitus has refused an event." }
      - { alertname: HabitusOutputsParked, eval_time: 10m }
      - alertname: HabitusOutputsParked
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Kafka has refused an output for its size." }

  - name: the webhook's receiver is away for a moment, then has the wrong secret, and is mended
    interval: 1m
    input_series:
      - { series: 'habitus_webhook_kept_age_seconds', values: 0+60x9 0+60x30 0x5 }
    alert_rule_test:
      - { alertname: HabitusWebhookBehind, eval_time: 9m }
      - { alertname: HabitusWebhookBehind, eval_time: 24m }
      - alertname: HabitusWebhookBehind
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "The webhook's receiver has not taken a delivery kept 20m 0s ago." }
      - { alertname: HabitusWebhookBehind, eval_time: 42m }

  - name: one short outage, and then workers that keep fencing each other
    interval: 1m
    input_series:
      - { series: 'habitus_restarts_total{cause="postgres"}', values: 0x5 40x60 }
      - { series: 'habitus_restarts_total{cause="fenced"}', values: 0x25 2+2x40 }
    alert_rule_test:
      - { alertname: HabitusLanesRestarting, eval_time: 22m }
      - alertname: HabitusLanesRestarting
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: warning, cause: fenced }
            exp_annotations: { summary: "Workers keep starting over (fenced)." }

  - name: a worker stalls once, and Postgres fails over to a replica that was behind
    interval: 1m
    input_series:
      - { series: 'habitus_stalls_total{cause="kafka"}', values: 0x10 1x30 }
      - { series: 'habitus_lost_commits_total{side="user"}', values: 0x10 31x30 }
    alert_rule_test:
      - { alertname: HabitusWorkerStalled, eval_time: 10m }
      - { alertname: HabitusCommitsLost, eval_time: 10m }
      - alertname: HabitusWorkerStalled
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, cause: kafka }
            exp_annotations: { summary: "Records waited for a worker that answered none (kafka)." }
      - { alertname: HabitusWorkerStalled, eval_time: 25m }
      - alertname: HabitusCommitsLost
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Postgres has lost commits. Keys that were made or revoked just before may be among them.

  - name: failed probes do not count, and failed requests do
    interval: 1m
    input_series:
      - { series: 'habitus_http_requests_total{route="/readyz", status="503"}', values: 0+50x50 }
      - { series: 'habitus_http_requests_total{route="/v1/decide", status="200"}', values: 0+90x50 }
      - { series: 'habitus_http_requests_total{route="/v1/decide", status="503"}', values: 0x20 10+10x29 }
    alert_rule_test:
      - { alertname: HabitusHttpErrors, eval_time: 20m }
      - alertname: HabitusHttpErrors
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "10% of HTTP requests fail." }

  - name: two servers see one vendor falter and another go down, and a pause is left on
    interval: 1m
    input_series:
      - { series: 'habitus_dependency_state{tenant="acme", plugin="crm", state="down", instance="a"}', values: 0x4 1x70 }
      - { series: 'habitus_dependency_state{tenant="acme", plugin="crm", state="down", instance="b"}', values: 0x4 1x70 }
      - { series: 'habitus_dependency_state{tenant="acme", plugin="erp", state="down"}', values: 0x7 1x3 0x70 }
      - { series: 'habitus_dependency_state{tenant="acme", plugin="erp", state="paused"}', values: 0x20 1x50 }
      - { series: 'habitus_dependency_state{tenant="rival", plugin="crm", state="paused"}', values: 1x70 }
    alert_rule_test:
      - { alertname: HabitusDependencyDown, eval_time: 9m }
      - alertname: HabitusDependencyDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, tenant: acme, plugin: crm }
            exp_annotations: { summary: "crm is down for acme, and its steps are held." }
      - { alertname: HabitusPauseForgotten, eval_time: 59m }
      - alertname: HabitusPauseForgotten
        eval_time: 65m
        exp_alerts:
          - exp_labels: { severity: warning, tenant: rival, plugin: crm }
            exp_annotations: { summary: "crm has been paused for rival for over an hour." }

  - name: one backlog grows, one is being worked off, and one stays small
    interval: 1m
    input_series:
      - { series: 'habitus_dependency_held_steps{tenant="acme", plugin="crm", instance="a"}', values: 0+100x40 }
      - { series: 'habitus_dependency_held_steps{tenant="acme", plugin="crm", instance="b"}', values: 0+100x40 }
      - { series: 'habitus_dependency_held_steps{tenant="acme", plugin="erp"}', values: 9000-100x40 }
      - { series: 'habitus_dependency_held_steps{tenant="acme", plugin="mail"}', values: 0+10x40 }
    alert_rule_test:
      - { alertname: HabitusStepsPilingUp, eval_time: 25m }
      - alertname: HabitusStepsPilingUp
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, tenant: acme, plugin: crm }
            exp_annotations: { summary: "3000 steps of acme wait for crm." }
