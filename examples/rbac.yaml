# The least access that gpuproof needs, for a service account in the existing namespace "gpuproof".
# Repeat the Role and its binding in each of notebooks.namespaces, and in each course's namespace.
apiVersion: v1
kind: ServiceAccount
metadata: {name: gpuproof, namespace: gpuproof}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: gpuproof, namespace: gpuproof}
rules:
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [create, get, list, delete, watch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  - apiGroups: ["kubeflow.org"]
    resources: [notebooks]
    verbs: [create, get, list, delete, watch, patch]
  - apiGroups: ["batch"]
    resources: [jobs]
    verbs: [create, get, list, delete, patch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, get, list, delete]
  - apiGroups: ["networking.k8s.io"]
    resources: [networkpolicies]
    verbs: [create, get, list, delete]
  - apiGroups: ["coordination.k8s.io"]
    resources: [leases]
    verbs: [create, get, list, delete]
  - apiGroups: ["resource.k8s.io"]
    resources: [resourceclaimtemplates]
    verbs: [create, get, list, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  # These two are only for Kubeflow under Istio.
  - apiGroups: ["networking.istio.io"]
    resources: [virtualservices]
    verbs: [list]
  - apiGroups: ["security.istio.io"]
    resources: [authorizationpolicies]
    verbs: [list]
  - apiGroups: ["apps"]
    resources: [statefulsets]
    verbs: [list]
  - apiGroups: [""]
    resources: [services, serviceaccounts]
    verbs: [list]
  - apiGroups: ["route.openshift.io"]
    resources: [routes]
    verbs: [list]
  - apiGroups: ["monitoring.coreos.com"]
    resources: [prometheusrules]
    verbs: [list]  # monitoring.quick also needs create, get and delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: gpuproof, namespace: gpuproof}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuproof}
subjects:
  - {kind: ServiceAccount, name: gpuproof, namespace: gpuproof}
---
# Read-only. It shows which devices are free, who waits for them, and what a run left behind.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gpuproof-reader}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list]
  - apiGroups: ["gateway.networking.k8s.io"]
    resources: [gateways]
    verbs: [get]
  # On OpenShift: the addresses of the notebooks and of monitoring, and the authority behind their certificates.
  - apiGroups: ["route.openshift.io"]
    resources: [routes]
    resourceNames: [data-science-gateway, thanos-querier, alertmanager-main]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [default-ingress-cert]
    verbs: [get]
  - apiGroups: ["dscinitialization.opendatahub.io"]
    resources: [dscinitializations]
    verbs: [list]
  - apiGroups: ["dashboard.opendatahub.io"]
    resources: [acceleratorprofiles]
    verbs: [get]
  - apiGroups: ["infrastructure.opendatahub.io"]
    resources: [hardwareprofiles]
    verbs: [get]
  - apiGroups: ["resource.k8s.io"]
    resources: [resourceslices, resourceclaims]
    verbs: [list]
  - apiGroups: ["image.openshift.io"]
    resources: [imagestreams]
    verbs: [list]
  - apiGroups: [""]
    resources: [resourcequotas, persistentvolumes]
    verbs: [list]
  - apiGroups: ["nvidia.com"]
    resources: [clusterpolicies, gpuclusters]
    verbs: [list]
  - apiGroups: ["apps"]
    resources: [daemonsets]
    verbs: [list]
  - apiGroups: ["scheduling.k8s.io"]
    resources: [priorityclasses]
    verbs: [list]
  - apiGroups: ["storage.k8s.io"]
    resources: [storageclasses, csinodes]
    verbs: [list]
  - apiGroups: ["monitoring.coreos.com"]
    resources: [prometheuses, prometheusrules]
    verbs: [list]
  - apiGroups: ["batch"]
    resources: [jobs]
    verbs: [list]
  - apiGroups: ["coordination.k8s.io"]
    resources: [leases]
    verbs: [list]
  - apiGroups: ["gateway.networking.k8s.io"]
    resources: [httproutes]
    verbs: [list]
  - apiGroups: ["oauth.openshift.io"]
    resources: [oauthclients]
    verbs: [list]
  - apiGroups: ["rbac.authorization.k8s.io"]
    resources: [clusterrolebindings]
    verbs: [list]
  # Optional: these two show why Kueue or a ClusterResourceQuota holds pods back.
  - apiGroups: ["kueue.x-k8s.io"]
    resources: [localqueues, clusterqueues, resourceflavors, workloads]
    verbs: [list]
  - apiGroups: ["quota.openshift.io"]
    resources: [appliedclusterresourcequotas]
    verbs: [list]
  # Optional: these two put the versions of OpenShift and OpenShift AI into the report.
  - apiGroups: ["config.openshift.io"]
    resources: [clusterversions]
    verbs: [list]
  - apiGroups: ["datasciencecluster.opendatahub.io"]
    resources: [datascienceclusters]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gpuproof-reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuproof-reader}
subjects:
  - {kind: ServiceAccount, name: gpuproof, namespace: gpuproof}
