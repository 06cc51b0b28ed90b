# The CRDs are a chart of their own, purser-crds. Install that first.

image:
  repository: localhost/purser
  # The chart's appVersion if empty. A digest may follow, as in 0.1.0@sha256:…
  tag: ""
  pullPolicy: IfNotPresent
moverImage:
  repository: localhost/purser-mover
  tag: ""
imagePullSecrets: []

# single: one Deployment runs everything.
# split: each function has a Deployment, with only its own permissions.
# knative: each function is a Knative Service that scales to zero.
layout: single
# Of each Deployment.
replicas: 1

team:
  # If any are named, the install keeps only inventories, only here, with no right beyond. Turn off
  # backup, migration and webhook with it.
  namespaces: []

backup:
  enabled: true
  maxMovers: 16
  maxMoversPerRepository: 8
  # The right to run commands in pods, which `workloadExec` hooks need.
  execHooks: true
  # The right to write Secrets, which `credentialProjection` needs.
  credentialProjection: true
  # Backups wait while kopiur's controller runs, and any Deployment can claim to be that. Set this
  # where kopiur is gone, or never was.
  ignoreKopiur: false

inventory:
  enabled: true
  # The kinds that may be collected. A Target for any other is degraded.
  collect:
    - {apiGroups: [apps], resources: [daemonsets, deployments, statefulsets]}
    - {apiGroups: [batch], resources: [cronjobs]}
    - {apiGroups: [""], resources: [pods, services]}
    - {apiGroups: [networking.k8s.io], resources: [ingresses]}
  # Each of these is the flag of `purser run` with that name.
  allowSecrets: false
  openTargets: false
  tenantMode: false
  exceptNamespaces: []
  defaultIncludedNamespaces: []
  defaultExcludedNamespaces: []
  ambientIdentityNamespaces: []
  scrubKeys: []

migration:
  enabled: true
  # The repositories that a request may name. With none, every request is refused.
  repositories: []
  forge: github
  # A Secret whose keys are variables, such as PURSER_MIGRATION_TOKEN and the model's settings.
  secretName: ""

webhook:
  enabled: true

nats:
  # The bundled server, which runs unless external.url is set.
  image: {repository: docker.io/library/nats, tag: 2.15.3-scratch, pullPolicy: IfNotPresent}
  # 1 or 3.
  replicas: 1
  storage: {size: 4Gi, storageClassName: ""}
  resources:
    requests: {cpu: 20m, memory: 128Mi}
  # Such as 1750MiB. Near it the server drops its cache of messages. It is Go's GOMEMLIMIT.
  softMemoryLimit: ""
  # Each of these namespaces gets a user who can send triggers for it, and do nothing else.
  teams: []
  external:
    # Such as tls://nats.messaging.svc:4222, with no password in it.
    url: ""
    # A Secret with `username` and `password`, or else one with `nats.creds`.
    loginSecret: ""
    credsSecret: ""
    # A Secret with `ca.crt`.
    caSecret: ""
    # A Secret with `tls.crt` and `tls.key`.
    certificateSecret: ""
    streamReplicas: 1

networkPolicy:
  enabled: true
  # Peers, as in a NetworkPolicy's `from`. Who may reach the bundled NATS beside purser:
  natsClients: []
  # Who may reach these two ports. If empty, anyone: no selector matches the API server everywhere.
  metricsClients: []
  webhookClients: []

monitoring:
  # These two need the CRDs of the Prometheus Operator.
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # For all three.
  labels: {}

# Whether the built-in roles view, edit and admin cover purser's namespaced kinds.
aggregateRoles: true

# Whether uninstalling runs `purser uninstall`, so that no finalizer is left to block a namespace.
releaseOnUninstall: true

# For the account that writes to sinks, such as a cloud identity.
sinkAccountAnnotations: {}

# These are for purser's own pods. The last five are for NATS too, and not for Knative Services.
env: []
volumes: []
volumeMounts: []
resources:
  requests: {cpu: 20m, memory: 64Mi}
podLabels: {}
podAnnotations: {}
# Set it to {runAsUser: null, runAsGroup: null, fsGroup: null} where the cluster picks the user.
podSecurityContext: {runAsUser: 65532, runAsGroup: 65532, fsGroup: 65532}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
