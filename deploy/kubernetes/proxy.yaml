# The login, for a Helm release named `dagster`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lakehouse-proxy
spec:
  selector:
    matchLabels: &labels
      app: lakehouse-proxy
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      containers:
        - name: caddy
          image: caddy:2.11
          env:
            - {name: LAKEHOUSE_ADDRESS, value: ":8080"} # Your ingress ends TLS.
            - {name: USERS_FILE, value: /etc/caddy/users}
            - {name: WEBSERVER, value: "dagster-dagster-webserver:3000"}
            - {name: READ_ONLY_WEBSERVER, value: "dagster-dagster-webserver-read-only:3000"}
            - {name: PORTAL, value: "lakehouse-portal:3002"}
            - name: LAKEHOUSE_PORTAL_SECRET
              valueFrom:
                secretKeyRef: {name: lakehouse-proxy, key: portal-secret, optional: true}
            - name: LAKEHOUSE_OPERATORS
              valueFrom:
                secretKeyRef: {name: lakehouse-proxy, key: operators}
          volumeMounts:
            - {name: settings, mountPath: /etc/caddy, readOnly: true}
      volumes:
        - name: settings
          secret:
            secretName: lakehouse-proxy
---
apiVersion: v1
kind: Service
metadata:
  name: lakehouse-proxy
spec:
  selector:
    app: lakehouse-proxy
  ports:
    - port: 8080
---
# Other namespaces reach the proxy and nothing else.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: lakehouse-internal
spec:
  podSelector:
    matchExpressions:
      - {key: app, operator: NotIn, values: [lakehouse-proxy]}
  ingress:
    - from:
        - podSelector: {}
