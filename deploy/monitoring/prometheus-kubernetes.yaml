# For a Prometheus in the cluster, whose service account may list pods.
rule_files: [alerts.yaml]

scrape_configs:
  - job_name: habitus-api
    scrape_interval: 15s
    authorization:
      credentials_file: /etc/prometheus/secrets/habitus/key
    kubernetes_sd_configs: &pods
      - role: pod
        selectors: [{ role: pod, label: app.kubernetes.io/name=habitus }]
    relabel_configs:
      - { source_labels: [__meta_kubernetes_pod_container_port_name], regex: http, action: keep }
      - &namespace { source_labels: [__meta_kubernetes_namespace], target_label: namespace }
      - &pod { source_labels: [__meta_kubernetes_pod_name], target_label: instance }

  - job_name: habitus-worker
    scrape_interval: 15s
    kubernetes_sd_configs: *pods
    relabel_configs:
      - { source_labels: [__meta_kubernetes_pod_container_port_name], regex: monitor, action: keep }
      - *namespace
      - *pod
