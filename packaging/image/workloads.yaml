# Ripstop's controller and agents. `./dev image` joins this to deploy/kubernetes, as ripstop.yaml.
#
# Whoever may make a pod or read a Secret in this namespace controls the network of every node.
apiVersion: v1
kind: Namespace
metadata:
  name: ripstop-system
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: ripstop-controller, namespace: ripstop-system}
---
# It has no rights. Its tokens only prove to the controller on which node a pod runs.
apiVersion: v1
kind: ServiceAccount
metadata: {name: ripstop-agent, namespace: ripstop-system}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ripstop-token-reviewer}
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: ripstop-controller, namespace: ripstop-system}
rules:
  # The store.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete, get, list, update]
  # What the agents need in order to join.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, get, update]
  # A controller's pod on a lost node would hold up an update.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: ripstop-system-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ripstop-controller}
subjects: [{kind: ServiceAccount, name: ripstop-controller, namespace: ripstop-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: ripstop-token-reviewer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ripstop-token-reviewer}
subjects: [{kind: ServiceAccount, name: ripstop-controller, namespace: ripstop-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: ripstop-controller, namespace: ripstop-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ripstop-controller}
subjects: [{kind: ServiceAccount, name: ripstop-controller, namespace: ripstop-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: ripstop-system-controller, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ripstop-controller}
subjects: [{kind: ServiceAccount, name: ripstop-controller, namespace: ripstop-system}]
---
apiVersion: v1
kind: Service
metadata: {name: ripstop-controller, namespace: ripstop-system}
spec:
  selector: {app.kubernetes.io/name: ripstop-controller}
  ports: [{name: rpc, port: 7643}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ripstop-controller, namespace: ripstop-system}
spec:
  # One serves at a time, and the nodes go on enforcing without it.
  replicas: 1
  # In a rolling update, the old pod's port would push the new one off the control plane's node.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: ripstop-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ripstop-controller}
    spec:
      serviceAccountName: ripstop-controller
      priorityClassName: system-cluster-critical
      hostNetwork: true
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      # The kubelet beside it could read the CA's key.
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
      tolerations:
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists}
        # No node is ready until it has joined.
        - {key: node.kubernetes.io/not-ready, effect: NoSchedule}
        - {key: node.kubernetes.io/unreachable, effect: NoExecute, tolerationSeconds: 15}
      containers:
        - name: controller
          image: IMAGE
          args: [controller, "--listen=[$(HOST_IP)]:7643", "--metrics=127.0.0.1:9644"]
          # In the environment, so that `backup` and `restore` find the store too.
          env:
            - {name: RIPSTOP_IN_CLUSTER, value: "true"}
            - {name: RIPSTOP_KUBERNETES_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          ports: [{name: rpc, containerPort: 7643}]
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 9644, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 9644, path: /healthz}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 10
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {requests: {cpu: 100m, memory: 128Mi}}
          # It is root only so that the agent believes which port it needs open.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: flows, mountPath: /var/lib/ripstop}
            - {name: run, mountPath: /run/ripstop}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: flows, emptyDir: {}}
        - {name: run, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: ripstop-agent, namespace: ripstop-system}
spec:
  # The kernel goes on enforcing between one agent and the next.
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 1}}
  selector:
    matchLabels: {app.kubernetes.io/name: ripstop-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ripstop-agent}
    spec:
      serviceAccountName: ripstop-agent
      priorityClassName: system-node-critical
      hostNetwork: true
      # To find the ports on which SSH listens.
      hostPID: true
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      initContainers:
        - name: install
          image: IMAGE
          args: [install-node, --root=/host, --join-from=/run/join, "--name=$(NODE_NAME)"]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {privileged: true}
          volumeMounts:
            - {name: root, mountPath: /host}
            - {name: data, mountPath: /var/lib/ripstop}
            - {name: join, mountPath: /run/join, readOnly: true}
      containers:
        - name: agent
          image: IMAGE
          args:
            - agent
            - --join-from=/run/join
            - --name=$(NODE_NAME)
            - --address=$(HOST_IPS)
            - --metrics=127.0.0.1:9643
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOST_IPS, valueFrom: {fieldRef: {fieldPath: status.hostIPs}}}
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 9643, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 9643, path: /healthz}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 10
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {requests: {cpu: 100m, memory: 96Mi}}
          securityContext: {privileged: true}
          volumeMounts:
            - {name: data, mountPath: /var/lib/ripstop}
            - {name: run, mountPath: /run/ripstop}
            - {name: settings, mountPath: /etc/ripstop}
            - {name: ssh, mountPath: /etc/ssh, readOnly: true}
            # By this folder the agent knows a Kubernetes node. It needs none of the files.
            - {name: kubelet, mountPath: /var/lib/kubelet/pods}
            - {name: xtables-lock, mountPath: /run/xtables.lock}
            - {name: join, mountPath: /run/join, readOnly: true}
      volumes:
        - {name: root, hostPath: {path: /}}
        - {name: data, hostPath: {path: /var/lib/ripstop, type: DirectoryOrCreate}}
        - {name: run, hostPath: {path: /run/ripstop, type: DirectoryOrCreate}}
        - {name: settings, hostPath: {path: /etc/ripstop, type: DirectoryOrCreate}}
        - {name: ssh, hostPath: {path: /etc/ssh, type: DirectoryOrCreate}}
        - {name: kubelet, emptyDir: {}}
        - {name: xtables-lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate}}
        - name: join
          projected:
            sources:
              - serviceAccountToken: {audience: ripstop, expirationSeconds: 600, path: token}
              # The controller writes it, so the agents start after that.
              - configMap: {name: ripstop-cluster}
