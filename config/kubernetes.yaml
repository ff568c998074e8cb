# Two workers on a PostgreSQL that you provide. Build the image and create the Secret as docs/deployment.md describes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hookrail
  labels: { app.kubernetes.io/name: hookrail }
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: hookrail }
  strategy:
    # An old worker stops only when a new one is ready, so a bad image or secret stops no delivery.
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: hookrail }
    spec:
      # The 5 s of preStop, and up to 35 s to finish and save the requests in flight, with 10 s to spare.
      terminationGracePeriodSeconds: 50
      # Otherwise the Services add variables such as HOOKRAIL_PORT, among the names of Hookrail's own settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        # The Secret's files belong to root. This gives them the worker's group.
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: hookrail }
      containers:
        - name: worker
          image: registry.example.com/hookrail:0.2.0
          args: [serve]
          env:
            # A worker locks its root, so never mount one volume here in several pods. It needs none.
            - { name: HOOKRAIL_ROOT, value: /var/lib/hookrail }
            # With IPv6, use "[::]:8470" and "[::]:8471".
            - { name: HOOKRAIL_LISTEN, value: "0.0.0.0:8470" }
            - { name: HOOKRAIL_METRICS_LISTEN, value: "0.0.0.0:8471" }
            - { name: HOOKRAIL_DATABASE_URL_FILE, value: /etc/hookrail/secrets/database-url }
            - { name: HOOKRAIL_ADMIN_TOKEN_FILE, value: /etc/hookrail/secrets/admin-token }
            - { name: HOOKRAIL_SECRET_KEY_FILE, value: /etc/hookrail/secrets/secret-key }
            # Only while the key is being changed, and the Secret has this entry:
            # - { name: HOOKRAIL_OLD_SECRET_KEY_FILE, value: /etc/hookrail/secrets/old-secret-key }
            # The address of your Ingress, for links:
            # - { name: HOOKRAIL_PUBLIC_URL, value: "https://hookrail.example.com" }
            # The Services' network, if there are receivers inside the cluster:
            # - { name: HOOKRAIL_ALLOW_PRIVATE, value: 10.96.0.0/12 }
          ports:
            - { name: http, containerPort: 8470 }
            - { name: metrics, containerPort: 8471 }
          # The probes use the metrics port, which has its own thread and so answers while the API is flooded.
          # Nothing answers until the migration is done, and a kill would roll it back, so this allows a day.
          # A worker that cannot start exits by itself.
          startupProbe:
            httpGet: { path: /livez, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 17280
          # /livez does not depend on the database, so an outage restarts nothing. It may take 3.5 s to answer.
          livenessProbe:
            httpGet: { path: /livez, port: metrics }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # /healthz fails while the worker cannot use the database. A failing receiver does not affect it.
          readinessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 3
          lifecycle:
            # SIGTERM closes the API's port at once. This gives the Service time to stop sending calls here.
            preStop:
              exec: { command: [sleep, "5"] }
          # docs/performance.md has peaks of up to about 120 MiB under load, and 400 MiB with 100,000 subscriptions on one
          # worker. There is no CPU limit, because throttling delays heartbeats and deliveries.
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: secrets, mountPath: /etc/hookrail/secrets, readOnly: true }
      volumes:
        - name: secrets
          secret: { secretName: hookrail, defaultMode: 0440 }
---
# The API and the console, in plain HTTP.
apiVersion: v1
kind: Service
metadata:
  name: hookrail
  labels: { app.kubernetes.io/name: hookrail }
spec:
  selector: { app.kubernetes.io/name: hookrail }
  ports:
    - { name: http, port: 8470, targetPort: http }
---
# Lists every worker for Prometheus, also those that are not ready: their metrics say why.
apiVersion: v1
kind: Service
metadata:
  name: hookrail-metrics
  labels: { app.kubernetes.io/name: hookrail }
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: hookrail }
  ports:
    - { name: metrics, port: 8471, targetPort: metrics }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hookrail
  labels: { app.kubernetes.io/name: hookrail }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: hookrail }
