# Example alerts for Prometheus, for nodes that it scrapes under the job name "keryx".
groups:
  - name: keryx
    rules:
      - alert: KeryxDown
        expr: up{job="keryx"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: KeryxMessageWaiting
        expr: keryx_outbox_oldest_seconds > 24 * 3600
        labels: { severity: warning }
        annotations:
          summary: "A message of {{ $labels.agent }} has waited for over a day; `keryx outbox` says why."

      - alert: KeryxBackendUnhealthy
        expr: keryx_backend_healthy == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The programs or the server of {{ $labels.agent }} are out of order; run `keryx doctor`."

      - alert: KeryxCredentialExpiring
        expr: keryx_credential_expiry_timestamp_seconds - time() < 14 * 24 * 3600
        labels: { severity: warning }
        annotations:
          summary: "The credential of {{ $labels.agent }} ends within two weeks."

      - alert: KeryxMembershipExpiring
        expr: keryx_membership_expiry_timestamp_seconds - time() < 14 * 24 * 3600
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is a member of its private network for under two more weeks."

      - alert: KeryxHostLost
        expr: keryx_host_connected == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has no link to its host {{ $labels.host }}."

      - alert: KeryxCallsFailing
        expr: |
          sum by (instance) (rate(keryx_calls_total{outcome=~"skill_failed|timeout|overloaded|internal"}[10m]))
            > 0.1 * sum by (instance) (rate(keryx_calls_total[10m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over a tenth of the calls to {{ $labels.instance }} fail."

      - alert: KeryxMailboxFilling
        expr: keryx_mailbox_bytes > 0.8 * keryx_mailbox_limit_bytes
        labels: { severity: warning }
        annotations:
          summary: "The mailboxes at {{ $labels.instance }} are over 80% full."

      - alert: KeryxDiskLow
        expr: keryx_disk_free_bytes < 1e9
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has under 1 GB of disk left for mail."
