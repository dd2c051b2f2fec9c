# Push the image of packaging/Dockerfile, name it below, and give the agents their server:
#   kubectl create secret generic palpatine --from-literal=PALPATINE_CLICKHOUSE=clickhouse://...
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: palpatine
spec:
  selector:
    matchLabels: { app: palpatine }
  template:
    metadata:
      labels: { app: palpatine }
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: { kubernetes.io/os: linux }
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: palpatine
          args: ["agent", "--listen", "0.0.0.0:7879", "--label", "host=$(NODE)"]
          env:
            - name: NODE
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
          envFrom:
            - secretRef: { name: palpatine, optional: true }
          ports:
            - { name: metrics, containerPort: 7879 }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 60
          resources:
            requests: { cpu: 10m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # The default profile forbids reading the mappings of other containers' processes.
            appArmorProfile: { type: Unconfined }
            capabilities:
              drop: [ALL]
              # Debian and Ubuntu also need SYS_ADMIN, unless kernel.perf_event_paranoid is 2 or less.
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, SYSLOG, IPC_LOCK, CHECKPOINT_RESTORE]
          volumeMounts:
            - { name: store, mountPath: /var/lib/palpatine }
            - { name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true }
            - { name: pods, mountPath: /var/log/pods, readOnly: true }
            - { name: containers, mountPath: /var/log/containers, readOnly: true }
            - { name: users, mountPath: /etc/passwd, readOnly: true }
      volumes:
        - name: users
          hostPath: { path: /etc/passwd, type: File }
        - name: store
          hostPath: { path: /var/lib/palpatine, type: DirectoryOrCreate }
        - name: cgroups
          hostPath: { path: /sys/fs/cgroup }
        - name: pods
          hostPath: { path: /var/log/pods }
        - name: containers
          hostPath: { path: /var/log/containers }
