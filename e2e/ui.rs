//! `federate ui`.

mod browser;

use std::{net::SocketAddr, path::Path, process::Command};

use serde_json::json;

use self::browser::{Browser, ENTER};
use crate::{
    gateway::access::account,
    support::{
        Scenario, await_eq, await_text,
        objects::{deployment, object, on, placement},
        process::{Process, fetch},
        sandbox::{GATEWAY, local},
    },
};

struct Ui {
    address: SocketAddr,
    /// With the token.
    path: String,
    process: Process,
}

impl Ui {
    fn start(kubeconfig: &Path, flags: &str) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_federate"));
        let process =
            Process::start(command.arg("ui").args(flags.split_whitespace()).env("KUBECONFIG", kubeconfig));
        let log = await_text(|| process.log(), "Open that in a browser");
        let url = log.lines().find_map(|line| line.strip_prefix("http://")).unwrap();
        let (address, path) = url.split_at(url.find('/').unwrap());
        Self { address: address.parse().unwrap(), path: path.into(), process }
    }

    fn get(&self, query: &str) -> String {
        fetch(self.address, &format!("{}{query}", self.path))
    }
}

/// The lowest contrast, by WCAG's formula, between any text of the page and its background.
const LEAST_CONTRAST: &str = r"(() => {
    const luminance = (colour) => colour.match(/[\d.]+/g).slice(0, 3)
        .map((byte) => byte <= 10 ? byte / 3294 : ((byte / 255 + 0.055) / 1.055) ** 2.4)
        .reduce((sum, part, index) => sum + part * [0.2126, 0.7152, 0.0722][index], 0.05);
    const behind = (part) => [getComputedStyle(part).backgroundColor].find((own) => !own.startsWith('rgba')) ?? behind(part.parentElement);
    const ratio = (part) => luminance(getComputedStyle(part).color) / luminance(behind(part));
    const texts = [...document.querySelectorAll('body :not(button, input)')].filter((part) => part.textContent);
    return Math.min(...texts.map(ratio).map((own) => Math.max(own, 1 / own)));
})()";

#[test]
#[ignore = "needs Chromium and chromedriver; .ci/run installs them"]
fn the_page_follows_the_fleet_and_works_by_keyboard_in_both_schemes() {
    let s = Scenario::new(local(), "browsed");
    let kubeconfig = s.sandbox.kubeconfig(GATEWAY);
    let ui = Ui::start(Path::new("absent"), &format!("-n browsed --kubeconfig {}", kubeconfig.display()));
    let browser = Browser::start();
    browser.open(&format!("http://{}{}", ui.address, ui.path));
    browser.evaluate("window.isFirstLoad = true");
    let members = browser.await_text("members", " CPU, ");
    assert!(
        members.contains("region-1 member-1 ✓ Ready") && members.contains("region-2 member-3"),
        "{members}"
    );

    let waves =
        json!([{"name": "canary", "clusters": {"names": ["member-1"]}}, {"name": "rest", "approval": true}]);
    s.hub.apply(&deployment("web", 3));
    browser.await_text("matrix", "browsed 3/3 3 in sync 1/1 1 in sync 1/1");
    browser.tab_to("namespace=browsed");
    s.hub.kubectl("scale deployment web --replicas=6");
    browser.await_text("matrix", "browsed 6/6 3 in sync 2/2");
    assert!(browser.focused().contains("namespace=browsed"));
    assert_eq!(browser.evaluate("window.isFirstLoad"), true);

    s.set_policy(&placement("staged", json!({"rollout": {"waves": waves}})));
    browser.await_text("matrix", "browsed (Placement/staged) 6/6");
    s.assert_settled();
    s.hub.kubectl("set image deployment/web app=app:2");
    let approvals =
        browser.await_text("approvals", " rollout promote placement/staged -n browsed --release ");
    browser.await_text("releases", "canary ✓ Done member-1 rest … AwaitingApproval");
    let (_, words) = approvals.split_once(" federate --kubeconfig").unwrap();
    browser.evaluate("getSelection().selectAllChildren(document.querySelector('.command'))");
    s.federate(&format!("--kubeconfig{words}")).unwrap();
    await_eq(|| browser.text("releases") + &browser.text("approvals"), "");
    s.hub.apply(&placement("staged", on(&[1, 2, 3])));

    let hostile = "<img src=x onerror=\"window.isRun=true\">";
    s.hub.apply(&object("rbac.authorization.k8s.io/v1", "Role", hostile, json!({})));
    let mut broken = deployment("worker", 1);
    broken["spec"]["template"]["spec"]["containers"][0]["image"] = "broken".into();
    s.hub.apply(&broken);
    browser.await_text("matrix", "browsed (Placement/staged) !6/7");
    browser.tab_to("policy=Placement");
    browser.press(ENTER);
    browser.await_text("reasons", "deployment/worker in member-");
    browser.await_text("pods", "! ImagePullBackOff");
    browser.await_text("matrix", hostile);
    assert_eq!(browser.evaluate("[window.isRun, document.images.length]"), json!([null, 0]));
    let backgrounds = ["light", "dark"].map(|scheme| {
        browser.prefer_scheme(scheme);
        let contrast = browser.evaluate(LEAST_CONTRAST);
        assert!(contrast.as_f64().unwrap() >= 4.5, "{scheme}: {contrast}");
        browser.evaluate("getComputedStyle(document.documentElement).backgroundColor")
    });
    assert_ne!(backgrounds[0], backgrounds[1]);

    browser.tab_to("q");
    browser.press(&format!("web{ENTER}"));
    await_eq(|| browser.text("pods").matches("✓ Running").count(), 6);
    await_eq(|| browser.text("pods").contains("worker"), false);
    browser.tab_to(".member-3");
    browser.press(ENTER);
    browser.await_text("log", ".member-3 app");
    browser.await_text("lines", "is simulated");

    s.hub.kubectl("delete placement staged");
    browser.open(&format!("http://{}{}", ui.address, ui.path));
    browser.await_text("approvals", " approve placement/staged -n browsed");
    s.hub.kubectl("delete deployment worker");
    s.federate("approve placement/staged -n browsed").unwrap();
    drop(ui.process);
    browser.await_text("lost", "This page is out of date");
}

