apiVersion: v1
kind: Service
metadata:
  name: cutline
spec:
  selector: {app.kubernetes.io/name: cutline, app.kubernetes.io/component: scheduler}
  ports:
    - {name: grpc, port: 50050, targetPort: grpc}
    - {name: web, port: 50080, targetPort: web} # The page, and /metrics.
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cutline-scheduler
spec:
  serviceName: cutline
  replicas: 1 # A cluster has one scheduler.
  selector:
    matchLabels: {app.kubernetes.io/name: cutline, app.kubernetes.io/component: scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cutline, app.kubernetes.io/component: scheduler}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # They would set CUTLINE_* variables.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: registry.example.com/cutline:0.1.0
          args: [scheduler]
          env:
            - {name: CUTLINE_LISTEN, value: "0.0.0.0:50050"}
            - {name: CUTLINE_WEB, value: "0.0.0.0:50080"}
            - {name: CUTLINE_DATA, value: /data}
            - {name: CUTLINE_DRAIN_SECONDS, value: "30"}
            - {name: CUTLINE_ALLOW_PYTHON, value: "false"}
            - {name: CUTLINE_LOG_FORMAT, value: json}
            - name: CUTLINE_TOKEN
              valueFrom:
                secretKeyRef: {name: cutline, key: token}
            - name: CUTLINE_READ_ONLY_TOKEN
              valueFrom:
                secretKeyRef: {name: cutline, key: read-only-token, optional: true}
          ports:
            - {name: grpc, containerPort: 50050}
            - {name: web, containerPort: 50080}
          startupProbe:
            grpc: {port: 50050}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe: # It fails while the scheduler drains.
            grpc: {port: 50050}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            grpc: {port: 50050}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 4
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: state, mountPath: /var/lib/cutline}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: cutline-data}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
