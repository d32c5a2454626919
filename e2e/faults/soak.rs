//! Mixes the faults for 20 minutes while users work. `just soak` runs it.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::{Proxied, SECOND, await_reason, deleted, fetch, install};
use crate::support::{
    Scenario, await_eq, block_on,
    objects::{IMAGE, config_map, deployment, list},
    proxy::Fault,
    sandbox::TestSandbox,
};

const FLAGS: &[&str] = &["--offline-after", "6s", "--failover-after", "8s"];
const LENGTH: Duration = Duration::from_secs(20 * 60);
/// Kills come only within this time, since a leak shows only in a process that lives on.
const KILLS_END: Duration = Duration::from_secs(4 * 60);
const LONGEST_FAULT: u64 = 20;
const APPS: usize = 10;

/// Resident KiB, tasks and sockets.
fn usage(sandbox: &TestSandbox) -> [usize; 3] {
    let process = format!("/proc/{}", sandbox.controller_pid().unwrap());
    let number = |text: &str, name: &str| {
        text.lines()
            .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
            .unwrap()
    };
    let files = std::fs::read_dir(format!("{process}/fd"))
        .unwrap()
        .filter_map(|file| file.ok()?.path().read_link().ok());
    [
        number(&std::fs::read_to_string(format!("{process}/status")).unwrap(), "VmRSS:"),
        number(&fetch(sandbox, "/metrics").1, "federate_tasks "),
        files.filter(|target| target.to_string_lossy().starts_with("socket:")).count(),
    ]
}

/// Begins a fault, and returns its name and what ends it.
fn strike<'a>(
    rig: &'a Proxied<'_>,
    random: &mut SmallRng,
    may_kill: bool,
) -> (String, Box<dyn FnOnce() + 'a>) {
    let sandbox = rig.sandbox;
    let site = random.random_range(0..=rig.members.len());
    let proxy = rig.all().nth(site).unwrap();
    let signal = move |signal| {
        kill_process(Pid::from_raw(sandbox.controller_pid().unwrap() as i32).unwrap(), signal).unwrap()
    };
    let faults = [
        Fault::Status(429),
        Fault::Status(500),
        Fault::WriteStatus(500),
        Fault::LostReplies,
        Fault::Garbage("[]".into()),
    ];
    let (name, end): (&str, Box<dyn FnOnce()>) = match random.random_range(0..if may_kill { 17 } else { 12 })
    {
        index @ 0..5 => {
            proxy.set(faults[index].clone());
            return (format!("{:?} at cluster {site}", faults[index]), Box::new(|| proxy.set(Fault::None)));
        }
        5 => ("expired watches", Box::new(|| rig.all().for_each(|proxy| proxy.expire_watches()))),
        6 => {
            proxy.forget_connections();
            ("half-open connections", Box::new(|| ()))
        }
        7 => {
            signal(Signal::STOP);
            ("a frozen controller", Box::new(move || signal(Signal::CONT)))
        }
        8 => {
            block_on(sandbox.stop_member(SECOND)).unwrap();
            ("a stopped member", Box::new(|| block_on(sandbox.start_member(SECOND)).unwrap()))
        }
        9 => (
            "a hub restart",
            Box::new(|| block_on(async { sandbox.stop_hub().await.and(sandbox.start_hub().await) }).unwrap()),
        ),
        10 => ("an etcd crash", Box::new(|| block_on(sandbox.crash_etcd(|_| ())).unwrap())),
        11 => {
            sandbox.freeze_member(SECOND).unwrap();
            ("a frozen member", Box::new(|| sandbox.thaw_member(SECOND).unwrap()))
        }
        _ => {
            proxy.set(Fault::StallAfterWrite("/namespaces/soak/".into()));
            let end = || {
                block_on(sandbox.kill_controller()).unwrap();
                proxy.set(Fault::None);
                rig.restart(FLAGS);
            };
            ("SIGKILL after a write", Box::new(end))
        }
    };
    (name.into(), end)
}