#[test]
fn it_serves_only_loopback_with_the_token_and_only_what_the_user_may_see() {
    let (s, other) = (Scenario::new(local(), "viewer"), Scenario::new(local(), "unviewed"));
    s.hub.apply(&deployment("web", 3));
    other.hub.apply(&deployment("private", 1));
    for address in ["0.0.0.0:0", ":0", "192.0.2.1:80"] {
        assert!(
            s.federate(&format!("ui --listen {address}")).unwrap_err().contains("write a loopback address")
        );
    }
    let tenant = account(&s, "edit");
    tenant.kubectl("config set-context --current --namespace viewer");
    let ui = Ui::start(&tenant.kubeconfig, "");
    // The commands that the page suggests to a tenant need no more rights than theirs.
    let promote = format!("--kubeconfig {} rollout promote", tenant.kubeconfig.display());
    assert!(s.federate(&promote).unwrap_err().contains("there is no policy with a rollout"));
    let wrong = format!("/{}/", "0".repeat(32));
    for path in ["/", "/style.css", &wrong, &ui.path[..ui.path.len() - 2], &format!("/x{}", ui.path)] {
        let answer = fetch(ui.address, path);
        assert!(answer.contains("403 Forbidden") && !answer.contains("viewer"), "{path}: {answer}");
    }

    let fleet = await_text(|| ui.get(""), ">3/3<");
    assert!(fleet.contains("default-src 'none'") && fleet.contains("referrer-policy: no-referrer"));
    assert!(
        !fleet.contains("unviewed") && !fleet.contains("region-1") && !fleet.contains(&ui.path),
        "{fleet}"
    );
    await_text(|| ui.get("?namespace=viewer"), "is simulated");
    other.await_rollout("deployments/private");
    let others = ui.get("?namespace=unviewed");
    assert!(others.contains("no such application") && !others.contains("private"), "{others}");

    s.hub.kubectl("delete rolebinding viewer-edit");
    let revoked = await_text(|| ui.get("?namespace=viewer"), "this user may list nothing in viewer");
    assert!(!revoked.contains("deployment/web"), "{revoked}");
}
