//! The first release's sandbox directory, resumed by `federate up`.
//!
//! The fixture holds no key, and no credential that is good anywhere. So `up` makes new keys, and the members are joined again.

use std::{fs, net::TcpListener, path::Path, process::Command};

use serde_json::{Value, json};

use crate::{
    faults::{await_reason, try_join},
    support::{
        Cluster, Scenario, await_eq,
        sandbox::{GATEWAY, TestSandbox},
    },
};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../e2e/compatibility/1/sandbox");
const APP: &str = "deployments/hello";

fn unpack(dir: &Path) {
    let archive = Path::new(FIXTURE).join("etcd.tar.gz");
    assert!(Command::new("tar").arg("-xzf").arg(archive).arg("-C").arg(dir).status().unwrap().success());

    let mut state: Value =
        serde_json::from_slice(&fs::read(Path::new(FIXTURE).join("sandbox.json")).unwrap()).unwrap();
    // Its own ports may be another sandbox's by now. None picks these.
    let mut free = (11_000..12_000u16).filter(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok());
    for port in
        "etcdPort etcdPeerPort controllerPort dnsPort hub/port members/0/port members/1/port".split(' ')
    {
        *state.pointer_mut(&format!("/{port}")).unwrap() = free.next().unwrap().into();
    }
    fs::write(dir.join("sandbox.json"), state.to_string()).unwrap();
}

#[test]
fn it_resumes_with_its_objects_and_no_copy_is_written_again() {
    let sandbox = TestSandbox::start_from(unpack, 2, &[]);
    let s = Scenario::without_namespace(&sandbox, "default");
    assert_eq!((s.split(APP), &s.record(APP)["split"]), (vec![3, 3], &json!({"member-1": 3, "member-2": 3})));

    // Else the first to be joined would be given the other's replicas.
    s.federate("pause").unwrap();
    for member in &s.members {
        try_join(&s, &member.name, "").unwrap();
    }
    s.federate("resume").unwrap();
    s.members.iter().for_each(|member| drop(await_reason(&s, &member.name, "Ready")));
    s.await_rollout(APP);
    s.assert_settled();
    for member in &s.members {
        assert_eq!(s.writes_to(member), []);
    }

    let gateway = Cluster::new(&sandbox, GATEWAY, "default");
    await_eq(|| gateway.list("pods").len(), 6);

    s.hub.kubectl("scale deployment hello --replicas=8");
    s.await_everywhere(APP, "/spec/replicas", 4);

    // Its federation was made when a DELETE with no options released the copies.
    s.hub.delete_without_options(APP);
    s.hub.await_gone(APP);
    assert_eq!((s.split(APP), s.presence(APP)), (vec![4, 4], vec![false; 2]));
}