#[test]
#[ignore = "takes 20 minutes"]
fn no_copy_is_lost_and_nothing_grows() {
    let seed = std::env::var("FEDERATE_SEED").map_or_else(|_| rand::random(), |text| text.parse().unwrap());
    println!("FEDERATE_SEED={seed}");
    let sandbox = TestSandbox::start(2, FLAGS);
    let (rig, s, mut random) =
        (Proxied::new(&sandbox, FLAGS), Scenario::new(&sandbox, "soak"), SmallRng::seed_from_u64(seed));
    let apps = Vec::from_iter((0..APPS).map(|index| deployment(&format!("app-{index}"), 4)));
    install(&s, &[&apps[..], &[config_map("going-0", ""), config_map("staying-0", "")]].concat());
    let identities = || {
        Vec::from_iter((0..APPS).map(|index| s.across(&format!("deployments/app-{index}"), "/metadata/uid")))
    };
    let (started, born, mut samples, mut round) = (Instant::now(), identities(), Vec::new(), 0);

    while started.elapsed() < LENGTH {
        let may_kill = started.elapsed() < KILLS_END;
        let (fault, end) = strike(&rig, &mut random, may_kill);
        let (app, image, replicas) =
            (format!("deployments/app-{}", round % APPS), format!("app:{round}"), random.random_range(2..7));
        s.hub.patch(&app, &json!([{"op": "add", "path": IMAGE, "value": image}, {"op": "add", "path": "/spec/replicas", "value": replicas}]));
        s.hub.kubectl(&format!("delete configmap going-{round} --wait=false"));
        s.hub.kubectl(&format!("delete configmap staying-{round} --cascade=orphan --wait=false"));
        let next = ["going", "staying"].map(|name| format!("{name}-{}", round + 1));
        s.hub.apply(&list(next.iter().map(|name| config_map(name, ""))));
        // The fault's length, which nothing waits for.
        std::thread::sleep(Duration::from_secs(random.random_range(1..=LONGEST_FAULT)));
        end();

        for cluster in [&s.hub].into_iter().chain(&s.members) {
            await_eq(|| cluster.try_kubectl("get --raw /readyz").err(), None);
        }
        s.await_everywhere(&app, IMAGE, image);
        await_eq(|| s.split(&app).iter().sum::<i64>(), replicas);
        next.iter().for_each(|name| s.await_copies(&format!("configmaps/{name}")));
        for member in &s.members {
            await_reason(&s, &member.name, "Ready");
            member.await_gone(&format!("configmaps/going-{round}"));
            await_eq(|| member.is_managed(&format!("configmaps/staying-{round}")), false);
            assert!((0..=round).all(|earlier| member.has(&format!("configmaps/staying-{earlier}"))));
            let wrongly: BTreeSet<_> =
                deleted(&s, member).into_iter().filter(|name| !name.starts_with("going-")).collect();
            assert_eq!(wrongly, BTreeSet::new());
        }
        assert_eq!(identities(), born);
        let used = usage(&sandbox);
        println!("{:4} s: {fault}; then KiB, tasks and sockets are {used:?}", started.elapsed().as_secs());
        samples.extend((!may_kill).then_some(used));
        round += 1;
    }
    s.assert_settled();

    // Idle connections come and go, so medians are compared.
    let third = samples.len() / 3;
    for (index, what) in ["KiB", "tasks", "sockets"].into_iter().enumerate() {
        let [early, late] = [&samples[..third], &samples[samples.len() - third..]].map(|part| {
            let mut values = Vec::from_iter(part.iter().map(|sample| sample[index]));
            values.sort();
            values[values.len() / 2]
        });
        println!("{what}: {early} early and {late} late, in {round} rounds");
        assert!(late * 4 <= early * 5, "{what} grew by more than a quarter");
    }
}
