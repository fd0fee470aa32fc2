# Prometheus rules for a scrape job called portico. `namespace` and `service` tell gateways apart on Kubernetes.
groups:
  - name: portico
    rules:
      - alert: PorticoDown
        expr: max by (namespace, service) (up{job="portico"}) == 0 or absent(up{job="portico"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica of the gateway answers scrapes.

      - alert: PorticoStoreDown
        expr: min by (namespace, service) (portico_store_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A replica cannot reach the store, so sign-in fails there and its limits are its own.

      - alert: PorticoUpstreamDown
        expr: min by (namespace, service, upstream) (portico_upstream_up) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.upstream }} is down on at least one replica. `portico logs --events` has the cause."

      - alert: PorticoUpstreamRestarting
        expr: max by (namespace, service, upstream) (increase(portico_upstream_restarts_total[15m])) > 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.upstream }} has restarted more than three times in 15 minutes."

      - alert: PorticoInstancesEvicted
        expr: max by (namespace, service, upstream) (increase(portico_upstream_evictions_total[15m])) > 10
        labels: { severity: info }
        annotations:
          summary: "Callers of {{ $labels.upstream }} keep losing their instances to others. Raise its max_instances."

      # A tool's own error is an answer, and a refusal or an invalid call is the caller's doing.
      - alert: PorticoCallsFailing
        expr: |
          sum by (namespace, service, upstream) (rate(portico_calls_total{outcome=~"failed|timeout"}[5m]))
            / sum by (namespace, service, upstream) (rate(portico_calls_total[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.upstream }} fail or time out."

      - alert: PorticoCallsSlow
        expr: |
          histogram_quantile(0.95, sum by (namespace, service, upstream, le) (
            rate(portico_call_duration_seconds_bucket{method="tools/call"}[10m])
          )) > 30
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "More than one call in twenty to {{ $labels.upstream }} takes over 30 seconds."

      - alert: PorticoRefusing
        expr: sum by (namespace, service, reason) (rate(portico_refusals_total[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "More than one request a second is refused as {{ $labels.reason }}."

      - alert: PorticoJournalUnwritable
        expr: increase(portico_journal_write_errors_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot write its journal, whose lines go to standard error instead."

      - alert: PorticoFileDescriptorsLow
        expr: process_open_fds{job="portico"} / process_max_fds{job="portico"} > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its file descriptors open."

      - alert: PorticoCertificateRenewalFailing
        expr: max by (namespace, service) (portico_certificate_renewal_failing) == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: The gateway cannot get or renew its certificate. `portico doctor` has the cause.

      # A short-lived certificate is always near its end, so that alone is no reason to wake anyone.
      - alert: PorticoCertificateExpiring
        expr: |
          min by (namespace, service) (
            portico_certificate_expiry_timestamp_seconds and portico_certificate_renewal_failing == 1
          ) - time() < 7 * 86400
        for: 30m
        labels: { severity: critical }
        annotations:
          summary: The gateway has no certificate that lasts another week, and cannot get one.
