# A federate backup. It holds Secrets and the members' credentials, unencrypted.
version: 1
federation: prod
takenAt: "2026-12-25T14:45:30.038385237Z"
paused: false
defaultPlacement: divided
maxRemovals: 20
files:
- name: configmaps.core.yaml
  group: ""
  version: v1
  kind: ConfigMap
  plural: configmaps
  statusSubresource: false
  objects: 1
  sha256: f2c68f94fb1d96f6de76d1d91944425e66d6ad81c7985c1730563970a6462492
- name: namespaces.core.yaml
  group: ""
  version: v1
  kind: Namespace
  plural: namespaces
  statusSubresource: true
  objects: 2
  sha256: 61d9793dda263314d11343ba4fc59d55b51dc204366d331000b944726e6a0bff
- name: secrets.core.yaml
  group: ""
  version: v1
  kind: Secret
  plural: secrets
  statusSubresource: false
  objects: 3
  sha256: 858210b0c4a2e4d610bedb94d4665c3c5a8166050ff863eccb5d6a5257be8eeb
- name: services.core.yaml
  group: ""
  version: v1
  kind: Service
  plural: services
  statusSubresource: true
  objects: 1
  sha256: 7f132dfda81a1b025bc36d18c2a1a8e31efa4bd259cb497aa7f718a86a8cf2f2
- name: serviceaccounts.core.yaml
  group: ""
  version: v1
  kind: ServiceAccount
  plural: serviceaccounts
  statusSubresource: false
  objects: 1
  sha256: aad85ab0e1cb5b7a824e136b6de5ee9afe57919054acbe821f62f525e67026be
- name: customresourcedefinitions.apiextensions.k8s.io.yaml
  group: apiextensions.k8s.io
  version: v1
  kind: CustomResourceDefinition
  plural: customresourcedefinitions
  statusSubresource: true
  objects: 1
  sha256: 11e3d5a3445c8ba9d3312275b1ed69d7ba55d46998070ce7b7365581a326c4a2
- name: deployments.apps.yaml
  group: apps
  version: v1
  kind: Deployment
  plural: deployments
  statusSubresource: true
  objects: 1
  sha256: edbf7362f5be9d445284d184f8bbe569e98595e709445858628d9c7d23dba865
- name: replicasets.apps.yaml
  group: apps
  version: v1
  kind: ReplicaSet
  plural: replicasets
  statusSubresource: true
  objects: 2
  sha256: b242cd1e67b4a3c4c0e6e50b09b0735b80909bea966f1f304fff5d8dc9bc0dee
- name: cronjobs.batch.yaml
  group: batch
  version: v1
  kind: CronJob
  plural: cronjobs
  statusSubresource: true
  objects: 1
  sha256: d835a5d0802092b4e5f2a5726f42f766bf52881f30168ac40a25e5fd2bc06e89
- name: jobs.batch.yaml
  group: batch
  version: v1
  kind: Job
  plural: jobs
  statusSubresource: true
  objects: 1
  sha256: 3ec937e898f0061bf994217e8ee4229ce3328435bdcdba5b6de2147878c9d64a
- name: clusters.federate.dev.yaml
  group: federate.dev
  version: v1alpha1
  kind: Cluster
  plural: clusters
  statusSubresource: true
  objects: 2
  sha256: 28d00d088a341e395905b290755fa5793469fcfd505e84e81b2128a2fb9dd0ca
- name: clusterplacements.federate.dev.yaml
  group: federate.dev
  version: v1alpha1
  kind: ClusterPlacement
  plural: clusterplacements
  statusSubresource: true
  objects: 1
  sha256: 913bacee06053bfc4be629bdd906a0752b12eaff808d4d2dc7ab5a5632523d10
- name: clustersets.federate.dev.yaml
  group: federate.dev
  version: v1alpha1
  kind: ClusterSet
  plural: clustersets
  statusSubresource: true
  objects: 1
  sha256: 3453011cb93a4e19162a2ade72b5db632e75b8b3d08fd07cda026294fec5a62d
- name: placements.federate.dev.yaml
  group: federate.dev
  version: v1alpha1
  kind: Placement
  plural: placements
  statusSubresource: true
  objects: 1
  sha256: 2ca0030ccc5e101e963d42dc46d76e6262c46eb36b788026c9ceb1a1b6396a14
- name: tombstones.federate.dev.yaml
  group: federate.dev
  version: v1alpha1
  kind: Tombstone
  plural: tombstones
  statusSubresource: false
  objects: 1
  sha256: 56a59150ae67a5a847ed1e4e05318e39f5dc2361af8b749e1e66fa2ec1120104
complete: true
