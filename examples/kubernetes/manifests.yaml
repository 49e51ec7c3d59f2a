apiVersion: v1
kind: Namespace
metadata:
  name: nagi
  # Whoever can create a Job here can mount any Secret here, so the namespace holds nothing else.
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: nagi, namespace: nagi}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nagi, namespace: nagi}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, list, watch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # For the reason why a Job has no pod.
  - {apiGroups: [""], resources: [events], verbs: [list]}
  # Only for steps with ${VAR} in their env.
  - {apiGroups: [""], resources: [secrets], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nagi, namespace: nagi}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nagi}
subjects: [{kind: ServiceAccount, name: nagi, namespace: nagi}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: nagi, namespace: nagi}
spec:
  replicas: 2
  selector: {matchLabels: {app.kubernetes.io/name: nagi}}
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  template:
    metadata: {labels: {app.kubernetes.io/name: nagi}}
    spec:
      serviceAccountName: nagi
      # 60 s more than terminationGracePeriodSeconds in nagi.yaml.
      terminationGracePeriodSeconds: 180
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app.kubernetes.io/name: nagi}}
      containers:
        - name: nagi
          image: registry.example.com/nagi-shop:1
          envFrom: [{secretRef: {name: nagi}}]
          ports: [{name: http, containerPort: 8080}]
          # The first listens only once the project has compiled. A bucket outage fails only the last, and restarts nothing.
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 10, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 5, timeoutSeconds: 5}
          resources: {requests: {cpu: 100m, memory: 128Mi}, limits: {memory: 512Mi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: state, mountPath: /project/.nagi}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: nagi, namespace: nagi}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app.kubernetes.io/name: nagi}}
---
apiVersion: v1
kind: Service
metadata: {name: nagi, namespace: nagi}
spec:
  selector: {app.kubernetes.io/name: nagi}
  ports: [{name: http, port: 80, targetPort: http}]
