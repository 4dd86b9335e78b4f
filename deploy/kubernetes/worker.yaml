apiVersion: apps/v1
kind: Deployment
metadata:
  name: elasticpy-worker
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: elasticpy-worker}
  template:
    metadata:
      labels: {app: elasticpy-worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      # A service named elasticpy would set ELASTICPY_PORT=tcp://..., which reads as --port.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # ELASTICPY_GRACE, and time to settle and to close the session.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: elasticpy-worker}
      containers:
        - name: worker
          image: elasticpy
          args: [worker]
          envFrom:
            - configMapRef: {name: elasticpy}
            # ELASTICPY_HISTORY, ELASTICPY_DIGEST and your jobs' own secrets.
            - secretRef: {name: elasticpy, optional: true}
          env:
            - {name: ELASTICPY_GRACE, value: "25"}
            - {name: ELASTICPY_METRICS_PORT, value: "9464"}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: elasticpy-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: elasticpy-worker}
