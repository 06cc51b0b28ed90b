{{- if not .Values.nats.external.url }}
{{- $name := printf "%s-nats" (include "purser.name" .) }}
{{- $servers := include "purser.natsServers" . }}
{{- $component := list . "nats" }}
{{- $isCluster := gt (int .Values.nats.replicas) 1 }}
{{- $config := include "purser.natsConfig" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ quote .Release.Namespace }}
  name: {{ $name }}
  labels:
    {{- include "purser.labels" $component | nindent 4 }}
data:
  nats.conf: |
    {{- $config | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  namespace: {{ quote .Release.Namespace }}
  name: {{ $name }}
  labels:
    {{- include "purser.labels" $component | nindent 4 }}
spec:
  selector:
    {{- include "purser.selector" $component | nindent 4 }}
  ports: [{name: nats, port: 4222, targetPort: nats, appProtocol: tcp}]
---
apiVersion: v1
kind: Service
metadata:
  namespace: {{ quote .Release.Namespace }}
  name: {{ $servers }}
  labels:
    {{- include "purser.labels" $component | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "purser.selector" $component | nindent 4 }}
  ports: [{name: routes, port: 6222, targetPort: 6222, appProtocol: tcp}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  namespace: {{ quote .Release.Namespace }}
  name: {{ $servers }}
  labels:
    {{- include "purser.labels" $component | nindent 4 }}
spec:
  replicas: {{ int .Values.nats.replicas }}
  serviceName: {{ $servers }}
  podManagementPolicy: Parallel
  {{- if $isCluster }}
  # Time to catch up, before the next server restarts.
  minReadySeconds: 10
  {{- end }}
  # The bus is rebuilt from the cluster, so its data has no worth after purser.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Retain}
  selector:
    matchLabels:
      {{- include "purser.selector" $component | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "purser.selector" $component | nindent 8 }}
      annotations: {checksum/config: {{ sha256sum $config | quote }}}
    spec:
      {{- include "purser.placement" . | nindent 6 }}
      {{- include "purser.spread" $component | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: nats
          image: {{ include "purser.image" (list . .Values.nats.image) | quote }}
          imagePullPolicy: {{ .Values.nats.image.pullPolicy }}
          args: [--config, /etc/nats/nats.conf]
          resources: {{ toJson .Values.nats.resources }}
          securityContext:
            {{- include "purser.confined" . | nindent 12 }}
          # The monitoring port stays shut, as it asks for no password.
          ports: [{name: nats, containerPort: 4222}]
          readinessProbe: {tcpSocket: {port: nats}, periodSeconds: 5}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
            {{- with .Values.nats.softMemoryLimit }}
            - {name: GOMEMLIMIT, value: {{ quote . }}}
            {{- end }}
            {{- range concat (include "purser.natsUsers" . | fromJsonArray) (ternary (list "route") list $isCluster) }}
            {{- include "purser.fromSecret" (list (include "purser.passwordVariable" .) (printf "%s-%s" $name .) "password") | trim | nindent 12 }}
            {{- end }}
            {{- if $isCluster }}
            {{- $routes := list }}
            {{- range until (int .Values.nats.replicas) }}
            {{- $routes = append $routes (printf "nats://route:$(PASSWORD_ROUTE)@%s-%d.%s.%s.svc:6222" $servers . $servers $.Release.Namespace) }}
            {{- end }}
            - {name: ROUTES, value: {{ toJson $routes | squote }}}
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: data, mountPath: /data}
      volumes: [{name: config, configMap: {name: {{ $name }}}}]
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
        annotations: {purser.dev/unprotected: purser rebuilds its bus from the cluster}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ .Values.nats.storage.size }}}}
        {{- with .Values.nats.storage.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
{{- if $isCluster }}
{{ include "purser.disruptionBudget" (list . "nats" $name) }}
{{- end }}
{{- end }}
