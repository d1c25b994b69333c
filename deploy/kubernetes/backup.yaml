apiVersion: batch/v1
kind: CronJob
metadata:
  name: habitus-backup
spec:
  # Well within the topics' retention: a restore reads on from where its backup stands.
  # The alerts HabitusBackupFailing and HabitusBackupOld go by this name and by a daily run.
  schedule: "17 3 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      activeDeadlineSeconds: 21600
      template:
        metadata:
          labels: { app.kubernetes.io/component: backup }
        # As in pod.yaml, which cannot reach a pod at this depth.
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            # Or each mount would open the earlier backups to the group.
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: habitus
              image: habitus:0.2.0.dev0
              # Old backups, and what killed runs left, go only once a new one is whole.
              command: [sh, -ec]
              args:
                - |
                  habitus backup "$BACKUPS"
                  find "$BACKUPS" -maxdepth 1 -name 'habitus-*.backup' -mtime "+$KEEP_DAYS" -delete
                  find "$BACKUPS" -maxdepth 1 -name '.habitus-*.part' -mtime +0 -delete
              env:
                - { name: BACKUPS, value: /backups }
                - { name: KEEP_DAYS, value: "7" }
              envFrom:
                - configMapRef: { name: habitus }
                - secretRef: { name: habitus }
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: { drop: [ALL] }
              terminationMessagePolicy: FallbackToLogsOnError
              resources:
                requests: { cpu: 250m, memory: 256Mi }
                limits: { memory: 1Gi }
              volumeMounts:
                - { name: backups, mountPath: /backups }
                - { name: tmp, mountPath: /tmp }
                - { name: tls, mountPath: /etc/habitus/tls, readOnly: true }
          volumes:
            - name: backups
              persistentVolumeClaim: { claimName: habitus-backups }
            - name: tmp
              emptyDir: {}
            - name: tls
              secret: { secretName: habitus-tls, optional: true, defaultMode: 0440 }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: habitus-backups
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 50Gi }
