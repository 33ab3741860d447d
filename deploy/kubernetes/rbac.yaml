# What a Ripstop controller may do in Kubernetes: list and watch, and nothing else.
apiVersion: v1
kind: ServiceAccount
metadata: {name: ripstop-controller, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ripstop-controller}
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods, serviceaccounts, services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: [policy.networking.k8s.io]
    resources: [adminnetworkpolicies, baselineadminnetworkpolicies, clusternetworkpolicies]
    verbs: [list, watch]
  - apiGroups: [projectcalico.org, crd.projectcalico.org]
    resources:
      - networkpolicies
      - globalnetworkpolicies
      - stagednetworkpolicies
      - stagedglobalnetworkpolicies
      - stagedkubernetesnetworkpolicies
      - tiers
      - networksets
      - globalnetworksets
      - hostendpoints
    verbs: [list, watch]
  # To tell a kind that is not installed from one that cannot be read just now.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - adminnetworkpolicies.policy.networking.k8s.io
      - baselineadminnetworkpolicies.policy.networking.k8s.io
      - clusternetworkpolicies.policy.networking.k8s.io
      - networkpolicies.projectcalico.org
      - globalnetworkpolicies.projectcalico.org
      - stagednetworkpolicies.projectcalico.org
      - stagedglobalnetworkpolicies.projectcalico.org
      - stagedkubernetesnetworkpolicies.projectcalico.org
      - tiers.projectcalico.org
      - networksets.projectcalico.org
      - globalnetworksets.projectcalico.org
      - hostendpoints.projectcalico.org
      - networkpolicies.crd.projectcalico.org
      - globalnetworkpolicies.crd.projectcalico.org
      - stagednetworkpolicies.crd.projectcalico.org
      - stagedglobalnetworkpolicies.crd.projectcalico.org
      - stagedkubernetesnetworkpolicies.crd.projectcalico.org
      - tiers.crd.projectcalico.org
      - networksets.crd.projectcalico.org
      - globalnetworksets.crd.projectcalico.org
      - hostendpoints.crd.projectcalico.org
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: ripstop-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ripstop-controller}
subjects:
  - {kind: ServiceAccount, name: ripstop-controller, namespace: kube-system}
---
# The default pool is taken from kube-proxy's clusterCIDR.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: ripstop-controller, namespace: kube-system}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-proxy]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: ripstop-controller, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ripstop-controller}
subjects:
  - {kind: ServiceAccount, name: ripstop-controller, namespace: kube-system}
