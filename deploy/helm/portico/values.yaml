image:
  # Required: where you pushed a build of deploy/Dockerfile. Stdio servers need its `full` target.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# More than one needs a store: secrets.redisUrl and secrets.secretKey.
replicaCount: 1

# portico.yaml. Pods reload it as it changes, and are replaced for a key that needs a restart.
# It is a ConfigMap, so write secrets as ${NAME} and supply them through env, envFrom or secrets.envFile.
# Quote "off", and any argument, variable or header that Helm would read as a number or a boolean.
# The chart sets listen_addr, metrics, state_dir, drain_delay and transport itself.
config:
  log_format: json
  # The journal goes to the pod's log.
  log_file: "-"
  upstreams: []

# The text of portico.lock, for `pins: enforce`: --set-file lock=portico.lock
lock: ""

# Keys of Secrets that you have made. Each is used if it has a name.
secrets:
  # A token with full access.
  authToken: { name: "", key: auth-token }
  secretKey: { name: "", key: secret-key }
  redisUrl: { name: "", key: redis-url }
  # NAME=value lines. Unlike env, a change to them applies without a restart.
  envFile: { name: "", key: .env }
env: []
envFrom: []

# "::" on an IPv6 cluster.
bindAddress: 0.0.0.0

# How long a stopping pod goes on serving, which must outlast its removal from every balancer.
drainDelaySeconds: 10

# Stdio servers count against these too.
resources:
  requests: { cpu: 100m, memory: 128Mi }
  limits: { memory: 1Gi }

# A volume for one replica's sign-ins, upstream tokens and generated key. Upgrades then have a short gap.
persistence:
  enabled: false
  existingClaim: ""
  storageClassName: ""
  size: 1Gi

service:
  type: ClusterIP
  port: 80
  annotations: {}

# Both take their host and path from config.public_url.
httpRoute:
  enabled: false
  parentRefs: []
  # Without this, Envoy cuts every stream and long call at 15 seconds. Set it to null for a controller that
  # refuses the field, and raise the timeout in that controller's own way.
  timeouts:
    request: 0s
  annotations: {}
ingress:
  enabled: false
  className: ""
  tlsSecretName: ""
  # Other controllers need their own way of saying this.
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"

# A second port, with a Service of its own inside the cluster. It has no authentication and names every tool.
metrics:
  enabled: false
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  targetCPUUtilizationPercentage: 70

# Made only for several replicas, where it cannot block a node's drain.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

networkPolicy:
  enabled: false
  # The peers that may reach the gateway, and its metrics. If empty, the pods of this namespace.
  clients: []
  scrapers: []
  # With any rule here, all else but DNS is closed. Remember the store, the issuer and package registries.
  egress: []

# The `restricted` Pod Security Standard. On OpenShift, set the three ids to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }

serviceAccountName: ""
# Stdio servers could read the token.
automountServiceAccountToken: false

fullnameOverride: ""
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# If empty, several replicas prefer different nodes.
topologySpreadConstraints: []
# Beside the gateway, such as servers that it reaches on localhost.
extraContainers: []
extraVolumes: []
extraVolumeMounts: []
