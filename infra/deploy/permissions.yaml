# What the chart grants by default. `infra/run generate` writes this.
---
apiVersion: v1
kind: ServiceAccount
metadata: {"name":"purser","namespace":"purser-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {"name":"purser-watcher"}
rules:
  - {"apiGroups":["kopiur.home-operations.com"],"resources":["clusterrepositories","maintenances","repositories","repositoryreplications","restores","snapshotpolicies","snapshots","snapshotschedules"],"verbs":["list","watch"]}
  - {"apiGroups":[""],"resources":["configmaps","persistentvolumeclaims","persistentvolumes","pods"],"verbs":["list","watch"]}
  - {"apiGroups":["batch"],"resources":["jobs"],"verbs":["list","watch"]}
  - {"apiGroups":["kollect.dev"],"resources":["kollectsinks","kollectsnapshotsinks","kollectdatabasesinks","kollecteventsinks","kollectclustersnapshotsinks","kollectclusterdatabasesinks","kollectclustereventsinks","kollectinventories","kollectclusterinventories","kollectconnectiontests","kollecttargets","kollectclustertargets","kollectprofiles","kollectclusterprofiles","kollectscopes","kollectclusterscopes"],"verbs":["list","watch"]}
  - {"apiGroups":[""],"resources":["namespaces"],"verbs":["get"]}
  - {"apiGroups":["apps"],"resources":["daemonsets","deployments","statefulsets"],"verbs":["list","watch"]}
  - {"apiGroups":["batch"],"resources":["cronjobs"],"verbs":["list","watch"]}
  - {"apiGroups":[""],"resources":["pods","services"],"verbs":["list","watch"]}
  - {"apiGroups":["networking.k8s.io"],"resources":["ingresses"],"verbs":["list","watch"]}
  - {"apiGroups":[""],"resources":["namespaces","secrets"],"verbs":["list","watch"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {"name":"purser-triggers"}
rules:
  - {"apiGroups":["kopiur.home-operations.com"],"resources":["maintenances","repositoryreplications","snapshotpolicies"],"verbs":["get","patch"]}
  - {"apiGroups":["kopiur.home-operations.com"],"resources":["restores","snapshots"],"verbs":["get","create"]}
  - {"apiGroups":[""],"resources":["persistentvolumeclaims"],"verbs":["get"]}
  - {"apiGroups":["kollect.dev"],"resources":["kollectinventories","kollectclusterinventories"],"verbs":["get","patch"]}
  - {"apiGroups":["kollect.dev"],"resources":["kollectsinks","kollectsnapshotsinks","kollectdatabasesinks","kollecteventsinks","kollectclustersnapshotsinks","kollectclusterdatabasesinks","kollectclustereventsinks"],"verbs":["get"]}
  - {"apiGroups":["kollect.dev"],"resources":["kollectconnectiontests"],"verbs":["get","create"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {"name":"purser-admission"}
rules:
  - {"apiGroups":["admissionregistration.k8s.io"],"resources":["validatingwebhookconfigurations"],"verbs":["create"]}
  - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["purser"],"resources":["validatingwebhookconfigurations"],"verbs":["get","update"]}
  - {"apiGroups":["kopiur.home-operations.com"],"resources":["clusterrepositories","repositories"],"verbs":["get","list"]}
  - {"apiGroups":["kopiur.home-operations.com"],"resources":["snapshotpolicies"],"verbs":["list"]}
  - {"apiGroups":[""],"resources":["namespaces"],"verbs":["list"]}
  - {"apiGroups":["kollect.dev"],"resources":["kollectprofiles","kollectclusterprofiles","kollectscopes","kollectclusterscopes"],"verbs":["get","list"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {"name":"purser-repository-keeper"}
rules:
  - {"apiGroups":["kopiur.home-operations.com"],"resources":["clusterrepositories","maintenances","repositories","repositoryreplications","restores","snapshotpolicies","snapshots","snapshotschedules"],"verbs":["get","list"]}
  - {"apiGroups":[""],"resources":["namespaces","persistentvolumeclaims"],"verbs":["get","list"]}
  - {"apiGroups":[""],"resources":["events"],"verbs":["create","patch"]}
  - {"apiGroups":["apps"],"resources":["deployments"],"verbs":["list"]}
  - {"apiGroups":["apiextensions.k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get"]}
  - {"apiGroups":[""],"resources":["configmaps"],"verbs":["get","list","create","patch","delete"]}
  - {"apiGroups":["batch"],"resources":["jobs"],"verbs":["list","create","delete"]}
  - {"apiGroups":[""],"resources":["serviceaccounts"],"verbs":["get","create","patch"]}
  - {"apiGroups":["rbac.authorization.k8s.io"],"resources":["rolebindings","roles"],"verbs":["create","patch"]}
  - {"apiGroups":[""],"resources":["events","pods"],"verbs":["list"]}
  - {"apiGroups":[""],"resourceNames":["kopiur-mover"],"resources":["serviceaccounts"],"verbs":["delete"]}
  - {"apiGroups":[""],"resources":["persistentvolumeclaims"],"verbs":["create"]}
  - {"apiGroups":[""],"resources":["secrets"],"verbs":["get","create","patch"]}
  - {"apiGroups":["kopiur.home-operations.com"],"resources":["clusterrepositories/status","maintenances/status","repositories/status","snapshots/status"],"verbs":["patch"]}
  - {"apiGroups":["kopiur.home-operations.com"],"resources":["snapshots"],"verbs":["create","patch","delete"]}
  - {"apiGroups":["kopiur.home-operations.com"],"resources":["maintenances"],"verbs":["create","update","delete"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {"name":"purser-snapshot-scheduler"}
rules:
  - {"apiGroups":["kopiur.home-operations.com"],"resources":["clusterrepositories","maintenances","repositories","repositoryreplications","restores","snapshotpolicies","snapshots","snapshotschedules"],"verbs":["get","list"]}
  - {"apiGroups":[""],"resources":["namespaces","persistentvolumeclaims"],"verbs":["get","list"]}
  - {"apiGroups":[""],"resources":["events"],"verbs":["create","patch"]}
  - {"apiGroups":["apps"],"resources":["deployments"],"verbs":["list"]}
  - {"apiGroups":["apiextensions.k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get"]}
  - {"apiGroups":["kopiur.home-operations.com"],"resources":["snapshotpolicies/status","snapshots/status","snapshotschedules/status"],"verbs":["patch"]}
  - {"apiGroups":["kopiur.home-operations.com"],"resources":["snapshots"],"verbs":["create","patch","delete"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {"name":"purser-mover-launcher"}
rules:
  - {"apiGroups":["kopiur.home-operations.com"],"resources":["clusterrepositories","maintenances","repositories","repositoryreplications","restores","snapshotpolicies","snapshots","snapshotschedules"],"verbs":["get","list"]}
  - {"apiGroups":[""],"resources":["namespaces","persistentvolumeclaims"],"verbs":["get","list"]}
  - {"apiGroups":[""],"resources":["events"],"verbs":["create","patch"]}
  - {"apiGroups":["apps"],"resources":["deployments"],"verbs":["list"]}
  - {"apiGroups":["apiextensions.k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get"]}
  - {"apiGroups":[""],"resources":["configmaps"],"verbs":["get","list","create","patch","delete"]}
  - {"apiGroups":["batch"],"resources":["jobs"],"verbs":["list","create","delete"]}
  - {"apiGroups":[""],"resources":["serviceaccounts"],"verbs":["get","create","patch"]}
  - {"apiGroups":["rbac.authorization.k8s.io"],"resources":["rolebindings","roles"],"verbs":["create","patch"]}
  - {"apiGroups":[""],"resources":["events","pods"],"verbs":["list"]}
  - {"apiGroups":[""],"resourceNames":["kopiur-mover"],"resources":["serviceaccounts"],"verbs":["delete"]}
  - {"apiGroups":[""],"resources":["persistentvolumeclaims"],"verbs":["create"]}
  - {"apiGroups":[""],"resources":["secrets"],"verbs":["get","create","patch"]}
  - {"apiGroups":["kopiur.home-operations.com"],"resources":["restores/status","snapshots/status"],"verbs":["patch"]}
  - {"apiGroups":["kopiur.home-operations.com"],"resources":["snapshots"],"verbs":["create","patch"]}
  - {"apiGroups":[""],"resources":["persistentvolumeclaims"],"verbs":["patch","delete"]}
  - {"apiGroups":["batch"],"resources":["jobs"],"verbs":["get","patch"]}
  - {"apiGroups":[""],"resources":["persistentvolumes"],"verbs":["get","list","patch","update"]}
  - {"apiGroups":["storage.k8s.io"],"resources":["csidrivers","storageclasses","volumeattachments"],"verbs":["list"]}
  - {"apiGroups":["storage.k8s.io"],"resources":["storageclasses"],"verbs":["get"]}
  - {"apiGroups":["snapshot.storage.k8s.io"],"resources":["volumesnapshotclasses"],"verbs":["list"]}
  - {"apiGroups":["snapshot.storage.k8s.io"],"resources":["volumesnapshots"],"verbs":["list","create","delete"]}
  - {"apiGroups":["groupsnapshot.storage.k8s.io"],"resources":["volumegroupsnapshotclasses"],"verbs":["list"]}
  - {"apiGroups":["groupsnapshot.storage.k8s.io"],"resources":["volumegroupsnapshots"],"verbs":["list","create","delete"]}
  - {"apiGroups":[""],"resources":["pods/exec"],"verbs":["get","create"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {"name":"purser-verification-checker"}
rules:
  - {"apiGroups":["kopiur.home-operations.com"],"resources":["clusterrepositories","maintenances","repositories","repositoryreplications","restores","snapshotpolicies","snapshots","snapshotschedules"],"verbs":["get","list"]}
  - {"apiGroups":[""],"resources":["namespaces","persistentvolumeclaims"],"verbs":["get","list"]}
  - {"apiGroups":[""],"resources":["events"],"verbs":["create","patch"]}
  - {"apiGroups":["apps"],"resources":["deployments"],"verbs":["list"]}
  - {"apiGroups":["apiextensions.k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get"]}
  - {"apiGroups":[""],"resources":["configmaps"],"verbs":["get","list","create","patch","delete"]}
  - {"apiGroups":["batch"],"resources":["jobs"],"verbs":["list","create","delete"]}
  - {"apiGroups":[""],"resources":["serviceaccounts"],"verbs":["get","create","patch"]}
  - {"apiGroups":["rbac.authorization.k8s.io"],"resources":["rolebindings","roles"],"verbs":["create","patch"]}
  - {"apiGroups":[""],"resources":["events","pods"],"verbs":["list"]}
  - {"apiGroups":[""],"resourceNames":["kopiur-mover"],"resources":["serviceaccounts"],"verbs":["delete"]}
  - {"apiGroups":[""],"resources":["persistentvolumeclaims"],"verbs":["create"]}
  - {"apiGroups":[""],"resources":["secrets"],"verbs":["get","create","patch"]}
  - {"apiGroups":["kopiur.home-operations.com"],"resources":["snapshotpolicies/status"],"verbs":["patch"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {"name":"purser-replication-sync"}
rules:
  - {"apiGroups":["kopiur.home-operations.com"],"resources":["clusterrepositories","maintenances","repositories","repositoryreplications","restores","snapshotpolicies","snapshots","snapshotschedules"],"verbs":["get","list"]}
  - {"apiGroups":[""],"resources":["namespaces","persistentvolumeclaims"],"verbs":["get","list"]}
  - {"apiGroups":[""],"resources":["events"],"verbs":["create","patch"]}
  - {"apiGroups":["apps"],"resources":["deployments"],"verbs":["list"]}
  - {"apiGroups":["apiextensions.k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get"]}
  - {"apiGroups":[""],"resources":["configmaps"],"verbs":["get","list","create","patch","delete"]}
  - {"apiGroups":["batch"],"resources":["jobs"],"verbs":["list","create","delete"]}
  - {"apiGroups":[""],"resources":["serviceaccounts"],"verbs":["get","create","patch"]}
  - {"apiGroups":["rbac.authorization.k8s.io"],"resources":["rolebindings","roles"],"verbs":["create","patch"]}
  - {"apiGroups":[""],"resources":["events","pods"],"verbs":["list"]}
  - {"apiGroups":[""],"resourceNames":["kopiur-mover"],"resources":["serviceaccounts"],"verbs":["delete"]}
  - {"apiGroups":[""],"resources":["persistentvolumeclaims"],"verbs":["create"]}
  - {"apiGroups":[""],"resources":["secrets"],"verbs":["get","create","patch"]}
  - {"apiGroups":["kopiur.home-operations.com"],"resources":["repositoryreplications/status"],"verbs":["patch"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {"name":"purser-inventory-planner"}
rules:
  - {"apiGroups":["kollect.dev"],"resources":["kollectinventories","kollectclusterinventories","kollecttargets","kollectclustertargets","kollectprofiles","kollectclusterprofiles","kollectscopes","kollectclusterscopes"],"verbs":["get","list"]}
  - {"apiGroups":["kollect.dev"],"resources":["kollecttargets","kollectclustertargets","kollecttargets/status","kollectclustertargets/status"],"verbs":["patch"]}
  - {"apiGroups":[""],"resources":["namespaces"],"verbs":["get","list"]}
  - {"apiGroups":["apiextensions.k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {"name":"purser-extractor"}
rules:
  - {"apiGroups":["apps"],"resources":["daemonsets","deployments","statefulsets"],"verbs":["get"]}
  - {"apiGroups":["batch"],"resources":["cronjobs"],"verbs":["get"]}
  - {"apiGroups":[""],"resources":["pods","services"],"verbs":["get"]}
  - {"apiGroups":["networking.k8s.io"],"resources":["ingresses"],"verbs":["get"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {"name":"purser-exporter"}
rules:
  - {"apiGroups":["kollect.dev"],"resources":["kollectsinks","kollectsnapshotsinks","kollectdatabasesinks","kollecteventsinks","kollectclustersnapshotsinks","kollectclusterdatabasesinks","kollectclustereventsinks","kollectinventories","kollectclusterinventories","kollectconnectiontests","kollecttargets","kollectclustertargets","kollectprofiles","kollectclusterprofiles","kollectscopes","kollectclusterscopes"],"verbs":["get","list"]}
  - {"apiGroups":["kollect.dev"],"resources":["kollectsinks","kollectsnapshotsinks","kollectdatabasesinks","kollecteventsinks","kollectclustersnapshotsinks","kollectclusterdatabasesinks","kollectclustereventsinks","kollectinventories","kollectclusterinventories","kollectconnectiontests","kollectsinks/status","kollectsnapshotsinks/status","kollectdatabasesinks/status","kollecteventsinks/status","kollectclustersnapshotsinks/status","kollectclusterdatabasesinks/status","kollectclustereventsinks/status","kollectinventories/status","kollectclusterinventories/status","kollectconnectiontests/status"],"verbs":["patch"]}
  - {"apiGroups":["kollect.dev"],"resources":["kollectconnectiontests"],"verbs":["delete"]}
  - {"apiGroups":[""],"resources":["namespaces","secrets"],"verbs":["get"]}
  - {"apiGroups":["apiextensions.k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get"]}
  - {"apiGroups":["apps"],"resources":["daemonsets","deployments","statefulsets"],"verbs":["list"]}
  - {"apiGroups":["batch"],"resources":["cronjobs"],"verbs":["list"]}
  - {"apiGroups":[""],"resources":["pods","services"],"verbs":["list"]}
  - {"apiGroups":["networking.k8s.io"],"resources":["ingresses"],"verbs":["list"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {"name":"purser-sink-writers"}
rules:
  - {"apiGroups":["kollect.dev"],"resources":["kollectsinks","kollectsnapshotsinks","kollectdatabasesinks","kollecteventsinks","kollectclustersnapshotsinks","kollectclusterdatabasesinks","kollectclustereventsinks"],"verbs":["get"]}
  - {"apiGroups":[""],"resources":["secrets"],"verbs":["get"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {"name":"purser-migration-validator"}
rules:
  - {"apiGroups":["apiextensions.k8s.io"],"resources":["customresourcedefinitions"],"verbs":["list"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {"name":"purser-watcher"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"purser-watcher"}
subjects:
  - {"kind":"ServiceAccount","name":"purser","namespace":"purser-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {"name":"purser-triggers"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"purser-triggers"}
subjects:
  - {"kind":"ServiceAccount","name":"purser","namespace":"purser-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {"name":"purser-admission"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"purser-admission"}
subjects:
  - {"kind":"ServiceAccount","name":"purser","namespace":"purser-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {"name":"purser-repository-keeper"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"purser-repository-keeper"}
subjects:
  - {"kind":"ServiceAccount","name":"purser","namespace":"purser-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {"name":"purser-snapshot-scheduler"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"purser-snapshot-scheduler"}
subjects:
  - {"kind":"ServiceAccount","name":"purser","namespace":"purser-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {"name":"purser-mover-launcher"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"purser-mover-launcher"}
subjects:
  - {"kind":"ServiceAccount","name":"purser","namespace":"purser-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {"name":"purser-verification-checker"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"purser-verification-checker"}
subjects:
  - {"kind":"ServiceAccount","name":"purser","namespace":"purser-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {"name":"purser-replication-sync"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"purser-replication-sync"}
subjects:
  - {"kind":"ServiceAccount","name":"purser","namespace":"purser-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {"name":"purser-inventory-planner"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"purser-inventory-planner"}
subjects:
  - {"kind":"ServiceAccount","name":"purser","namespace":"purser-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {"name":"purser-extractor"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"purser-extractor"}
subjects:
  - {"kind":"ServiceAccount","name":"purser","namespace":"purser-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {"name":"purser-exporter"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"purser-exporter"}
subjects:
  - {"kind":"ServiceAccount","name":"purser","namespace":"purser-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {"name":"purser-sink-writers"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"purser-sink-writers"}
subjects:
  - {"kind":"ServiceAccount","name":"purser","namespace":"purser-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {"name":"purser-migration-validator"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"purser-migration-validator"}
subjects:
  - {"kind":"ServiceAccount","name":"purser","namespace":"purser-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {"name":"purser-watcher-home","namespace":"purser-system"}
rules:
  - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["create"]}
  - {"apiGroups":["coordination.k8s.io"],"resourceNames":["purser-watcher"],"resources":["leases"],"verbs":["get","update"]}
  - {"apiGroups":[""],"resources":["configmaps"],"verbs":["create"]}
  - {"apiGroups":[""],"resourceNames":["purser-bus"],"resources":["configmaps"],"verbs":["get","update"]}
  - {"apiGroups":[""],"resources":["secrets"],"verbs":["create"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {"name":"purser-admission-home","namespace":"purser-system"}
rules:
  - {"apiGroups":[""],"resources":["secrets"],"verbs":["create"]}
  - {"apiGroups":[""],"resourceNames":["purser-webhook"],"resources":["secrets"],"verbs":["get","update"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {"name":"purser-mover-launcher-home","namespace":"purser-system"}
rules:
  - {"apiGroups":[""],"resourceNames":["purser-movers"],"resources":["configmaps"],"verbs":["update"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {"name":"purser-watcher-home","namespace":"purser-system"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"Role","name":"purser-watcher-home"}
subjects:
  - {"kind":"ServiceAccount","name":"purser","namespace":"purser-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {"name":"purser-admission-home","namespace":"purser-system"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"Role","name":"purser-admission-home"}
subjects:
  - {"kind":"ServiceAccount","name":"purser","namespace":"purser-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {"name":"purser-mover-launcher-home","namespace":"purser-system"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"Role","name":"purser-mover-launcher-home"}
subjects:
  - {"kind":"ServiceAccount","name":"purser","namespace":"purser-system"}
