//! Every other test runs on the sandbox's hub, so the chart's must behave as that one does.

use std::collections::BTreeMap;

use serde_json::json;

use super::{args, render};
use crate::support::sandbox::local;

/// How a hub is reached, stored and secured. Any other flag must be the same in both, or absent from both.
const API_SERVER_SITE: &str = "bind-address secure-port tls-cert-file tls-private-key-file client-ca-file \
    anonymous-auth authentication-config authorization-mode authorization-policy-file service-account-issuer \
    service-account-key-file service-account-signing-key-file encryption-provider-config etcd-servers \
    etcd-prefix etcd-cafile etcd-certfile etcd-keyfile egress-selector-config-file shutdown-delay-duration \
    audit-policy-file audit-log-path audit-log-maxsize audit-log-maxbackup requestheader-client-ca-file";
const CONTROLLER_MANAGER_SITE: &str = "bind-address secure-port kubeconfig leader-elect profiling";

fn behaviour<'a>(args: &'a [String], site: &str) -> BTreeMap<&'a str, &'a str> {
    let flags = args.iter().map(|arg| arg.trim_start_matches('-'));
    flags
        .map(|flag| flag.split_once('=').unwrap_or((flag, "true")))
        .filter(|(name, _)| !site.split_whitespace().any(|word| word == *name))
        .collect()
}

#[test]
fn the_charts_hub_has_the_sandboxs_flags() {
    let [_, (_, api_server), (_, controller_manager)] = federate_sandbox::hub_commands(local()).unwrap();
    let objects = render(&json!({}));
    for (name, theirs, site) in [
        ("hub-apiserver", api_server, API_SERVER_SITE),
        ("hub-controller-manager", controller_manager, CONTROLLER_MANAGER_SITE),
    ] {
        assert_eq!(behaviour(&args(&objects, name), site), behaviour(&theirs, site), "{name}");
    }
}
