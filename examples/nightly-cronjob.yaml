# A nightly run from inside the cluster. It needs examples/rbac.yaml, an image built from the Containerfile, and a
# ConfigMap gpuproof-nightly with baselines.yaml and a site.yaml that has in_cluster: true in place of a context.
# Each run writes a new folder on the volume, and its Job fails unless the verdict is "passed".
# With history: /work/reports in site.yaml, each run builds on the earlier ones. See docs/history.md.
# For a JupyterHub, add examples/rbac-jupyterhub.yaml, mount the hub's token from a Secret, and run
# gpuproof cleanup --site /site/site.yaml in an init container: a killed run's servers do not expire.
#
# The two bindings open OpenShift's Prometheus and Alertmanager. On any other cluster, remove them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gpuproof-monitoring}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-monitoring-view}
subjects:
  - {kind: ServiceAccount, name: gpuproof, namespace: gpuproof}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: gpuproof-alertmanager, namespace: openshift-monitoring}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: monitoring-alertmanager-view}
subjects:
  - {kind: ServiceAccount, name: gpuproof, namespace: gpuproof}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: gpuproof-reports, namespace: gpuproof}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 5Gi}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: gpuproof-nightly, namespace: gpuproof}
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600  # a missed night must not be made up for in class hours
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 14400
      template:
        spec:
          serviceAccountName: gpuproof
          restartPolicy: Never
          terminationGracePeriodSeconds: 660  # for the clean-up and the report; above timeouts.cleanup
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000  # on OpenShift, remove this line and the next
            fsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: run
              image: registry.example/gpuproof:0.1.0
              command: [gpuproof, run, --site, /site/site.yaml, --preset, nightly]
              resources:
                requests: {cpu: "1", memory: 1Gi}
                limits: {memory: 1Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: site, mountPath: /site}
                - {name: reports, mountPath: /work/reports}
          volumes:
            - {name: site, configMap: {name: gpuproof-nightly}}
            - {name: reports, persistentVolumeClaim: {claimName: gpuproof-reports}}
