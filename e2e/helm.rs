//! Helm 3 and Helm 4, with an ordinary chart in a duplicated namespace.

use std::{
    path::Path,
    process::{Child, Command, Stdio},
};

use serde_json::{Value, json};

use crate::support::{
    Scenario, await_eq, await_text, block_on,
    objects::{IMAGE, placement, refusal},
    outcome,
    pool::pooled,
    sandbox::GATEWAY,
};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../e2e/chart");
const WEB: &str = "deployments/web";
const HOOK: &str = "jobs/migrate";

struct Release<'a> {
    helm: &'a Path,
    s: Scenario<'a>,
}

impl Release<'_> {
    fn start(&self, words: &str) -> Child {
        let home = self.s.sandbox.dir().join("helm");
        let mut command = Command::new(self.helm);
        command.args(words.split_whitespace().map(|word| if word == "CHART" { CHART } else { word }));
        command
            .args(["--namespace", &self.s.namespace])
            .env("KUBECONFIG", self.s.sandbox.kubeconfig(GATEWAY));
        for variable in ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"] {
            command.env(variable, &home);
        }
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    fn run(&self, words: &str) -> Result<String, String> {
        outcome(self.start(words).wait_with_output().unwrap())
    }

    fn gadget(&self) -> String {
        format!("/apis/shop.example/v1/namespaces/{}/gadgets/one", self.s.namespace)
    }

    /// Does not wait: Helm has.
    #[track_caller]
    fn assert_running(&self, image: &str) {
        let s = &self.s;
        for (workload, ready, count) in
            [(WEB, "availableReplicas", 2), ("statefulsets/db", "readyReplicas", 1)]
        {
            assert_eq!(s.across(workload, IMAGE), [image; 2], "{workload}");
            assert_eq!(s.across(workload, &format!("/status/{ready}")), [count; 2], "{workload}");
            assert_eq!(s.across(workload, "/status/updatedReplicas"), [count; 2], "{workload}");
        }
        assert_eq!(s.across("daemonsets/agent", IMAGE), [image; 2]);
        s.await_everywhere(&self.gadget(), "/spec/image", image);
    }

    /// Runs a command, and checks that by its end the hook has run anew in every member.
    #[track_caller]
    fn run_with_hook(&self, words: &str) {
        let before = self.s.across(HOOK, "/metadata/uid");
        self.run(words).unwrap();
        assert!(
            self.s.across(HOOK, "/metadata/uid").iter().all(|uid| uid.is_string() && !before.contains(uid)),
            "{words}"
        );
        assert_eq!(self.s.across(HOOK, "/status/succeeded"), [1; 2], "{words}");
    }

    fn override_second(&self, patch: &Value) {
        let overrides = json!([{"clusters": {"names": ["member-2"]}, "patch": [patch]}]);
        self.s.set_policy(&placement(
            "web",
            json!({"resources": [{"kind": "Deployment"}], "overrides": overrides}),
        ));
    }

    fn run_life_cycle(&self) {
        let s = &self.s;
        self.run_with_hook("install shop CHART --wait --timeout 90s");
        self.assert_running("app:1");
        self.run("test shop --timeout 90s").unwrap();
        assert_eq!(s.across("pods/check", "/status/phase"), ["Succeeded"; 2]);
        self.run_with_hook("upgrade shop CHART --set image=app:2 --wait --timeout 90s");
        self.assert_running("app:2");
        self.run("rollback shop 1 --wait --timeout 90s").unwrap();
        self.assert_running("app:1");
        self.run_with_hook("upgrade shop CHART --set image=app:1 --timeout 90s");
        s.assert_settled();
        assert!(
            s.members.iter().all(|member| member.list("secrets").is_empty()),
            "release records stay on the hub"
        );

        // Slow pods: the upgrade waits for them.
        s.block_pods(1);
        let mut upgrade = self.start("upgrade shop CHART --set image=app:3 --no-hooks --wait --timeout 150s");
        await_text(|| s.hub.condition(WEB, "ReplicaFailure")["message"].to_string(), "member-2");
        s.members[0].kubectl("rollout status deployment/web --timeout=90s");
        assert_eq!(upgrade.try_wait().unwrap(), None);
        s.members[1].kubectl("delete quota none");
        outcome(upgrade.wait_with_output().unwrap()).unwrap();
        self.assert_running("app:3");

        // Broken pods, of the Deployment only, and in one member only.
        self.override_second(&json!({"op": "replace", "path": IMAGE, "value": "broken"}));
        await_eq(|| s.hub.condition(WEB, "MembersReady")["status"].clone(), "False");
        let failure = self
            .run("upgrade shop CHART --set image=app:3,replicas=3 --no-hooks --wait --timeout 10s")
            .unwrap_err();
        assert!(failure.contains("deadline exceeded"), "{failure}");
        s.members[0].await_field(WEB, "/status/availableReplicas", 3);

        // While a member holds an uninstall up, an install must not take what is left for its own.
        s.members[1].apply(&refusal(&s.namespace, "services", &["DELETE"], "'not yet'"));
        await_eq(|| s.members[1].try_kubectl("delete service web --dry-run=server").is_err(), true);
        self.run("uninstall shop --timeout 90s").unwrap();
        await_text(
            || s.hub.field("services/web", "/metadata/annotations").to_string(),
            "still being deleted",
        );
        let failure = self.run("install shop CHART --no-hooks").unwrap_err();
        assert!(failure.contains("try again when it is gone"), "{failure}");
        s.members[1].kubectl(&format!("delete validatingadmissionpolicybinding {}", s.namespace));
        for object in [
            WEB,
            "statefulsets/db",
            "daemonsets/agent",
            "services/web",
            "serviceaccounts/web",
            &self.gadget(),
        ] {
            s.hub.await_gone(object);
        }
        self.run("install shop CHART --no-hooks").unwrap();
        s.await_copies("services/web");

        self.run("uninstall shop --wait --timeout 90s").unwrap();
        for object in [
            WEB,
            "statefulsets/db",
            "daemonsets/agent",
            "services/web",
            "serviceaccounts/web",
            &self.gadget(),
        ] {
            assert_eq!(s.across(object, ""), [Value::Null, Value::Null], "{object}");
        }
        // As on one cluster, Helm leaves hooks and CRDs behind.
        s.hub.kubectl(&format!("delete {} --timeout=90s", s.ns()));
        assert_eq!(s.across(&s.ns(), ""), [Value::Null, Value::Null]);
        await_eq(|| s.hub.list("tombstones"), Vec::<Value>::new());
    }
}

