//! `federate status` and `prune`, and the command line's conveniences.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use crate::support::{
    Scenario, await_eq, await_text,
    objects::{
        IMAGE, config_map, deployment, list, object, placement, refusal, volume_claim, widget, widgets,
    },
    outcome,
    sandbox::shared,
};

const FEDERATE: &str = env!("CARGO_BIN_EXE_federate");

pub fn command(s: &Scenario<'_>, words: &str) -> Command {
    let mut command = Command::new(FEDERATE);
    command.env("KUBECONFIG", s.sandbox.kubeconfig("hub")).args(words.split_whitespace());
    command
}

/// The exit code, and what was printed.
pub fn status(s: &Scenario<'_>, words: &str) -> (i32, String) {
    let output = command(s, &format!("status {words}")).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// Each object of the namespace, as `name: State State …`.
pub fn states(s: &Scenario<'_>, flags: &str) -> Vec<String> {
    let (_, printed) = status(s, &format!("-n {} -o json {flags}", s.namespace));
    let report: Value = serde_json::from_str(&printed).unwrap_or_else(|_| panic!("{printed}"));
    let line = |object: &Value| {
        let states = object["copies"].as_array().unwrap().iter().map(|copy| copy["state"].as_str().unwrap());
        format!("{}: {}", object["name"].as_str().unwrap(), Vec::from_iter(states).join(" "))
    };
    report["objects"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|object| object["kind"] != "Namespace")
        .map(line)
        .collect()
}

/// Leaves an object's copies behind, as a hub that was restored from before it would.
fn lose(s: &Scenario<'_>, object: &str) {
    s.await_copies(object);
    for member in &s.members {
        let mut copy = member.get(object);
        copy["metadata"] = json!({"name": "lost", "labels": copy["metadata"]["labels"]});
        member
            .try_kubectl_with("apply --server-side --field-manager=federate -f -", &copy.to_string())
            .unwrap();
    }
}

#[test]
fn each_copys_state_is_shown_with_its_reason_and_sets_the_exit_code() {
    let s = Scenario::shared("seen");
    s.hub.apply(&list([deployment("web", 3), config_map("held", "x")]));
    s.await_rollout("deployments/web");
    s.await_copies("configmaps/held");
    let (code, text) = status(&s, "-n seen");
    assert!(
        code == 0
            && text.contains("deployment/web  3/3    3 in sync")
            && text.contains("Members: 3 of 3 ready."),
        "{text}"
    );

    lose(&s, "configmaps/held");
    s.members[0].apply(&config_map("taken", "theirs"));
    s.members[2].patch("configmaps/held", &json!({"metadata": {"finalizers": ["example.com/wait"]}}));
    s.members[1].apply(&refusal("seen", "configmaps", &["CREATE"], "'no new settings'"));
    await_eq(|| s.members[1].try_kubectl("create configmap probe --dry-run=server").is_err(), true);
    s.hub.apply(&config_map("taken", "ours"));
    s.hub.kubectl("delete configmap held --wait=false");
    let expected = [
        "held: Removing",
        "lost: Orphaned Orphaned Orphaned",
        "taken: Conflict Refused InSync",
        "web: InSync InSync InSync",
    ];
    await_eq(|| states(&s, ""), expected);
    let (code, text) = status(&s, "-n seen");
    assert!(
        code == 3 && text.contains("member-2: refused it:") && text.contains("no new settings"),
        "{text}"
    );
    await_eq(|| status(&s, "deploy/web -n seen").0, 0);
    let yaml: Value = serde_saphyr::from_str(&status(&s, "deploy/web -n seen -o yaml").1).unwrap();
    assert_eq!(
        yaml["objects"][0]["copies"][0],
        json!({"member": "member-1", "state": "InSync", "ready": 1, "wanted": 1})
    );
    for (words, why) in [
        ("deploy/nothing -n seen", "there is no Deployment seen/nothing"),
        ("web", "write KIND/NAME"),
        ("-n sene", "the hub has no namespace"),
    ] {
        let (code, text) = status(&s, words);
        assert!(code == 1 && text.contains(why), "{text}");
    }

    // A tenant may read neither members nor their credentials.
    s.hub.kubectl("create rolebinding tenant --clusterrole=view --user=tenant");
    let home = tempfile::tempdir().unwrap();
    let mut kubeconfig: Value =
        serde_json::from_str(&s.hub.kubectl("config view --raw --flatten --minify -o json")).unwrap();
    kubeconfig["users"][0]["user"]["as"] = "tenant".into();
    std::fs::write(home.path().join("tenant"), kubeconfig.to_string()).unwrap();
    let as_tenant = format!("--kubeconfig {}", home.path().join("tenant").display());
    let text = await_text(|| status(&s, &format!("-n seen {as_tenant}")).1, "this is what the hub knows");
    assert!(
        text.contains("deployment/web") && text.contains("3 placed") && text.contains("no new settings"),
        "{text}"
    );
    let text = status(&s, &format!("cm/taken -n seen {as_tenant}")).1;
    assert!(text.contains("member-") && text.contains("cannot tell whether a controller runs"), "{text}");
    assert!(status(&s, &as_tenant).1.contains("name a namespace with -n"));
    s.members[2].patch("configmaps/held", &json!({"metadata": {"finalizers": null}}));
}

#[test]
fn a_workloads_failing_pods_come_with_a_command_that_finds_them() {
    let s = Scenario::shared("failing");
    let broken = json!([{"clusters": {"names": ["member-2"]}, "patch": [{"op": "replace", "path": IMAGE, "value": "broken"}]}]);
    s.set_policy(&placement("broken", json!({"overrides": broken})));
    s.hub.apply(&deployment("web", 3));
    await_text(|| status(&s, "deployment/web -n failing").1, "ImagePullBackOff");
    let text = await_text(|| status(&s, "deployment/web -n failing").1, "Last event: Scheduled");
    assert!(
        text.contains("in member-2: ImagePullBackOff, 0 restarts")
            && text.contains("member-2  not ready  0/1"),
        "{text}"
    );
    let logs = text.lines().find_map(|line| line.trim().strip_prefix("kubectl ")).unwrap();
    let answer =
        outcome(Command::new(s.sandbox.kubectl()).args(logs.split(' ')).output().unwrap()).unwrap_err();
    assert!(
        answer.contains("is waiting to start: the sandbox never starts an image named broken"),
        "it reaches the pod's node, which is simulated: {answer}"
    );

    let mut watch = command(&s, "status deployment/web -n failing --watch -o json")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut reports = BufReader::new(watch.stdout.take().unwrap())
        .lines()
        .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert_eq!(reports.next().unwrap()["healthy"], false);
    s.set_policy(&placement("broken", json!({})));
    let healed = reports.find(|report| report["healthy"] == true);
    watch.kill().unwrap();
    watch.wait().unwrap();
    assert_eq!(healed.unwrap()["failingPods"], Value::Null);
}

#[test]
fn a_job_that_cannot_start_and_a_copy_that_is_left_behind_are_not_healthy() {
    let s = Scenario::shared("unwell");
    s.hub.kubectl("create job stuck --image=broken");
    await_text(|| status(&s, "job/stuck -n unwell").1, "ImagePullBackOff");
    assert_eq!(status(&s, "job/stuck -n unwell").0, 3);
    await_eq(|| s.hub.condition("jobs/stuck", "MembersReady")["status"].clone(), "False");
    let text = await_text(|| status(&s, "-n unwell").1, "has 0 of 1 pods ready");
    assert!(text.contains("Objects: 1 of 2 healthy."), "{text}");

    s.hub.apply(&list([config_map("private", "x"), config_map("unplaced", "x")]));
    s.await_copies("configmaps/private");
    s.await_copies("configmaps/unplaced");
    s.hub.kubectl("label configmap private federate.dev/hub-only=true");
    await_text(|| status(&s, "cm/private -n unwell").1, "no longer updated");
    s.hub.kubectl("annotate --overwrite namespace unwell federate.dev/default-placement=none");
    await_text(|| status(&s, "cm/unplaced -n unwell").1, "no longer updated");
}

#[test]
fn a_cron_job_that_cannot_start_and_a_claim_that_cannot_bind_are_not_healthy() {
    let s = Scenario::duplicated(shared(), "stillborn");
    s.hub.kubectl("create cronjob nightly --image=broken --schedule=@yearly");
    s.await_copies("cronjobs/nightly");
    await_eq(|| status(&s, "-n stillborn").0, 0);
    // The member's controller would make the same Job, but no sooner than the next minute.
    s.members[1].kubectl("create job nightly-1 --from=cronjob/nightly");
    let mut claim = volume_claim("data");
    claim["spec"]["storageClassName"] = "absent".into();
    s.hub.apply(&claim);
    await_eq(|| states(&s, ""), ["data: NotReady NotReady NotReady", "nightly: InSync NotReady InSync"]);
    let text = await_text(|| status(&s, "cronjob/nightly -n stillborn").1, "ImagePullBackOff");
    assert!(text.contains("for its Job nightly-1"), "{text}");
}

#[test]
fn prune_shows_orphans_and_deletes_only_those_and_only_when_told() {
    let s = Scenario::shared("pruned");
    s.hub.apply(&config_map("kept", "x"));
    lose(&s, "configmaps/kept");
    s.members[0].apply(&config_map("foreign", "x"));
    let shown = s.federate("prune -n pruned --dry-run").unwrap();
    assert!(
        shown.contains("member-2  ConfigMap pruned/lost\n") && shown.ends_with("Would delete 3.\n"),
        "{shown}"
    );
    assert!(s.federate("prune -n pruned").unwrap_err().contains("nothing was deleted"));
    assert!(s.federate("prune --member nobody").unwrap_err().contains("nobody is not a member"));
    assert_eq!(s.presence("configmaps/lost"), [true; 3]);

    s.federate("prune -n pruned --member member-2 --yes").unwrap();
    assert_eq!(s.presence("configmaps/lost"), [true, false, true]);
    assert!(s.federate("prune -n pruned --yes").unwrap().ends_with("Deleted 2.\n"));
    assert_eq!(
        (s.presence("configmaps/lost"), s.presence("configmaps/kept")),
        (vec![false; 3], vec![true; 3])
    );
    assert!(s.members[0].has("configmaps/foreign"));

    let lost = Scenario::without_namespace(s.sandbox, "pruned-namespace");
    let labels = s.members[0].field("configmaps/kept", "/metadata/labels");
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": lost.namespace, "labels": labels}});
    for member in &lost.members[..2] {
        member
            .try_kubectl_with("apply --server-side --field-manager=federate -f -", &namespace.to_string())
            .unwrap();
    }
    lost.members[1].apply(&volume_claim("data"));
    let done = s.federate("prune -n pruned-namespace --yes").unwrap();
    assert!(
        done.contains("member-2 keeps Namespace pruned-namespace: it holds PersistentVolumeClaim"),
        "{done}"
    );
    lost.members[0].await_gone(&lost.ns());
}

#[test]
fn released_copies_are_listed_and_pruned_only_on_request() {
    let s = Scenario::shared("let-go");
    s.hub.apply(&widgets("let-go"));
    s.hub.await_established("widgets.let-go.example");
    s.hub.apply(&list([deployment("web", 3), widget("let-go", "w", 1)]));
    s.await_rollout("deployments/web");
    s.await_copies("widgets/w");
    s.hub.kubectl("delete deployment web --cascade=orphan");
    s.hub.kubectl("delete crd widgets.let-go.example");

    let report: Value = serde_json::from_str(&status(&s, "-n let-go -o json").1).unwrap();
    let released = |api_version, kind, name| json!({"apiVersion": api_version, "kind": kind, "namespace": "let-go", "name": name, "members": s.sandbox.members()});
    let expected = [released("let-go.example/v1", "Widget", "w"), released("apps/v1", "Deployment", "web")];
    assert_eq!((&report["released"], &report["healthy"]), (&json!(expected), &true.into()));
    let (code, text) = status(&s, "deploy/web -n let-go");
    assert!(code == 1 && text.contains("deployment/web  member-1, member-2, member-3"), "{text}");

    let has = |object| Vec::from_iter(s.members.iter().map(|member| member.has(object)));
    let shown = s.federate("prune -n let-go --yes").unwrap();
    assert!(shown.contains("member-2  Widget let-go/w  (released; stays unless"), "{shown}");
    assert_eq!([has("deployments/web"), has("widgets/w")], [[true; 3]; 2]);
    s.members[0].kubectl("set image deployment/web app=theirs");
    let done = s.federate("prune -n let-go --released --yes").unwrap();
    assert!(done.contains("someone has edited it") && done.ends_with("Deleted 5.\n"), "{done}");
    assert_eq!([has("deployments/web"), has("widgets/w")], [[true, false, false], [false; 3]]);
}

#[test]
fn one_member_is_judged_by_its_own_copies() {
    let s = Scenario::shared("one-member");
    s.set_default_placement("duplicated");
    s.await_copies(&s.ns());
    s.members[1].apply(&config_map("taken", "theirs"));
    s.hub.apply(&config_map("taken", "ours"));
    await_eq(|| states(&s, "--member member-2"), ["taken: Conflict"]);
    await_eq(|| states(&s, "--member member-1"), ["taken: InSync"]);
    let [well, unwell] =
        ["member-1", "member-2"].map(|name| status(&s, &format!("-n one-member --member {name}")));
    assert_eq!((well.0, unwell.0), (0, 3), "{well:?} {unwell:?}");
    assert!(!well.1.contains("member-2") && well.1.contains("Members: 1 of 1 ready"), "{}", well.1);
    s.set_policy(&placement("elsewhere", crate::support::objects::on(&[3])));
    await_text(|| status(&s, "-n one-member configmap/taken --member member-1").1, "has no copy in member-1");
    assert_eq!(status(&s, "-n one-member configmap/taken --member member-1").0, 1);
    let (code, printed) = status(&s, "--member member-9");
    assert!(code == 1 && printed.contains("member-9 is not a member"), "{printed}");
}

#[test]
fn a_tenants_text_controls_no_terminal_and_forges_no_line() {
    let s = Scenario::shared("hostile");
    let role = object("rbac.authorization.k8s.io/v1", "Role", "a\x1b[2J\u{202e}\nforged", json!({}));
    s.await_copies(&s.ns());
    // The conflict has the controller log its name.
    s.members[0].apply(&role);
    s.hub.apply(&role);
    let shown = r"a\u{1b}[2J\u{202e}\nforged";
    let printed = [
        await_text(|| s.sandbox.controller_log(), shown),
        await_text(|| status(&s, "-n hostile").1, shown),
        await_text(|| s.federate_with("plan -n hostile -f -", &role.to_string()).unwrap(), shown),
        await_text(|| status(&s, "-n hostile -o json").1, r"a\u001b[2J\u202e\nforged"),
    ];
    for text in printed {
        assert!(!text.contains(['\x1b', '\u{202e}']) && !text.contains("\nforged"), "{text:?}");
    }
}

#[test]
fn it_is_a_kubectl_plugin_and_completes_in_bash() {
    let s = Scenario::shared("plugin");
    let bin = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(FEDERATE, bin.path().join("kubectl-federate")).unwrap();
    let kubectl = |words: &str| {
        let mut command = Command::new(s.sandbox.kubectl());
        // An external federation's kubectl is itself found in the PATH.
        command
            .env("PATH", format!("{}:{}", bin.path().display(), std::env::var("PATH").unwrap()))
            .env("KUBECONFIG", s.sandbox.kubeconfig("hub"));
        outcome(command.args(words.split(' ')).output().unwrap()).unwrap()
    };
    assert!(kubectl("federate status --help").contains("Usage: kubectl federate status"));
    assert!(kubectl("federate prune -n plugin").contains("no orphans"));

    let script = r#"source <("$0" completions bash); COMP_WORDS=(federate ro); COMP_CWORD=1; _federate federate ro federate; echo "${COMPREPLY[@]}""#;
    assert_eq!(
        outcome(Command::new("bash").args(["-c", script, FEDERATE]).output().unwrap()).unwrap(),
        "rotate rollout\n"
    );
}
