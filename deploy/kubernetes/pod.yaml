# What the pods of the Deployments and of the Job have in common.
apiVersion: apps/v1
kind: Deployment
metadata: { name: any }
spec:
  template:
    spec:
      automountServiceAccountToken: false
      # Or a Service named habitus would set HABITUS_PORT to a URL.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: habitus
          image: habitus:0.2.0.dev0
          envFrom:
            - configMapRef: { name: habitus }
            - secretRef: { name: habitus }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            - { name: tls, mountPath: /etc/habitus/tls, readOnly: true }
      volumes:
        - name: tmp
          emptyDir: {}
        - name: tls
          secret: { secretName: habitus-tls, optional: true, defaultMode: 0440 }
