# Every node mounts this as /data. For S3, drop it and set CUTLINE_DATA to the URL instead.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: cutline-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
