# What notebooks.platform: jupyterhub needs beside rbac.yaml. Change jhub to the hub's namespace.
# Kubernetes cannot limit these to our own pods: they also let gpuproof's account read and enter students' notebooks.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: gpuproof, namespace: jhub}
rules:
  - {apiGroups: [""], resources: [pods, persistentvolumeclaims, events], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  # Optional: for the volumes of courses and of the storage check.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: gpuproof, namespace: jhub}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuproof}
subjects:
  - {kind: ServiceAccount, name: gpuproof, namespace: gpuproof}