/// Hooks leave Tombstones, which would disturb the tests that share a sandbox.
fn run_chart(helm: &Path, namespace: &str) {
    Release { helm, s: Scenario::duplicated(&pooled(2, &[]), namespace) }.run_life_cycle();
}

#[test]
#[ignore = "slow; `just release-check` runs it"]
fn slow_helm_3_installs_upgrades_rolls_back_and_removes_a_chart() {
    run_chart(&block_on(federate_sandbox::helms()).unwrap()[0], "helm-3");
}

#[test]
fn helm_4_installs_upgrades_rolls_back_and_removes_a_chart() {
    run_chart(&block_on(federate_sandbox::helms()).unwrap()[1], "helm-4");
}

#[test]
fn a_broken_upgrade_harms_only_the_canary_and_is_undone() {
    let (sandbox, helm) = (&pooled(2, &[]), &block_on(federate_sandbox::helms()).unwrap()[1]);
    let release = Release { helm, s: Scenario::duplicated(sandbox, "canary") };
    let s = &release.s;
    release.run("install shop CHART --no-hooks --wait --timeout 150s").unwrap();
    let with_deadline = |deadline: &str| {
        let rollout = json!({"waves": [{"name": "canary", "clusters": {"names": ["member-2"]}}], "progressDeadline": deadline});
        s.set_policy(&placement("shop", json!({"rollout": rollout})));
    };
    with_deadline("8s");
    let phase = || s.hub.field("placements/shop", "/status/releases/0/phase");
    await_eq(phase, "Complete");
    let before = s.writes_to(&s.members[0]).len();

    let failure = release
        .run("upgrade shop CHART --set image=broken,mode=wild --no-hooks --wait --timeout 150s")
        .unwrap_err();
    assert!(failure.contains("status: Failed") && failure.contains("was rolled back"), "{failure}");
    await_eq(phase, "RolledBack");
    release.assert_running("app:1");
    assert_eq!(s.across("configmaps/settings", "/data/MODE"), ["calm"; 2]);
    assert_eq!(s.writes_to(&s.members[0]).len(), before);
    assert!(s.members[1].list("replicasets").iter().any(|set| set.pointer(IMAGE).unwrap() == "broken"));
    assert_eq!(s.hub.field(WEB, IMAGE), "broken");
    let failure = s.hub.try_kubectl("rollout status deployment/web --timeout=90s").unwrap_err();
    assert!(failure.contains("exceeded its progress deadline"), "{failure}");
    s.assert_settled();

    with_deadline("10m");
    release.run("upgrade shop CHART --set image=app:2,mode=wild --no-hooks --wait --timeout 150s").unwrap();
    release.assert_running("app:2");
    await_eq(phase, "Complete");
    assert_eq!(s.across("configmaps/settings", "/data/MODE"), ["wild"; 2]);
}
