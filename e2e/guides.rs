//! The guides in docs/guides, run as a reader would run them.
//!
//! A guide's `sh` blocks make one bash script. A `text` block directly after one shows its output: each of those lines
//! must be a line of the output, in order. White space is collapsed, and `…` matches anything. Other blocks are not run.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::Path,
    process::{Command, Stdio},
};

use crate::support::sandbox::{TestSandbox, local};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const TIME_LIMIT: &str = "15m";
/// Stops any sandbox that a guide has started in its working directory, also if the tests are killed first.
const PREAMBLE: &str = r#"trap 'for state in */sandbox.json; do
  if [[ -e $state ]]; then federate down --dir "${state%/*}"; fi
done' EXIT
"#;

#[test]
fn deploy_an_app() {
    follow("deploy-an-app", local());
}

#[test]
fn install_an_add_on() {
    follow("install-an-add-on", local());
}

#[test]
fn onboard_a_team() {
    follow("onboard-a-team", local());
}

#[test]
fn promote_a_release() {
    follow("promote-a-release", local());
}

#[test]
fn debug_a_pod() {
    follow("debug-a-pod", local());
}

#[test]
#[ignore = "slow; `just release-check` runs it"]
fn slow_upgrade_a_member() {
    follow("upgrade-a-member", &TestSandbox::start(3, &[]));
}

#[test]
#[ignore = "slow; `just release-check` runs it"]
fn slow_recover_a_hub() {
    follow("recover-a-hub", &TestSandbox::start(3, &[]));
}

/// It creates the namespace `federation-only`, which a test of the shared sandbox expects to create.
#[test]
#[ignore = "slow; `just release-check` runs it"]
fn slow_use_argo_cd_flux_or_terraform() {
    follow("use-argo-cd-flux-or-terraform", &TestSandbox::start(3, &[]));
}

#[test]
fn every_guide_has_a_test_and_shows_output() {
    for entry in fs::read_dir(Path::new(ROOT).join("docs/guides")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        assert!(include_str!("guides.rs").contains(&format!("follow({name:?}, ")), "{name} has no test");
        let guide = fs::read_to_string(&path).unwrap();
        assert!(steps(&guide).iter().any(|step| !step.shown.is_empty()), "{name} shows no output");
    }
}

#[test]
fn shown_lines_must_be_whole_lines_of_the_output_in_order() {
    let output = "NAME   READY\nweb-1  1/1\nweb-2  0/1\n";
    assert_eq!(first_missing("NAME READY\n\n  web-… 0/…", output), None);
    assert_eq!(first_missing("…-…/1\n…-…/1", output), None);
    assert_eq!(first_missing("web-2 …\nweb-1 …", output), Some("web-1 …"));
    for line in ["NAME", "READY", "web-1 1/1…1", "…3…"] {
        assert_eq!(first_missing(line, output), Some(line));
    }
}

/// An `sh` block, and the output that the guide shows for it.
struct Step<'a> {
    commands: &'a str,
    shown: &'a str,
}

fn steps(guide: &str) -> Vec<Step<'_>> {
    let mut steps = Vec::new();
    let (mut pieces, mut follows_commands) = (guide.split("```"), false);
    while let (Some(prose), Some(block)) = (pieces.next(), pieces.next()) {
        let (language, body) = block.split_once('\n').unwrap();
        match language {
            "sh" => steps.push(Step { commands: body, shown: "" }),
            "text" => {
                assert!(follows_commands && prose.trim().is_empty(), "no commands come just before:\n{body}");
                steps.last_mut().unwrap().shown = body;
            }
            _ => {}
        }
        follows_commands = language == "sh";
    }
    steps
}

/// Runs a guide in a directory that stands in for the checkout, and checks the output that it shows.
fn follow(name: &str, sandbox: &TestSandbox) {
    let guide = fs::read_to_string(format!("{ROOT}/docs/guides/{name}.md")).unwrap();
    let steps = steps(&guide);
    let dir = tempfile::tempdir().unwrap();
    let (checkout, bin) = (dir.path().join("checkout"), dir.path().join("bin"));
    fs::create_dir(&checkout).unwrap();
    fs::create_dir(&bin).unwrap();
    symlink(sandbox.dir(), checkout.join(".federate")).unwrap();
    symlink(Path::new(ROOT).join("examples"), checkout.join("examples")).unwrap();
    symlink(env!("CARGO_BIN_EXE_federate"), bin.join("federate")).unwrap();
    symlink(sandbox.kubectl(), bin.join("kubectl")).unwrap();

    let mut script = PREAMBLE.to_owned();
    for (index, step) in steps.iter().enumerate() {
        script += &format!("exec >../{index}.log 2>&1\n{}", step.commands);
    }
    let inherited = env::var_os("PATH").unwrap();
    let path = env::join_paths([bin].into_iter().chain(env::split_paths(&inherited))).unwrap();
    // `timeout` signals its whole process group, and so ends the command that the script waits for.
    let mut bash = Command::new("timeout");
    bash.args(["--kill-after=1m", TIME_LIMIT, "bash", "-euo", "pipefail", "-c", &script]);
    bash.current_dir(&checkout).stdin(Stdio::null()).env("PATH", path);
    bash.env("KUBECONFIG", checkout.join(".federate/hub.kubeconfig"));
    let status = bash.env("KUBECACHEDIR", dir.path().join("kubectl-cache")).status().unwrap();

    for (index, step) in steps.iter().enumerate() {
        let Ok(output) = fs::read_to_string(dir.path().join(format!("{index}.log"))) else { break };
        println!("{}--- printed:\n{output}", step.commands);
        let has_failed = !status.success() && !dir.path().join(format!("{}.log", index + 1)).exists();
        assert!(!has_failed, "{name} stopped at this block, with {status} (124 is the time limit)");
        assert_eq!(first_missing(step.shown, &output), None, "{name} shows a line that was not printed");
    }
    assert!(status.success(), "{name} did not start: {status}");
}

/// The first shown line that the output lacks, or has only before an earlier one.
fn first_missing<'a>(shown: &'a str, output: &str) -> Option<&'a str> {
    let collapse = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    let mut printed = output.lines().map(collapse);
    shown.lines().filter(|line| !line.trim().is_empty()).find(|line| {
        let pattern = collapse(line);
        !printed.any(|own| is_match(&pattern, &own))
    })
}

fn is_match(pattern: &str, line: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('…') else { return pattern == line };
    line.strip_prefix(start)
        .is_some_and(|end| (0..=end.len()).filter_map(|at| end.get(at..)).any(|own| is_match(rest, own)))
}
