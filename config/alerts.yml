# Prometheus rules, for a scrape job named hookrail. Tenants' subscriptions page nobody.
# Labels other than these two are dropped, so an alert holds when its subscription changes workers.
groups:
  - name: hookrail
    rules:
      - alert: ArkvoryWebhookFailing
        expr: |
          max by (subscription, repository) (arkvory_webhook_failing) == 1
          unless on (subscription, repository) hookrail_tenant_subscription == 1
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "Webhook {{ $labels.subscription }} is failing. Run: hookrail status {{ $labels.subscription }}"

      - alert: HookrailBacklogOld
        expr: |
          max by (subscription, repository) (hookrail_backlog_age_seconds) > 3600
          unless on (subscription, repository) hookrail_tenant_subscription == 1
          unless on (subscription, repository) arkvory_webhook_failing == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Webhook {{ $labels.subscription }} is over an hour behind: it is paused, or its receiver is too slow."

      - alert: HookrailActorCrashing
        expr: increase(hookrail_actor_restarts_total[10m]) >= 3
        labels: { severity: critical }
        annotations:
          summary: "A {{ $labels.actor }} actor keeps crashing on {{ $labels.instance }}. Look for webhook.restarted in its log."

      - alert: HookrailDatabaseAway
        expr: hookrail_database_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The worker {{ $labels.instance }} cannot use its database: it is away, full or locked. Run: hookrail status"

      - alert: HookrailHeld
        expr: hookrail_held == 1
        labels: { severity: critical }
        annotations:
          summary: "The worker {{ $labels.instance }} sends nothing, because its database was restored or copied. Run: hookrail adopt --help"

      # Every problem that has no other rule.
      - alert: HookrailWorkerDegraded
        expr: hookrail_problem{problem!~"database|secret_key|locked|publishing|delivering|held|configuration|mail|clock|future_events"} == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Deliveries are at risk, by the problem {{ $labels.problem }} on {{ $labels.instance }}. Run: hookrail status"

      - alert: HookrailWorkerNeedsAttention
        expr: hookrail_problem{problem=~"configuration|mail|clock|future_events"} == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Deliveries go on, but {{ $labels.instance }} has the problem {{ $labels.problem }}. Run: hookrail check"

      - alert: HookrailPublishConflict
        expr: increase(hookrail_publish_conflicts_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "An SQL publish reused an idempotency key with other content, and was dropped. Look for publish.conflict in the log of {{ $labels.instance }}."

      - alert: HookrailWorkerAbsent
        expr: up{job="hookrail"} == 0 or absent(up{job="hookrail"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A Hookrail worker does not answer."
