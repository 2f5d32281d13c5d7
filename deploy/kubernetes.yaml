# Three instances on one PostgreSQL database: see docs/postgres.md. No cluster has run this file.
#
# Build the image with --build-arg TAGS=postgres, and make the secret from three files:
#   kubectl create secret generic meterd --from-file=database.url --from-file=admin.key --from-file=machine.key
apiVersion: apps/v1
kind: Deployment
metadata:
  name: meterd
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app: meterd}
  template:
    metadata:
      labels: {app: meterd}
    spec:
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: meterd}
      containers:
        - name: meterd
          image: YOUR_REGISTRY/meterd
          env:
            - {name: DATABASE_URL_FILE, value: /secrets/database.url}
            - {name: ADMIN_KEY_FILE, value: /secrets/admin.key}
            - {name: MACHINE_KEY_FILE, value: /secrets/machine.key}
            - {name: INTERNAL_ADDR, value: ":9090"}
            - {name: MEMORY_MB, value: "256"}
          ports:
            - {name: api, containerPort: 8080}
            - {name: internal, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: internal}
            periodSeconds: 3
            timeoutSeconds: 3
          # This one passes while the database is away, when a restart would not help.
          livenessProbe:
            httpGet: {path: /healthz, port: internal}
            initialDelaySeconds: 30
          lifecycle:
            # The Service needs a moment to stop sending calls to a pod that is ending.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 320Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secrets, mountPath: /secrets, readOnly: true}
      volumes:
        - name: secrets
          secret: {secretName: meterd}
---
apiVersion: v1
kind: Service
metadata:
  name: meterd
spec:
  selector: {app: meterd}
  ports:
    - {port: 8080, targetPort: api}
