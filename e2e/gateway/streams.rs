//! Streams from real kubectl through the gateway and a real API server, to the kubelet of [`super::kubelet`].

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::Stdio,
};

use super::{assert_has, await_pods, gateway, kubelet::Kubelet};
use crate::support::{Scenario, objects::deployment, outcome, pool::pooled, run_with};

#[test]
fn logs_exec_cp_and_port_forward_work_over_websocket_and_spdy() {
    let sandbox = &pooled(1, &[]);
    let s = Scenario::new(sandbox, "streamed");
    let g = gateway(&s);
    g.apply(&deployment("web", 1));
    let first = &await_pods(&g, 1)[0];
    let mut logs = g.command(&format!("logs -f {first}")).stdout(Stdio::piped()).spawn().unwrap();
    assert_has(
        &BufReader::new(logs.stdout.take().unwrap()).lines().next().unwrap().unwrap(),
        &["is simulated"],
    );
    assert!(logs.try_wait().unwrap().is_none());
    g.kubectl(&format!("delete pod {first}"));
    assert!(logs.wait().unwrap().success());

    let (pod, dir) = (&await_pods(&g, 1)[0], tempfile::tempdir().unwrap());
    let _kubelet = Kubelet::start(sandbox.kubelet_socket("member-1"), dir.path());
    let file = Vec::from_iter((0..50_000_000 / 4).flat_map(u32::to_le_bytes));
    let path = |name: &str| dir.path().join(name).display().to_string();
    std::fs::write(path("sent"), &file).unwrap();
    for (websockets, method) in [("true", "GET"), ("false", "POST")] {
        let kubectl = |words: &str| {
            let mut command = g.command(words);
            command
                .env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets)
                .env("KUBECTL_PORT_FORWARD_WEBSOCKETS", websockets);
            command
        };
        let output = run_with(&mut kubectl("exec -v=6 -i deployment/web -- tr a-z A-Z"), "hello");
        let log = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(outcome(output).unwrap(), "HELLO");
        assert!(log.lines().any(|line| line.contains(method) && line.contains("101 Switching")), "{log}");
        assert_eq!(
            kubectl(&format!("exec {pod} -- grep -q x missing")).output().unwrap().status.code(),
            Some(2)
        );

        outcome(kubectl(&format!("cp {} {pod}:copied", path("sent"))).output().unwrap()).unwrap();
        outcome(kubectl(&format!("cp {pod}:copied {}", path("back"))).output().unwrap()).unwrap();
        assert!(std::fs::read(path("back")).unwrap() == file);
        ["copied", "back"].into_iter().for_each(|name| std::fs::remove_file(path(name)).unwrap());

        let mut forward = kubectl(&format!("port-forward --address 127.0.0.1 {pod} :80"))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(forward.stdout.take().unwrap()).lines();
        let mut echo = || {
            let line = lines.next()?.ok()?;
            let (mut connection, mut echoed) = (TcpStream::connect(line.split(' ').nth(2)?).ok()?, [0; 4]);
            connection
                .write_all(b"ping")
                .and_then(|()| connection.read_exact(&mut echoed))
                .ok()
                .map(|()| echoed)
        };
        let echoed = echo();
        forward.kill().and_then(|()| forward.wait()).unwrap();
        assert_eq!(echoed.as_ref(), Some(b"ping"));
    }

    let attached = g.try_kubectl_with("run shell -i --rm --quiet --image=app", "typed\n").unwrap();
    assert_eq!((&*attached, s.hub.has("pods/shell")), ("typed\n", false));
}
