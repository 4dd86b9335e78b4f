apiVersion: apps/v1
kind: Deployment
metadata:
  name: elasticpy-console
spec:
  replicas: 1
  selector:
    matchLabels: {app: elasticpy-console}
  template:
    metadata:
      labels: {app: elasticpy-console}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: console
          image: elasticpy
          args: [console, --host, 0.0.0.0, --port, "8080"]
          envFrom:
            - configMapRef: {name: elasticpy}
            - secretRef: {name: elasticpy, optional: true}
          env:
            - name: ELASTICPY_CONSOLE_PASSWORD
              valueFrom:
                secretKeyRef: {name: elasticpy-console, key: password}
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: elasticpy-console
spec:
  selector: {app: elasticpy-console}
  ports:
    - {name: http, port: 8080, targetPort: http}
