# The idle ladder, every five minutes. It needs the Containerfile's image, and a ConfigMap gpuproof-audit whose
# site.yaml has in_cluster: true, audit.log: /log/warnings.jsonl, audit.mail, audit.ladder and monitoring.prometheus.
# docs/monitoring.md says how to reach Prometheus from inside the cluster.
apiVersion: v1
kind: ServiceAccount
metadata: {name: gpuproof-audit, namespace: gpuproof}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gpuproof-audit}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list]
  - apiGroups: ["resource.k8s.io"]
    resources: [resourceslices, resourceclaims]
    verbs: [list]
  # Without --enforce, the next three need only list.
  - apiGroups: ["apps"]
    resources: [deployments, replicasets, statefulsets]
    verbs: [list, get, patch]
  - apiGroups: ["batch"]
    resources: [jobs]
    verbs: [list, patch]
  - apiGroups: ["kubeflow.org"]
    resources: [notebooks]
    verbs: [list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gpuproof-audit}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuproof-audit}
subjects:
  - {kind: ServiceAccount, name: gpuproof-audit, namespace: gpuproof}
---
# This opens OpenShift's Prometheus. On any other cluster, remove it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gpuproof-audit-monitoring}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-monitoring-view}
subjects:
  - {kind: ServiceAccount, name: gpuproof-audit, namespace: gpuproof}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: gpuproof-audit, namespace: gpuproof}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: gpuproof-audit, namespace: gpuproof}
spec:
  schedule: "*/5 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 1800
      template:
        spec:
          serviceAccountName: gpuproof-audit
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000  # on OpenShift, remove this line and the next
            fsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: audit
              image: registry.example/gpuproof:0.1.0
              command: [gpuproof, audit, --site, /site/site.yaml, --only, idle-ladder, --days, "1", --email, --enforce]
              resources:
                requests: {cpu: 100m, memory: 512Mi}
                limits: {memory: 512Mi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: site, mountPath: /site}
                - {name: log, mountPath: /log}
          volumes:
            - {name: site, configMap: {name: gpuproof-audit}}
            - {name: log, persistentVolumeClaim: {claimName: gpuproof-audit}}
