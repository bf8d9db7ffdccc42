apiVersion: apps/v1
kind: Deployment
metadata:
  name: cutline-executor
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: cutline, app.kubernetes.io/component: executor}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cutline, app.kubernetes.io/component: executor}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # They would set CUTLINE_* variables.
      # On SIGTERM an executor takes no new task, and serves its shuffle files until their jobs end.
      terminationGracePeriodSeconds: 135
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: executor
          image: registry.example.com/cutline:0.1.0
          args: [executor]
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: CUTLINE_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: CUTLINE_SCHEDULER, value: "cutline:50050"}
            - {name: CUTLINE_LISTEN, value: "0.0.0.0:50051"}
            - {name: CUTLINE_ADVERTISE, value: "$(POD_IP):50051"}
            - {name: CUTLINE_SLOTS, value: "4"}
            - {name: CUTLINE_DRAIN_SECONDS, value: "120"}
            - {name: CUTLINE_ALLOW_PYTHON, value: "false"}
            - {name: CUTLINE_LOG_FORMAT, value: json}
            - name: CUTLINE_TOKEN
              valueFrom:
                secretKeyRef: {name: cutline, key: token}
          ports:
            - {name: shuffle, containerPort: 50051}
          startupProbe: # The port opens before the executor registers, so an absent scheduler restarts nothing.
            tcpSocket: {port: shuffle}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe: # It passes once the executor has registered.
            exec:
              command: [cutline, health]
            periodSeconds: 15
            timeoutSeconds: 10
          livenessProbe:
            exec:
              command: [cutline, health, "127.0.0.1:50051"]
            periodSeconds: 30
            timeoutSeconds: 15
            failureThreshold: 4
          resources: # By default --memory is 70% of the limit.
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: work, mountPath: /var/lib/cutline}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: cutline-data}
        - name: work
          emptyDir: {}
---
# Draining a node takes executors away one at a time.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: cutline-executor
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: cutline, app.kubernetes.io/component: executor}
