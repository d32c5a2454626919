# What a user of the Kubernetes provider writes for a hub. The provider reads KUBE_CONFIG_PATH.
terraform {
  required_providers {
    kubernetes = { source = "hashicorp/kubernetes", version = "~> 3.0" }
  }
}

provider "kubernetes" {
  ignore_annotations = ["^federate\\.dev/"]
}

variable "image" { type = string }
variable "replicas" { default = 2 }

resource "kubernetes_namespace_v1" "app" {
  metadata { name = "tofu" }
}

locals {
  namespace = kubernetes_namespace_v1.app.metadata[0].name
}

resource "kubernetes_secret_v1" "password" {
  metadata {
    name      = "password"
    namespace = local.namespace
  }
  data = { value = "a-password" }
}

resource "kubernetes_deployment_v1" "web" {
  metadata {
    name      = "web"
    namespace = local.namespace
  }
  spec {
    replicas = var.replicas
    selector { match_labels = { app = "web" } }
    template {
      metadata { labels = { app = "web" } }
      spec {
        container {
          name  = "app"
          image = var.image
          env_from {
            secret_ref { name = kubernetes_secret_v1.password.metadata[0].name }
          }
        }
      }
    }
  }
}

resource "kubernetes_service_v1" "web" {
  metadata {
    name      = "web"
    namespace = local.namespace
  }
  spec {
    selector = { app = "web" }
    port { port = 8080 }
  }
}

resource "kubernetes_manifest" "placement" {
  manifest = {
    apiVersion = "federate.dev/v1alpha1"
    kind       = "Placement"
    metadata   = { name = "everything", namespace = local.namespace }
    spec       = { replicas = { mode = "Divided" } }
  }
}

# A token for a tool that deploys to the hub. The provider waits until it is filled in.
resource "kubernetes_namespace_v1" "accounts" {
  metadata { name = "federation-only" }
}

resource "kubernetes_service_account_v1" "deployer" {
  metadata {
    name      = "deployer"
    namespace = kubernetes_namespace_v1.accounts.metadata[0].name
  }
}

resource "kubernetes_secret_v1" "token" {
  metadata {
    name        = "deployer"
    namespace   = kubernetes_service_account_v1.deployer.metadata[0].namespace
    annotations = { "kubernetes.io/service-account.name" = kubernetes_service_account_v1.deployer.metadata[0].name }
  }
  type = "kubernetes.io/service-account-token"
}

output "token" {
  value     = kubernetes_secret_v1.token.data
  sensitive = true
}
