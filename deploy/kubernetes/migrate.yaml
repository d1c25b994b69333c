# Until it has run, a new release's workers exit and its servers are unready, so the old ones stay.
apiVersion: batch/v1
kind: Job
metadata:
  name: habitus-migrate
spec:
  backoffLimit: 10
  # A Job cannot be changed, so this one makes way for the next release's.
  ttlSecondsAfterFinished: 300
  template:
    metadata:
      labels: { app.kubernetes.io/component: migrate }
    spec:
      restartPolicy: Never
      containers:
        - name: habitus
          args: [migrate]
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 512Mi }
