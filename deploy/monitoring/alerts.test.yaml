# promtool test rules alerts.test.yaml. Beside each series that must fire is one that must not.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: one replica that answers is enough
    interval: 1m
    input_series:
      - { series: 'up{job="portico", namespace="a", instance="1"}', values: 0x10 }
      - { series: 'up{job="portico", namespace="a", instance="2"}', values: 1 1 1 1 1 0x5 }
      - { series: 'up{job="portico", namespace="b", instance="3"}', values: 1x10 }
    alert_rule_test:
      - { eval_time: 6m, alertname: PorticoDown }
      - eval_time: 7m
        alertname: PorticoDown
        exp_alerts:
          - exp_labels: { severity: critical, namespace: a }
            exp_annotations: &down { summary: No replica of the gateway answers scrapes. }

  - name: a gateway with no pods has no series at all
    interval: 1m
    input_series:
      - { series: 'up{job="other"}', values: 1x10 }
    alert_rule_test:
      - eval_time: 3m
        alertname: PorticoDown
        exp_alerts:
          - { exp_labels: { severity: critical, job: portico }, exp_annotations: *down }
      - { eval_time: 10m, alertname: PorticoStoreDown }

  - name: one replica that lacks the store or an upstream is too many, once it lasts
    interval: 1m
    input_series:
      - { series: 'portico_store_up{instance="1"}', values: 1x10 }
      - { series: 'portico_store_up{instance="2"}', values: 1 0 1 0x7 }
      - { series: 'portico_upstream_up{instance="1", upstream="db"}', values: 1x10 }
      - { series: 'portico_upstream_up{instance="2", upstream="db"}', values: 0x10 }
      - { series: 'portico_upstream_up{instance="2", upstream="time"}', values: 0 0 1x8 }
    alert_rule_test:
      - { eval_time: 4m, alertname: PorticoStoreDown }
      - eval_time: 5m
        alertname: PorticoStoreDown
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: A replica cannot reach the store, so sign-in fails there and its limits are its own.
      - { eval_time: 4m, alertname: PorticoUpstreamDown }
      - eval_time: 5m
        alertname: PorticoUpstreamDown
        exp_alerts:
          - exp_labels: { severity: warning, upstream: db }
            exp_annotations:
              summary: db is down on at least one replica. `portico logs --events` has the cause.

  - name: replicas' restarts do not add up
    interval: 1m
    input_series:
      - { series: 'portico_upstream_restarts_total{instance="1", upstream="db"}', values: 0+1x15 }
      - { series: 'portico_upstream_restarts_total{instance="1", upstream="time"}', values: 0x7 2x7 }
      - { series: 'portico_upstream_restarts_total{instance="2", upstream="time"}', values: 0x7 2x7 }
    alert_rule_test:
      - eval_time: 15m
        alertname: PorticoUpstreamRestarting
        exp_alerts:
          - exp_labels: { severity: warning, upstream: db }
            exp_annotations: { summary: db has restarted more than three times in 15 minutes. }

  - name: an eviction now and then is as it should be
    interval: 1m
    input_series:
      - { series: 'portico_upstream_evictions_total{upstream="db"}', values: 0+1x15 }
      - { series: 'portico_upstream_evictions_total{upstream="time"}', values: 0x7 5x7 }
    alert_rule_test:
      - eval_time: 15m
        alertname: PorticoInstancesEvicted
        exp_alerts:
          - exp_labels: { severity: info, upstream: db }
            exp_annotations:
              summary: Callers of db keep losing their instances to others. Raise its max_instances.

  - name: failures and timeouts count, and tools' errors and idleness do not
    interval: 1m
    input_series:
      - { series: 'portico_calls_total{upstream="db", outcome="ok"}', values: 0+92x20 }
      - { series: 'portico_calls_total{upstream="db", outcome="failed"}', values: 0+4x20 }
      - { series: 'portico_calls_total{upstream="db", outcome="timeout"}', values: 0+4x20 }
      - { series: 'portico_calls_total{upstream="time", outcome="tool_error"}', values: 0+99x20 }
      - { series: 'portico_calls_total{upstream="time", outcome="failed"}', values: 0+1x20 }
      - { series: 'portico_calls_total{upstream="idle", outcome="failed"}', values: 7x20 }
    alert_rule_test:
      - { eval_time: 9m, alertname: PorticoCallsFailing }
      - eval_time: 20m
        alertname: PorticoCallsFailing
        exp_alerts:
          - exp_labels: { severity: warning, upstream: db }
            exp_annotations: { summary: 8% of the calls to db fail or time out. }

  - name: slow tools count, and long transfers do not
    interval: 1m
    input_series:
      - { series: 'portico_call_duration_seconds_bucket{upstream="db", method="tools/call", le="30"}', values: 0+90x30 }
      - { series: 'portico_call_duration_seconds_bucket{upstream="db", method="tools/call", le="60"}', values: 0+100x30 }
      - { series: 'portico_call_duration_seconds_bucket{upstream="db", method="tools/call", le="+Inf"}', values: 0+100x30 }
      - { series: 'portico_call_duration_seconds_bucket{upstream="git", method="relay", le="30"}', values: 0x30 }
      - { series: 'portico_call_duration_seconds_bucket{upstream="git", method="relay", le="60"}', values: 0+100x30 }
      - { series: 'portico_call_duration_seconds_bucket{upstream="git", method="relay", le="+Inf"}', values: 0+100x30 }
    alert_rule_test:
      - eval_time: 30m
        alertname: PorticoCallsSlow
        exp_alerts:
          - exp_labels: { severity: info, upstream: db }
            exp_annotations: { summary: More than one call in twenty to db takes over 30 seconds. }

  - name: refusals add up across replicas
    interval: 1m
    input_series:
      - { series: 'portico_refusals_total{instance="1", reason="rate_limit"}', values: 0+40x20 }
      - { series: 'portico_refusals_total{instance="2", reason="rate_limit"}', values: 0+40x20 }
      - { series: 'portico_refusals_total{instance="1", reason="unauthenticated"}', values: 0+40x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: PorticoRefusing
        exp_alerts:
          - exp_labels: { severity: warning, reason: rate_limit }
            exp_annotations: { summary: More than one request a second is refused as rate_limit. }

  - name: a process's own troubles name it
    interval: 1m
    input_series:
      - { series: 'portico_journal_write_errors_total{instance="a"}', values: 0 0 0 1x20 }
      - { series: 'portico_journal_write_errors_total{instance="b"}', values: 0x23 }
      - { series: 'process_open_fds{job="portico", instance="a"}', values: 900x10 }
      - { series: 'process_max_fds{job="portico", instance="a"}', values: 1000x10 }
      - { series: 'process_open_fds{job="other", instance="c"}', values: 900x10 }
      - { series: 'process_max_fds{job="other", instance="c"}', values: 1000x10 }
    alert_rule_test:
      - eval_time: 5m
        alertname: PorticoJournalUnwritable
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "a cannot write its journal, whose lines go to standard error instead." }
      - { eval_time: 20m, alertname: PorticoJournalUnwritable }
      - eval_time: 5m
        alertname: PorticoFileDescriptorsLow
        exp_alerts:
          - exp_labels: { severity: warning, job: portico, instance: a }
            exp_annotations: { summary: a has 90% of its file descriptors open. }

  - name: a renewal that keeps failing warns, and is critical once the certificate is near its end
    interval: 1m
    input_series:
      - { series: 'portico_certificate_renewal_failing{service="early"}', values: 1x40 }
      - { series: 'portico_certificate_expiry_timestamp_seconds{service="early"}', values: 2000000x40 }
      - { series: 'portico_certificate_renewal_failing{service="late"}', values: 1x40 }
      - { series: 'portico_certificate_expiry_timestamp_seconds{service="late"}', values: 500000x40 }
      - { series: 'portico_certificate_renewal_failing{service="recovered"}', values: 1x10 0x29 }
      - { series: 'portico_certificate_expiry_timestamp_seconds{service="recovered"}', values: 500000x40 }
    alert_rule_test:
      - { eval_time: 20m, alertname: PorticoCertificateRenewalFailing }
      - eval_time: 35m
        alertname: PorticoCertificateRenewalFailing
        exp_alerts:
          - exp_labels: { severity: warning, service: early }
            exp_annotations: { summary: "The gateway cannot get or renew its certificate. `portico doctor` has the cause." }
          - exp_labels: { severity: warning, service: late }
            exp_annotations: { summary: "The gateway cannot get or renew its certificate. `portico doctor` has the cause." }
      - eval_time: 35m
        alertname: PorticoCertificateExpiring
        exp_alerts:
          - exp_labels: { severity: critical, service: late }
            exp_annotations: { summary: "The gateway has no certificate that lasts another week, and cannot get one." }
