{{/*
What each part may do. `everywhere` holds across the cluster, or in each of a team's namespaces.
`home` holds in purser's own namespace.
*/}}
{{- define "purser.permissions" -}}
{{- $backup := .Values.backup.enabled }}{{ $inventory := .Values.inventory.enabled -}}
{{- $kopiur := "apiGroups: [kopiur.home-operations.com]" }}{{ $kollect := "apiGroups: [kollect.dev]" -}}
{{- $core := `apiGroups: [""]` -}}
{{- $backupKinds := "clusterrepositories, maintenances, repositories, repositoryreplications, restores, snapshotpolicies, snapshots, snapshotschedules" -}}
{{- $sinks := list "kollectsinks" "kollectsnapshotsinks" "kollectdatabasesinks" "kollecteventsinks" "kollectclustersnapshotsinks" "kollectclusterdatabasesinks" "kollectclustereventsinks" -}}
{{- $inventories := list "kollectinventories" "kollectclusterinventories" -}}
{{- $targets := list "kollecttargets" "kollectclustertargets" -}}
{{- $rules := list "kollectprofiles" "kollectclusterprofiles" "kollectscopes" "kollectclusterscopes" -}}
{{- $exported := concat $sinks $inventories (list "kollectconnectiontests") -}}
{{- $inventoryKinds := concat $exported $targets $rules | toJson -}}
watcher:
  everywhere:
    {{- if $backup }}
    - { {{ $kopiur }}, resources: [{{ $backupKinds }}], verbs: [list, watch]}
    - { {{ $core }}, resources: [configmaps, persistentvolumeclaims, persistentvolumes, pods], verbs: [list, watch]}
    - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
    {{- end }}
    {{- if $inventory }}
    - { {{ $kollect }}, resources: {{ $inventoryKinds }}, verbs: [list, watch]}
    - { {{ $core }}, resources: [namespaces], verbs: [get]}
    {{- include "purser.onCollected" (list . "list, watch") | nindent 4 }}
    {{- end }}
    {{- if or $backup $inventory }}
    - { {{ $core }}, resources: [namespaces, secrets], verbs: [list, watch]}
    {{- end }}
  home:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [purser-watcher], verbs: [get, update]}
    - { {{ $core }}, resources: [configmaps], verbs: [create]}
    - { {{ $core }}, resources: [configmaps], resourceNames: [purser-bus], verbs: [get, update]}
    {{- if include "purser.generatedSecrets" . | fromJsonArray }}
    - { {{ $core }}, resources: [secrets], verbs: [create]}
    {{- end }}
triggers:
  everywhere:
    {{- if $backup }}
    - { {{ $kopiur }}, resources: [maintenances, repositoryreplications, snapshotpolicies], verbs: [get, patch]}
    - { {{ $kopiur }}, resources: [restores, snapshots], verbs: [get, create]}
    - { {{ $core }}, resources: [persistentvolumeclaims], verbs: [get]}
    {{- end }}
    {{- if $inventory }}
    - { {{ $kollect }}, resources: {{ toJson $inventories }}, verbs: [get, patch]}
    - { {{ $kollect }}, resources: {{ toJson $sinks }}, verbs: [get]}
    - { {{ $kollect }}, resources: [kollectconnectiontests], verbs: [get, create]}
    {{- end }}
admission:
  everywhere:
    - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], verbs: [create]}
    - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], resourceNames: [purser], verbs: [get, update]}
    {{- if $backup }}
    - { {{ $kopiur }}, resources: [clusterrepositories, repositories], verbs: [get, list]}
    - { {{ $kopiur }}, resources: [snapshotpolicies], verbs: [list]}
    - { {{ $core }}, resources: [namespaces], verbs: [list]}
    {{- end }}
    {{- if $inventory }}
    - { {{ $kollect }}, resources: {{ toJson $rules }}, verbs: [get, list]}
    {{- end }}
  home:
    - { {{ $core }}, resources: [secrets], verbs: [create]}
    - { {{ $core }}, resources: [secrets], resourceNames: [purser-webhook], verbs: [get, update]}
{{- if $backup }}
repository-keeper:
  everywhere:
    {{- include "purser.toRunMovers" . | nindent 4 }}
    - { {{ $kopiur }}, resources: [clusterrepositories/status, maintenances/status, repositories/status, snapshots/status], verbs: [patch]}
    - { {{ $kopiur }}, resources: [snapshots], verbs: [create, patch, delete]}
    - { {{ $kopiur }}, resources: [maintenances], verbs: [create, update, delete]}
snapshot-scheduler:
  everywhere:
    {{- include "purser.toSeeBackups" . | nindent 4 }}
    - { {{ $kopiur }}, resources: [snapshotpolicies/status, snapshots/status, snapshotschedules/status], verbs: [patch]}
    - { {{ $kopiur }}, resources: [snapshots], verbs: [create, patch, delete]}
mover-launcher:
  everywhere:
    {{- include "purser.toRunMovers" . | nindent 4 }}
    - { {{ $kopiur }}, resources: [restores/status, snapshots/status], verbs: [patch]}
    - { {{ $kopiur }}, resources: [snapshots], verbs: [create, patch]}
    - { {{ $core }}, resources: [persistentvolumeclaims], verbs: [patch, delete]}
    - {apiGroups: [batch], resources: [jobs], verbs: [get, patch]}
    - { {{ $core }}, resources: [persistentvolumes], verbs: [get, list, patch, update]}
    - {apiGroups: [storage.k8s.io], resources: [csidrivers, storageclasses, volumeattachments], verbs: [list]}
    - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get]}
    - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [list]}
    - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [list, create, delete]}
    - {apiGroups: [groupsnapshot.storage.k8s.io], resources: [volumegroupsnapshotclasses], verbs: [list]}
    - {apiGroups: [groupsnapshot.storage.k8s.io], resources: [volumegroupsnapshots], verbs: [list, create, delete]}
    {{- if .Values.backup.execHooks }}
    # To grant it to the Job of a hook.
    - { {{ $core }}, resources: [pods/exec], verbs: [get, create]}
    {{- end }}
  home:
    - { {{ $core }}, resources: [configmaps], resourceNames: [purser-movers], verbs: [update]}
