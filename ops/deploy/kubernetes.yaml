# Workers for a Kafka and a Postgres that you already run. Set the image, and first create:
#
#   kubectl create configmap tallygate --from-file=tallygate.toml
#   kubectl create secret generic tallygate-worker --from-env-file=worker.env
#
# worker.env holds TALLYGATE_POSTGRES__DSN, TALLYGATE_KAFKA__SASL_PASSWORD and the models' keys.
# Run `tallygate migrate` before each rollout, as the migrator.
#
# A Kubernetes 1.34 API server accepts these objects under the `restricted` pod security level.
# No cluster has run them.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tallygate-worker
  labels: &labels
    app.kubernetes.io/name: tallygate
    app.kubernetes.io/component: worker
spec:
  replicas: 2
  selector:
    matchLabels: *labels
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: *labels
    spec:
      # worker.drain_s, and 40 s for publishing what was decided and for closing connections.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      # A Service named tallygate-worker would otherwise set TALLYGATE_WORKER_* variables, which
      # the worker refuses as misspelt settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      containers:
        - name: worker
          image: tallygate:0.1.0
          args: [worker]
          env:
            - {name: TALLYGATE_WORKER__HTTP_PORT, value: "9464"}
          envFrom:
            - secretRef: {name: tallygate-worker}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 30
          # An outage fails /readyz but never /healthz: a restart would not cure it.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/tallygate, readOnly: true}
      volumes:
        - name: config
          configMap: {name: tallygate}
---
# For Prometheus, which has to reach the workers that are not ready most of all.
apiVersion: v1
kind: Service
metadata:
  name: tallygate-worker
  labels: &labels
    app.kubernetes.io/name: tallygate
    app.kubernetes.io/component: worker
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: *labels
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tallygate-worker
spec:
  maxUnavailable: 1
  # Every worker is unready during an outage, which must not stop a node from draining.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tallygate
      app.kubernetes.io/component: worker
