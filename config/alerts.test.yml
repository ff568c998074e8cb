# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a failing subscription pages after 15 minutes, across a change of worker, unless it is a tenant's
    interval: 1m
    input_series:
      - { series: 'arkvory_webhook_failing{subscription="ci",repository="r",instance="a"}', values: '1x7 stale' }
      - { series: 'arkvory_webhook_failing{subscription="ci",repository="r",instance="b"}', values: '_x8 1x12 0x10' }
      - { series: 'arkvory_webhook_failing{subscription="theirs",repository="r",instance="a"}', values: '1x30' }
      - { series: 'hookrail_tenant_subscription{subscription="theirs",repository="r",instance="a"}', values: '1x30' }
    alert_rule_test:
      - { eval_time: 14m, alertname: ArkvoryWebhookFailing }
      - eval_time: 15m
        alertname: ArkvoryWebhookFailing
        exp_alerts:
          - exp_labels: { subscription: ci, repository: r, severity: critical }
            exp_annotations: { summary: "Webhook ci is failing. Run: hookrail status ci" }
      - { eval_time: 25m, alertname: ArkvoryWebhookFailing }

  - name: an old backlog warns, unless the failing alert covers it
    interval: 1m
    input_series:
      - { series: 'hookrail_backlog_age_seconds{subscription="slow",repository="r"}', values: '0+60x90' }
      - { series: 'hookrail_backlog_age_seconds{subscription="down",repository="r"}', values: '0+60x90' }
      - { series: 'arkvory_webhook_failing{subscription="down",repository="r"}', values: '1x90' }
    alert_rule_test:
      - { eval_time: 60m, alertname: HookrailBacklogOld }
      - eval_time: 70m
        alertname: HookrailBacklogOld
        exp_alerts:
          - exp_labels: { subscription: slow, repository: r, severity: warning }
            exp_annotations: { summary: "Webhook slow is over an hour behind: it is paused, or its receiver is too slow." }

  - name: one crash is no alert, and repeated ones are
    interval: 1m
    input_series:
      - { series: 'hookrail_actor_restarts_total{actor="feed",instance="a"}', values: '0 0 1x20' }
      - { series: 'hookrail_actor_restarts_total{actor="delivery",instance="a"}', values: '0+12x20' }
    alert_rule_test:
      - eval_time: 5m
        alertname: HookrailActorCrashing
        exp_alerts:
          - exp_labels: { actor: delivery, instance: a, severity: critical }
            exp_annotations: { summary: "A delivery actor keeps crashing on a. Look for webhook.restarted in its log." }

  - name: a worker that loses its database, stops answering, and is no longer scraped
    interval: 1m
    input_series:
      - { series: 'hookrail_database_up{instance="a"}', values: '1 0x4 stale' }
      - { series: 'up{job="hookrail",instance="a"}', values: '1x5 0x4 stale' }
    alert_rule_test:
      - { eval_time: 4m, alertname: HookrailWorkerAbsent }
      - eval_time: 4m
        alertname: HookrailDatabaseAway
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: "The worker a cannot use its database: it is away, full or locked. Run: hookrail status" }
      - eval_time: 9m
        alertname: HookrailWorkerAbsent
        exp_alerts:
          - exp_labels: { job: hookrail, instance: a, severity: critical }
            exp_annotations: { summary: "A Hookrail worker does not answer." }
      - eval_time: 20m
        alertname: HookrailWorkerAbsent
        exp_alerts:
          - exp_labels: { job: hookrail, severity: critical }
            exp_annotations: { summary: "A Hookrail worker does not answer." }

  - name: a hold pages at once, and a missing file when it lasts
    interval: 1m
    input_series:
      - { series: 'hookrail_held{instance="a"}', values: '0 1x10' }
      - { series: 'hookrail_problem{instance="a",problem="held"}', values: '0 1x10' }
      - { series: 'hookrail_problem{instance="b",problem="file_missing"}', values: '0 1x10' }
    alert_rule_test:
      - { eval_time: 0m, alertname: HookrailHeld }
      - eval_time: 1m
        alertname: HookrailHeld
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: "The worker a sends nothing, because its database was restored or copied. Run: hookrail adopt --help" }
      - { eval_time: 2m, alertname: HookrailWorkerDegraded }
      - eval_time: 7m
        alertname: HookrailWorkerDegraded
        exp_alerts:
          - exp_labels: { instance: b, problem: file_missing, severity: critical }
            exp_annotations: { summary: "Deliveries are at risk, by the problem file_missing on b. Run: hookrail status" }

  - name: one dropped publish is a warning
    interval: 1m
    input_series:
      - { series: 'hookrail_publish_conflicts_total{instance="a"}', values: '0 0 1x30' }
    alert_rule_test:
      - { eval_time: 1m, alertname: HookrailPublishConflict }
      - eval_time: 3m
        alertname: HookrailPublishConflict
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations: { summary: "An SQL publish reused an idempotency key with other content, and was dropped. Look for publish.conflict in the log of a." }
      - { eval_time: 25m, alertname: HookrailPublishConflict }
