# A Secret to replace, in a namespace that the test makes. The provider reads KUBE_CONFIG_PATH.
terraform {
  required_providers {
    kubernetes = { source = "hashicorp/kubernetes", version = "~> 3.0" }
  }
}

provider "kubernetes" {
  ignore_annotations = ["^federate\\.dev/"]
}

variable "value" { type = string }

resource "kubernetes_secret_v1" "password" {
  metadata {
    name      = "password"
    namespace = "replace"
  }
  data = { value = var.value }
}
