# Every server reports the whole installation, so its series are joined with `max`, never summed.
# `namespace` keeps installations apart, and may be absent. docs/runbook.md has an entry for each.
groups:
  - name: habitus
    rules:
      - alert: HabitusNoMetrics
        expr: absent(habitus_service_up)
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: No server can be scraped, so the other alerts are blind.

      - alert: HabitusServiceDown
        expr: min by (namespace, service) (habitus_service_up{service!="redis"}) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A server cannot reach {{ $labels.service }}.

      - alert: HabitusRedisDown
        expr: min by (namespace) (habitus_service_up{service="redis"}) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A server cannot reach Redis, so /v1/decide waits for the workers.

      - alert: HabitusNoWorkers
        expr: max by (namespace) (habitus_workers) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No worker is running, so no event is answered.

      - alert: HabitusWorkerStalled
        expr: max by (namespace, cause) (increase(habitus_stalls_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Records waited for a worker that answered none ({{ $labels.cause }}).

      - alert: HabitusCommitsLost
        expr: max by (namespace) (increase(habitus_lost_commits_total[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: Postgres has lost commits. Keys that were made or revoked just before may be among them.

      - alert: HabitusLagging
        expr: max by (namespace) (habitus_lag_seconds) > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A record has waited {{ $value | humanizeDuration }} for a worker.

      - alert: HabitusFarBehind
        expr: max by (namespace) (habitus_lag_seconds) > 1800
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A record has waited {{ $value | humanizeDuration }} for a worker.

      - alert: HabitusSlowAnswers
        expr: >
          histogram_quantile(0.99,
            max by (namespace, le) (rate(habitus_latency_seconds_bucket{side="user"}[5m]))) > 2.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: One answer in a hundred takes over 2.5 s.

      - alert: HabitusOutboxStuck
        expr: max by (namespace) (habitus_outbox_age_seconds{sink="kafka"}) > 60
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Committed outputs have not reached Kafka for {{ $value | humanizeDuration }}.

      - alert: HabitusMirrorStale
        expr: max by (namespace) (habitus_outbox_age_seconds{sink="redis"}) > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Changes to rules have not reached Redis for {{ $value | humanizeDuration }}.

      - alert: HabitusDeadLetters
        expr: >
          sum by (namespace) (max by (namespace, reason) (rate(habitus_dead_letters_total[10m])))
          / max by (namespace) (rate(habitus_records_total{side="user"}[10m])) > 0.01
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of records are refused."

      - alert: HabitusInternalErrors
        expr: >
          max by (namespace) (increase(habitus_dead_letters_total{reason="internal_error"}[30m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A fault in habitus has refused an event.

      - alert: HabitusOutputsParked
        expr: max by (namespace) (delta(habitus_parked_outputs[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: Kafka has refused an output for its size.

      - alert: HabitusLanesRestarting
        expr: max by (namespace, cause) (increase(habitus_restarts_total[10m])) > 5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Workers keep starting over ({{ $labels.cause }}).

      - alert: HabitusHttpErrors
        expr: >
          sum by (namespace) (rate(habitus_http_requests_total{status=~"5..", route!~"/healthz|/readyz|/metrics"}[5m]))
          / sum by (namespace) (rate(habitus_http_requests_total{route!~"/healthz|/readyz|/metrics"}[5m])) > 0.05
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of HTTP requests fail."

      - alert: HabitusWebhookBehind
        expr: max by (namespace) (habitus_webhook_kept_age_seconds) > 600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The webhook's receiver has not taken a delivery kept {{ $value | humanizeDuration }} ago.

      - alert: HabitusDependencyDown
        expr: max by (namespace, tenant, plugin) (habitus_dependency_state{state="down"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.plugin }} is down for {{ $labels.tenant }}, and its steps are held."

      - alert: HabitusStepsPilingUp
        expr: >
          max by (namespace, tenant, plugin) (habitus_dependency_held_steps) > 1000
          and max by (namespace, tenant, plugin) (deriv(habitus_dependency_held_steps[10m])) >= 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} steps of {{ $labels.tenant }} wait for {{ $labels.plugin }}."

      - alert: HabitusPauseForgotten
        expr: max by (namespace, tenant, plugin) (habitus_dependency_state{state="paused"}) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.plugin }} has been paused for {{ $labels.tenant }} for over an hour."
