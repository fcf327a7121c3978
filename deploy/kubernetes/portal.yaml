# The portal, for a Helm release named `dagster`. A pod keeps no edits, so it allows none.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lakehouse-portal
spec:
  selector:
    matchLabels: &labels
      app: lakehouse-portal
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      containers:
        - name: portal
          image: lakehouse:1 # As in values.yaml.
          command: [lakehouse, portal, --behind-proxy, 0.0.0.0, --port, "3002", --no-edits]
          envFrom:
            - secretRef: {name: lakehouse-storage}
            - secretRef: {name: lakehouse-project}
          env:
            - name: DAGSTER_PG_PASSWORD
              valueFrom:
                secretKeyRef: {name: lakehouse-postgres, key: postgresql-password}
            - name: LAKEHOUSE_OPERATORS
              valueFrom:
                secretKeyRef: {name: lakehouse-proxy, key: operators}
            - name: LAKEHOUSE_PORTAL_SECRET
              valueFrom:
                secretKeyRef: {name: lakehouse-proxy, key: portal-secret}
          volumeMounts:
            - {name: instance, mountPath: /opt/lakehouse/local/dagster.yaml, subPath: dagster.yaml}
      volumes:
        - name: instance
          configMap:
            name: dagster-instance
---
apiVersion: v1
kind: Service
metadata:
  name: lakehouse-portal
spec:
  selector:
    app: lakehouse-portal
  ports:
    - port: 3002
