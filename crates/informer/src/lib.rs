//! Members' clients, health and caches, as one federated view.
