# What notebooks.namespace_per_student needs beside rbac.yaml. It is wide: it covers every namespace of the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gpuproof-namespaces}
rules:
  # On OpenShift a project is requested and then labelled, so that the project template applies.
  - {apiGroups: [""], resources: [namespaces], verbs: [create, patch, delete]}
  - {apiGroups: [project.openshift.io], resources: [projectrequests], verbs: [create]}
  # The rules of the Role in rbac.yaml, for namespaces that do not exist yet.
  - {apiGroups: [""], resources: [pods, persistentvolumeclaims], verbs: [create, get, list, delete, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  - {apiGroups: [kubeflow.org], resources: [notebooks], verbs: [create, get, list, delete, watch, patch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, delete, patch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create, get, list, delete]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, get, list, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get, list, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [list]}
  - {apiGroups: [""], resources: [services, serviceaccounts], verbs: [list]}
  - {apiGroups: [route.openshift.io], resources: [routes], verbs: [list]}
  - {apiGroups: [monitoring.coreos.com], resources: [prometheusrules], verbs: [list]}
  # Optional: these show which quotas and limits the new namespaces get.
  - {apiGroups: [""], resources: [limitranges], verbs: [list]}
  - {apiGroups: [quota.openshift.io], resources: [clusterresourcequotas], verbs: [list]}
  - {apiGroups: [config.openshift.io], resources: [projects], verbs: [get]}
  - {apiGroups: [template.openshift.io], resources: [templates], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gpuproof-namespaces}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuproof-namespaces}
subjects:
  - {kind: ServiceAccount, name: gpuproof, namespace: gpuproof}
