apiVersion: nagi.io/v1alpha1
kind: Connection
metadata: {name: warehouse}
spec: {type: postgres, url: "${WAREHOUSE_URL}"}
---
apiVersion: nagi.io/v1alpha1
kind: Asset
metadata: {name: orders}
spec:
  connection: warehouse
  onDrift: [{conditions: loaded-today, sync: load}]
---
apiVersion: nagi.io/v1alpha1
kind: Asset
metadata: {name: customers}
spec:
  connection: warehouse
  onDrift: [{conditions: loaded-today, sync: load}]
---
apiVersion: nagi.io/v1alpha1
kind: Conditions
metadata: {name: loaded-today}
spec:
  - {name: recent, type: Freshness, column: loaded_at, maxAge: 24h, interval: 10m}
---
apiVersion: nagi.io/v1alpha1
kind: Sync
metadata: {name: load}
spec:
  run:
    type: KubernetesJob
    image: registry.example.com/loader:1.4
    args: [--table, "{{ asset.table }}"]
    env: {WAREHOUSE_URL: "${WAREHOUSE_URL}"}
    timeout: 2h
    podSpec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - resources: {requests: {cpu: 2, memory: 8Gi}, limits: {memory: 8Gi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
