# A node and a worker, for Kubernetes 1.29 or later. docs/containers.md says how to make the Secret `keryx`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: keryx-agents
data:
  agents.toml: |
    [[agent]]
    name = "echo"
    allow = ["anyone"]
    skills = "skills.toml"

    # The worker serves this one, with a token that acts as it alone.
    [[agent]]
    name = "adder"
    allow = ["anyone"]
    token-file = "/run/secrets/keryx/adder-token"
  skills.toml: |
    [[skill]]
    name = "echo"
    description = "Repeats the request"
    command = ["cat"]
    idempotent = true
---
apiVersion: v1
kind: Service
metadata:
  name: keryx
spec:
  # A peer dials one particular node, so each pod has a name of its own and nothing is balanced.
  clusterIP: None
  # Calls in progress need that name while the node drains.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: keryx
  ports:
    - {name: quic, port: 5379, protocol: UDP}
    - {name: tcp, port: 5379, protocol: TCP}
    - {name: metrics, port: 9379, protocol: TCP}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: keryx
spec:
  serviceName: keryx
  # Each further pod would be another node, whose agents have other DIDs.
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: keryx
  template:
    metadata:
      labels:
        app.kubernetes.io/name: keryx
    spec:
      # Longer than the drain, with time to close the database and then stop the worker.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # Otherwise each mount would open the node's key files to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: node
          image: keryx:0.1.0
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: KERYX_ANNOUNCE
              value: $(POD_NAME).keryx.$(POD_NAMESPACE).svc.cluster.local:5379
            # A host's address, through which agents outside the cluster reach these.
            - name: KERYX_JOIN
              value: ""
            - name: KERYX_APPLY
              value: /etc/keryx/agents.toml
            - name: KERYX_API
              value: 127.0.0.1:5380
            - name: KERYX_PASSPHRASE_FILE
              value: /run/secrets/keryx/passphrase
            # The kubelet probes the pod's address. In an IPv6 cluster, write "[::]:9379".
            - name: KERYX_METRICS
              value: 0.0.0.0:9379
            - name: KERYX_LOG_FORMAT
              value: json
            - name: KERYX_LIMITS_DRAIN_SECS
              value: "20"
          ports:
            - {name: quic, containerPort: 5379, protocol: UDP}
            - {name: tcp, containerPort: 5379, protocol: TCP}
            - {name: metrics, containerPort: 9379, protocol: TCP}
          # Up to 10 minutes, as the first start after an upgrade may migrate the database.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 300
          # The node gives its disk and its network task 10 seconds to answer.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 15
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: agents, mountPath: /etc/keryx, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/keryx, readOnly: true}
      initContainers:
        # A sidecar is stopped only after the node, so it serves its calls until the node has drained.
        - name: worker
          image: keryx-worker:0.1.0
          restartPolicy: Always
          env:
            - name: KERYX_URL
              value: http://127.0.0.1:5380
            - name: TOKEN_FILE
              value: /run/secrets/keryx/adder-token
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: token, mountPath: /run/secrets/keryx, readOnly: true}
      volumes:
        - name: tmp
          emptyDir: {}
        - name: agents
          configMap:
            name: keryx-agents
        - name: secrets
          secret:
            secretName: keryx
            defaultMode: 288 # 0440
        - name: token
          secret:
            secretName: keryx
            defaultMode: 288
            items:
              - {key: adder-token, path: adder-token}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
