# A base: name it from a kustomization of your own, with your namespace and image.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [migrate.yaml, worker.yaml, api.yaml, backup.yaml]

labels:
  - pairs: { app.kubernetes.io/name: habitus }
    includeSelectors: true

# Its name ends in a hash of these values, so a change to one restarts the pods.
configMapGenerator:
  - name: habitus
    literals:
      - HABITUS_PARTITIONS=12
      - HABITUS_REQUIRE_KEYS=true

patches:
  - path: pod.yaml
    target: { kind: "Deployment|Job" }