verification-checker:
  everywhere:
    {{- include "purser.toRunMovers" . | nindent 4 }}
    - { {{ $kopiur }}, resources: [snapshotpolicies/status], verbs: [patch]}
replication-sync:
  everywhere:
    {{- include "purser.toRunMovers" . | nindent 4 }}
    - { {{ $kopiur }}, resources: [repositoryreplications/status], verbs: [patch]}
{{- end }}
{{- if $inventory }}
inventory-planner:
  everywhere:
    - { {{ $kollect }}, resources: {{ concat $inventories $targets $rules | toJson }}, verbs: [get, list]}
    - { {{ $kollect }}, resources: {{ include "purser.withStatus" $targets }}, verbs: [patch]}
    - { {{ $core }}, resources: [namespaces], verbs: [get, list]}
    {{- include "purser.toSeeCrds" . | nindent 4 }}
extractor:
  everywhere:
    # Secrets and large objects come by reference.
    {{- include "purser.onCollected" (list . "get") | nindent 4 }}
exporter:
  everywhere:
    - { {{ $kollect }}, resources: {{ $inventoryKinds }}, verbs: [get, list]}
    - { {{ $kollect }}, resources: {{ include "purser.withStatus" $exported }}, verbs: [patch]}
    - { {{ $kollect }}, resources: [kollectconnectiontests], verbs: [delete]}
    - { {{ $core }}, resources: [namespaces, secrets], verbs: [get]}
    {{- include "purser.toSeeCrds" . | nindent 4 }}
    # A connection test may try a Profile.
    {{- include "purser.onCollected" (list . "list") | nindent 4 }}
sink-writers:
  everywhere:
    - { {{ $kollect }}, resources: {{ toJson $sinks }}, verbs: [get]}
    - { {{ $core }}, resources: [secrets], verbs: [get]}
{{- end }}
migration-validator:
  everywhere:
    - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list]}
uninstall:
  everywhere:
    {{- if $backup }}
    - { {{ $kopiur }}, resources: [snapshots], verbs: [get, list, patch]}
    - { {{ $core }}, resources: [configmaps], verbs: [list]}
    {{- end }}
    {{- if $inventory }}
    - { {{ $kollect }}, resources: {{ concat $inventories $targets | toJson }}, verbs: [get, list, patch]}
    {{- end }}
    {{- if not .Values.team.namespaces }}
    - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], resourceNames: [purser], verbs: [delete]}
    {{- end }}
  home:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [purser-watcher], verbs: [get]}
uninstall-check:
  everywhere:
    - { {{ $core }}, resources: [configmaps], verbs: [list]}
{{- end }}

{{/* Only a CRD that is provably gone proves that its kind has no objects. */}}
{{- define "purser.toSeeCrds" -}}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get]}
{{- end }}

{{- define "purser.toSeeBackups" -}}
- apiGroups: [kopiur.home-operations.com]
  resources: [clusterrepositories, maintenances, repositories, repositoryreplications, restores, snapshotpolicies, snapshots, snapshotschedules]
  verbs: [get, list]
- {apiGroups: [""], resources: [namespaces, persistentvolumeclaims], verbs: [get, list]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
{{- if not .Values.backup.ignoreKopiur }}
- {apiGroups: [apps], resources: [deployments], verbs: [list]}
{{- end }}
{{ include "purser.toSeeCrds" . }}
{{- end }}

{{/* A run is a ConfigMap, a Job, and the Role that lets the one report in the other. */}}
{{- define "purser.toRunMovers" -}}
{{ include "purser.toSeeBackups" . }}
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, create, patch, delete]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, create, delete]}
- {apiGroups: [""], resources: [serviceaccounts], verbs: [get, create, patch]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings, roles], verbs: [create, patch]}
- {apiGroups: [""], resources: [events, pods], verbs: [list]}
# Where owner references are policed, changing them needs this.
- {apiGroups: [""], resources: [serviceaccounts], resourceNames: [kopiur-mover], verbs: [delete]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create]}
- {apiGroups: [""], resources: [secrets], verbs: [get{{ if .Values.backup.credentialProjection }}, create, patch{{ end }}]}
{{- end }}

{{/* Takes the root and verbs. */}}
{{- define "purser.onCollected" -}}
{{- $inventory := (first .).Values.inventory }}{{ $verbs := last . -}}
{{- range $inventory.collect }}
- {apiGroups: {{ toJson .apiGroups }}, resources: {{ toJson .resources }}, verbs: [{{ $verbs }}]}
{{- end }}
{{- if $inventory.allowSecrets }}
- {apiGroups: [""], resources: [secrets], verbs: [{{ $verbs }}]}
{{- end }}
{{- end }}

{{- define "purser.withStatus" -}}
{{- $all := . }}{{ range . }}{{ $all = append $all (printf "%s/status" .) }}{{ end }}{{ toJson $all -}}
{{- end }}
