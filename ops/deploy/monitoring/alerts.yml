# Prometheus alert rules. Give each deployment a scrape job of its own: the rules group by `job`.
groups:
  - name: tallygate
    rules:
      - alert: TallygateNoWorker
        expr: absent(tallygate_in_flight) or (count by (job) (tallygate_in_flight offset 1h) unless count by (job) (tallygate_in_flight))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker answers. Requests wait in Kafka. Read the last lines of a worker's log.

      - alert: TallygateWaiting
        expr: max by (job, service) (tallygate_waiting) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Workers are waiting for {{ $labels.service }}. /readyz gives the cause.

      - alert: TallygateOutboxStuck
        expr: max by (job) (tallygate_outbox_oldest_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Decisions are not reaching Kafka. Run `tallygate doctor`.

      # It rises as a worker starts, before the first scrape, so increase() would not see it.
      - alert: TallygateRecordsExpired
        expr: sum by (job) (tallygate_records_expired_total > 0 unless tallygate_records_expired_total == tallygate_records_expired_total offset 1h)
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted requests that no worker had read. Have the producers send them again.

      - alert: TallygateRequestStuck
        expr: max by (job) (tallygate_pending_oldest_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A request has waited over 15 minutes for a decision.

      - alert: TallygateBacklogNotShrinking
        expr: max by (job) (tallygate_kafka_backlog) > 1000 and max by (job) (deriv(tallygate_kafka_backlog[10m])) >= 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Requests arrive at least as fast as they are judged. Check the models' limits, then add workers.

      - alert: TallygateInternalErrors
        expr: sum by (job) (increase(tallygate_internal_errors_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A request fails with an unforeseen error. Search the logs for "cannot judge".

      - alert: TallygateRecordsRefused
        expr: sum by (job, outcome) (increase(tallygate_records_total{outcome=~"invalid_request|request_conflict"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A producer's records were refused as {{ $labels.outcome }}. The holds topic has the details.

      - alert: TallygateManyHolds
        expr: >-
          sum by (job, policy) (increase(tallygate_decisions_total{type!="accepted"}[30m]))
          / (sum by (job, policy) (increase(tallygate_decisions_total[30m])) >= 20) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of a policy's requests are not accepted. Run `tallygate holds list`.

      - alert: TallygateHoldsAging
        expr: max by (job) (tallygate_holds_oldest_seconds) > 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A hold has waited over a day for a person. Run `tallygate holds list`.

      - alert: TallygateModelFailing
        expr: >-
          sum by (job, model) (increase(tallygate_model_calls_total{outcome!="complete"}[10m]))
          / (sum by (job, model) (increase(tallygate_model_calls_total[10m])) >= 20) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a fifth of the calls to {{ $labels.model }} fail, are throttled or are cut short.

      - alert: TallygatePolicyPaused
        expr: max by (job) (tallygate_paused_policies) > 0
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: A policy has been paused for 4 hours. Its requests wait for `tallygate resume`.

      - alert: TallygateConfigError
        expr: max by (job) (tallygate_config_error) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: An edited configuration does not load, so the earlier policies still apply. See `tallygate status`.

      - alert: TallygateGaugesMissing
        expr: count by (job) (tallygate_in_flight) unless (count by (job) (tallygate_outbox_size) and count by (job) (tallygate_kafka_backlog))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No worker can read the backlog or the ledger's gauges, so the alerts on them are blind.
