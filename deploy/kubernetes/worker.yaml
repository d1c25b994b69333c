apiVersion: apps/v1
kind: Deployment
metadata:
  name: habitus-worker
spec:
  replicas: 3 # Any beyond HABITUS_PARTITIONS stand by.
  minReadySeconds: 10
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/component: worker }
  template:
    metadata:
      labels: { app.kubernetes.io/component: worker }
    spec:
      # Up to 10 s for the batches in hand, 10 s to leave the group, and the rest to disconnect.
      terminationGracePeriodSeconds: 45
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/component: worker }
      containers:
        - name: habitus
          args: [worker]
          # No HABITUS_WORKER_ID: a pod's name is never reused, and it would delay the hand-over.
          env:
            - { name: HABITUS_WORKER_HOST, value: 0.0.0.0 }
            - { name: HABITUS_WORKER_PORT, value: "4110" }
          ports:
            - { name: monitor, containerPort: 4110 }
          startupProbe:
            httpGet: { path: /healthz, port: monitor }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: monitor }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: monitor }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { memory: 1Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: habitus-worker
spec:
  maxUnavailable: 1
  # While Postgres or Kafka is away every pod is unready, which must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/component: worker }
