//! Releases that go through waves: first the canary `c`, then `b`, then `a`.

use std::time::Duration;

use federate_api::{
    Key,
    keys::{ABORT, PROMOTE, RESTARTED_FOR},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{A, B, C, run, wait};
use crate::simulation::{
    harness::{Simulation, TICK},
    kube_controllers::BROKEN_IMAGE,
    manifests::{SECRET_PREFIX, content_pointer, manifest, policy_key},
    resources::{CLAIM, CONFIG_MAP, DEPLOYMENT, EVENT, JOB, RELEASE, SECRET, SHOP, TOMBSTONE},
    server::NetworkFault,
    world::{Random, ServerId},
};

const HUB: ServerId = ServerId::Hub;
const SOAK: Duration = Duration::from_secs(8);
const TEMPLATE: &str = "/spec/template";

/// A Deployment with the ConfigMap and the Secret that it uses.
struct App {
    web: Key,
    settings: Key,
    password: Key,
}

fn waves() -> Value {
    let wave =
        |name: &str, member: &str| json!({"name": name, "clusters": {"names": [member]}, "soak": "8s"});
    json!({"waves": [wave("canary", "c"), wave("staging", "b")], "progressDeadline": "6s"})
}

impl Simulation {
    /// Installs the app, and then gives its policy the rollout.
    async fn install(&self, mode: &str, rollout: Value) -> App {
        self.upsert(&policy_key(), json!({"spec": {"replicas": {"mode": mode}}}));
        let (settings, password) =
            (self.create(CONFIG_MAP, "settings", 0), self.create(SECRET, "password", 0));
        let web = DEPLOYMENT.key(SHOP, "web");
        let mut content = manifest(&web, 1, 3);
        content["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
            json!([{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "password"}}]);
        self.upsert(&web, content);
        self.until_delivered(&[web.clone(), settings.clone(), password.clone()]).await;
        self.upsert(&policy_key(), json!({"spec": {"rollout": rollout}}));
        self.until_phase("Complete").await;
        App { web, settings, password }
    }

    fn release(&self, field: &str) -> Value {
        self.field(&policy_key(), &format!("/status/releases/0/{field}"))
    }

    async fn until_phase(&self, phase: &str) {
        self.until_eq(|| self.release("phase"), phase).await;
    }

    fn annotate_policy(&self, name: &str, value: Value) {
        self.upsert(&policy_key(), json!({"metadata": {"annotations": {name: value}}}));
    }

    /// When each member's copy first had this content.
    fn arrivals(&self, key: &Key, content: &str) -> [Option<Instant>; 3] {
        self.world().members.each_ref().map(|member| {
            let has_it = |copy: &Value| copy.pointer(content_pointer(key)).is_some_and(|own| own == content);
            member.history(key).find(|event| event.new.as_deref().is_some_and(has_it)).map(|event| event.at)
        })
    }

    /// Which members have ever had this content.
    fn ever_had(&self, key: &Key, content: &str) -> [bool; 3] {
        self.arrivals(key, content).map(|at| at.is_some())
    }

    /// Each wave that has had this content got it a whole soak after the one before.
    #[track_caller]
    fn assert_in_order(&self, key: &Key, content: &str) {
        let at = self.arrivals(key, content);
        for (earlier, later) in [(C, B), (B, A)] {
            assert!(
                at[later].is_none_or(|later| at[earlier].is_some_and(|earlier| earlier + SOAK <= later)),
                "{key} {content}: {at:?}"
            );
        }
    }

    /// How many templates each member's copy has had.
    fn template_counts(&self, key: &Key) -> [usize; 3] {
        self.world().members.each_ref().map(|member| {
            let mut templates =
                Vec::from_iter(member.history(key).filter_map(|event| event.new.as_ref()?.pointer(TEMPLATE)));
            templates.dedup();
            templates.len()
        })
    }
}

/// Runs a script with no crash, and then with a crash after each write that it made.
fn with_a_crash_at_any_write(script: impl AsyncFn(&Simulation, &App, &dyn Fn())) {
    let mut writes = 0;
    for crash in 0.. {
        run(async |sim| {
            let (app, before) = (sim.install("Duplicated", waves()).await, std::cell::Cell::new(0));
            let arm = || {
                before.set(sim.write_count());
                sim.world().crash_at_write = (crash > 0).then_some((before.get() + crash, TICK));
            };
            script(sim, &app, &arm).await;
            writes = if crash == 0 { sim.write_count() - before.get() } else { writes };
        });
        if crash >= writes {
            return assert!(writes > 10);
        }
    }
}

#[test]
fn a_good_release_reaches_each_wave_in_order_whenever_the_controller_crashes() {
    with_a_crash_at_any_write(async |sim, app, arm| {
        let secret = format!("{SECRET_PREFIX}0002");
        arm();
        sim.set_content(HUB, &app.settings, "new");
        sim.set_content(HUB, &app.password, &secret);
        sim.until_eq(|| sim.contents(&app.password), [&*secret; 3]).await;
        sim.until_phase("Complete").await;
        wait(5).await;
        sim.assert_in_order(&app.settings, "new");
        sim.assert_in_order(&app.password, &secret);
        assert_eq!(sim.contents(&app.settings), ["new"; 3]);
        assert_eq!(sim.template_counts(&app.web), [2; 3], "each member restarts once");
        let world = sim.world();
        let mut others = world.hub.objects.iter().filter(|(key, _)| key.resource != SECRET);
        assert!(others.all(|(_, object)| !object.to_string().contains(SECRET_PREFIX)));
    });
}

#[test]
fn a_broken_release_harms_only_the_canary_and_is_undone_whenever_the_controller_crashes() {
    with_a_crash_at_any_write(async |sim, app, arm| {
        let (pods, uids) = (sim.across(&app.web, "/spec/template/spec"), sim.uids(&app.password));
        arm();
        sim.set_content(HUB, &app.web, BROKEN_IMAGE);
        sim.set_content(HUB, &app.settings, "bad");
        sim.delete(&app.password, true);
        let added = sim.create(CONFIG_MAP, "added", 0);
        sim.until_phase("RolledBack").await;
        wait(5).await;
        let had = [(&app.web, BROKEN_IMAGE), (&app.settings, "bad"), (&added, "0001")];
        assert_eq!(had.map(|(key, content)| sim.ever_had(key, content)), [[false, false, true]; 3]);
        assert_eq!((sim.across(&app.web, "/spec/template/spec"), sim.presence(&added)), (pods, [false; 3]));
        assert!(
            sim.across(&app.web, TEMPLATE)
                .iter()
                .all(|template| !template.to_string().contains(RESTARTED_FOR))
        );
        assert_eq!(sim.contents(&app.settings), ["0001"; 3]);
        assert_eq!(sim.contents(&app.password), [&*format!("{SECRET_PREFIX}0001"); 3]);
        assert_eq!(sim.uids(&app.password)[..2], uids[..2]);
        assert_eq!(sim.field(&app.web, content_pointer(&app.web)), BROKEN_IMAGE);
        assert_eq!(sim.condition(&app.web, "Progressing")["reason"], "ProgressDeadlineExceeded");
    });
}

#[test]
fn no_member_gets_a_release_before_its_wave_in_random_histories() {
    for seed in 0..16 {
        run(async |sim| {
            let (app, mut random, mut edits) =
                (sim.install("Duplicated", waves()).await, Random::new(seed), Vec::new());
            for step in 2..16 {
                let key = random.pick(&[&app.web, &app.settings]);
                match random.below(7) {
                    0..=2 => {
                        edits.push((key, format!("app:{step}")));
                        sim.set_content(HUB, key, &format!("app:{step}"));
                    }
                    3 => sim.set_content(HUB, &app.web, BROKEN_IMAGE),
                    4 => sim.world().members[random.below(3)].delete(key, true),
                    5 => sim.annotate_policy(ABORT, sim.release("id")),
                    _ => sim.scale(&app.web, 1 + random.below(4) as u64),
                }
                sim.world().crash_at_write = None;
                if random.chance(0.3) {
                    let crash = (sim.write_count() + 1 + random.below(12), random.up_to(SOAK));
                    sim.world().crash_at_write = Some(crash);
                }
                let longest = random.pick(&[SOAK / 2, SOAK * 5]);
                tokio::time::sleep(random.up_to(longest)).await;
            }
            sim.set_content(HUB, &app.web, "last");
            sim.until_eq(|| sim.contents(&app.web), ["last"; 3]).await;
            sim.rest().await;
            edits.iter().for_each(|(key, content)| sim.assert_in_order(key, content));
            assert_eq!(sim.ever_had(&app.web, BROKEN_IMAGE)[..2], [false; 2]);
            assert_eq!(sim.contents(&app.settings).to_vec(), vec![sim.field(&app.settings, "/data/key"); 3]);
        });
    }
}

#[test]
fn an_approval_or_an_abort_holds_only_for_the_release_that_it_names() {
    run(async |sim| {
        let (app, mut gated) = (sim.install("Duplicated", waves()).await, waves());
        gated["waves"][1]["approval"] = true.into();
        sim.upsert(&policy_key(), json!({"spec": {"rollout": gated}}));
        sim.set_content(HUB, &app.web, "app:2");
        sim.until_phase("AwaitingApproval").await;
        let first = sim.release("id");
        sim.set_content(HUB, &app.web, "app:3");
        sim.annotate_policy(PROMOTE, first.clone());
        sim.rest().await;
        assert_eq!(sim.contents(&app.web), ["app:1", "app:1", "app:3"]);
        assert!(sim.has_metric(0, r#"federate_releases{phase="AwaitingApproval"} 1"#));

        sim.annotate_policy(PROMOTE, sim.release("id"));
        sim.until_eq(|| sim.contents(&app.web), ["app:1", "app:3", "app:3"]).await;
        sim.annotate_policy(ABORT, sim.release("id"));
        sim.until_phase("RolledBack").await;
        assert_eq!(sim.contents(&app.web), ["app:1"; 3]);
        assert!(sim.has_metric(0, "federate_release_rollbacks_total 1"));

        // The same content is a new release, which neither annotation names.
        sim.set_content(HUB, &app.web, "app:1");
        sim.until_phase("Complete").await;
        sim.set_content(HUB, &app.web, "app:3");
        sim.rest().await;
        assert_eq!(
            (sim.release("phase"), sim.contents(&app.web)),
            ("AwaitingApproval".into(), ["app:1", "app:1", "app:3"].map(Value::from))
        );
    });
}

#[test]
fn members_that_wait_keep_the_stable_release_through_drift_scaling_a_failover_and_a_join() {
    run(async |sim| {
        let (app, mut slow) = (sim.install("Divided", waves()).await, waves());
        slow["waves"][0]["soak"] = "9h".into();
        sim.upsert(&policy_key(), json!({"spec": {"rollout": slow}}));
        let template = sim.across(&app.web, TEMPLATE)[A].clone();
        sim.set_content(HUB, &app.web, "app:2");
        sim.set_content(HUB, &app.settings, "new");
        sim.delete(&app.password, true);
        sim.until_phase("Soaking").await;

        sim.set_content(ServerId::Member(A), &app.settings, "drifted");
        sim.world().members[A].delete(&app.password, true);
        sim.scale(&app.web, 6);
        sim.until_eq(|| sim.split(&app.web), [2; 3]).await;
        sim.set_fault(B, NetworkFault::Down);
        sim.until_eq(|| sim.split(&app.web), [3, 2, 3]).await;
        sim.start(0).await;
        // It comes back empty, as a new member does.
        for key in [&app.web, &app.settings, &app.password] {
            sim.world().members[B].delete(key, true);
        }
        sim.world().heal();
        sim.until_delivered(std::slice::from_ref(&app.web)).await;
        sim.rest().await;
        assert_eq!(sim.across(&app.web, TEMPLATE)[..2], [template.clone(), template]);
        assert_eq!(sim.contents(&app.settings), ["0001", "0001", "new"]);
        assert_eq!(
            (sim.presence(&app.password), sim.release("phase")),
            ([true, true, false], "Soaking".into())
        );
        assert_eq!(
            [sim.ever_had(&app.web, "app:2"), sim.ever_had(&app.settings, "new")],
            [[false, false, true]; 2]
        );
    });
}

#[test]
fn neither_the_last_revisions_health_nor_a_config_maps_arrival_passes_a_wave() {
    for edits_config in [false, true] {
        run(async |sim| {
            let app = sim.install("Duplicated", waves()).await;
            let key = if edits_config { &app.settings } else { &app.web };
            // The canary goes on reporting its old pods as healthy.
            sim.world().members[C].runs_controllers = false;
            sim.set_content(HUB, key, "new");
            sim.until_phase("RollingBack").await;
            sim.world().heal();
            sim.until_phase("RolledBack").await;
            assert_eq!(sim.ever_had(key, "new"), [false, false, true]);
            assert!(!sim.contents(key).contains(&"new".into()));
        });
    }
}

#[test]
fn a_soak_begins_again_when_health_lapses() {
    run(async |sim| {
        let app = sim.install("Duplicated", waves()).await;
        sim.set_content(HUB, &app.web, "app:2");
        sim.until_phase("Soaking").await;
        wait(5).await;
        sim.world().members[C].set_pod_capacity(1);
        wait(2).await;
        sim.world().members[C].set_pod_capacity(100);
        assert!(sim.until(|| sim.contents(&app.web)[B] == "app:2").await >= SOAK);
    });
}

#[test]
fn neither_scaling_nor_a_relist_nor_a_restart_interrupts_a_soak() {
    run(async |sim| {
        let (app, mut slow) = (sim.install("Duplicated", waves()).await, waves());
        slow["waves"][0]["soak"] = "5m".into();
        sim.upsert(&policy_key(), json!({"spec": {"rollout": slow}}));
        sim.set_content(HUB, &app.web, "app:2");
        sim.delete(&app.password, true);
        sim.until_phase("Soaking").await;
        let ends = sim.release("soakEnds");
        for replicas in 4..12 {
            sim.scale(&app.web, replicas);
            wait(10).await;
            sim.set_fault(C, NetworkFault::Down);
            wait(1).await;
            sim.world().heal();
            wait(10).await;
        }
        sim.start(0).await;
        wait(110).await;
        assert_eq!(sim.release("soakEnds"), ends);
    });
}

#[test]
fn a_first_install_goes_through_the_waves_too() {
    run(async |sim| {
        sim.upsert(&policy_key(), json!({"spec": {"replicas": {"mode": "Duplicated"}, "rollout": waves()}}));
        let web = sim.create(DEPLOYMENT, "web", 1);
        sim.until_delivered(std::slice::from_ref(&web)).await;
        sim.assert_in_order(&web, "app:1");
    });
}

#[test]
fn a_new_canary_soaks_and_the_old_one_approves_nothing() {
    run(async |sim| {
        let app = sim.install("Duplicated", waves()).await;
        let with_canary = |member: &str| {
            let waves = json!([{"name": "canary", "clusters": {"names": [member]}, "soak": "8s"}, {"name": "prod", "approval": true}]);
            sim.upsert(&policy_key(), json!({"spec": {"rollout": {"waves": waves}}}));
        };
        with_canary("c");
        sim.set_content(HUB, &app.web, "app:2");
        sim.until_phase("AwaitingApproval").await;
        with_canary("b");
        sim.until_phase("Soaking").await;
        sim.rest().await;
        assert_eq!(
            (sim.release("phase"), sim.ever_had(&app.web, "app:2")),
            ("AwaitingApproval".into(), [false, true, true])
        );
    });
}

#[test]
fn if_the_canary_runs_no_pod_one_member_tries_the_release_first() {
    run(async |sim| {
        let preferences = json!({"a": {"weight": 1}, "b": {"weight": 1}});
        sim.upsert(&policy_key(), json!({"spec": {"replicas": {"preferences": preferences}}}));
        let rollout =
            json!({"waves": [{"name": "canary", "clusters": {"names": ["c"]}}], "progressDeadline": "6s"});
        let app = sim.install("Divided", rollout).await;
        sim.set_content(HUB, &app.web, BROKEN_IMAGE);
        sim.until_phase("RolledBack").await;
        assert_eq!((sim.ever_had(&app.web, BROKEN_IMAGE), sim.split(&app.web)[C]), ([true, false, true], 0));
    });
}

#[test]
fn an_edit_while_a_release_is_being_stored_is_rolled_back_to_that_release() {
    run(async |sim| {
        let app = sim.install("Duplicated", waves()).await;
        sim.set_content(HUB, &app.web, "app:2");
        sim.until(|| sim.world().hub.all(RELEASE).any(|(_, release)| release["spec"]["completing"] == true))
            .await;
        sim.set_content(HUB, &app.web, BROKEN_IMAGE);
        sim.until_phase("RolledBack").await;
        assert_eq!(sim.contents(&app.web), ["app:2"; 3]);
    });
}

#[test]
fn new_labels_neither_restart_pods_nor_keep_a_release_from_being_undone() {
    run(async |sim| {
        let claim = sim.create(CLAIM, "data", 0);
        let app = sim.install("Duplicated", waves()).await;
        sim.upsert(&app.settings, json!({"metadata": {"labels": {"chart": "2"}}}));
        sim.upsert(
            &policy_key(),
            json!({"spec": {"overrides": [{"images": [{"from": "quay.io", "to": "mirror.example"}]}]}}),
        );
        sim.rest().await;
        assert_eq!(sim.across(&app.settings, "/metadata/labels/chart"), ["2"; 3]);
        assert_eq!((sim.release("phase"), sim.template_counts(&app.web)), ("Complete".into(), [1; 3]));
        sim.set_content(HUB, &claim, "2");
        sim.set_content(HUB, &app.web, BROKEN_IMAGE);
        sim.until_phase("RolledBack").await;
        assert_eq!(
            (sim.contents(&claim), sim.ever_had(&claim, "2")),
            (["1"; 3].map(Value::from), [false, false, true])
        );
    });
}

#[test]
fn an_offline_member_is_skipped_unless_it_is_the_whole_first_wave() {
    for (offline, contents) in [(B, ["app:2", "app:1", "app:2"]), (C, ["app:1"; 3])] {
        run(async |sim| {
            let app = sim.install("Duplicated", waves()).await;
            sim.remove_credential(offline).await;
            sim.set_content(HUB, &app.web, "app:2");
            wait(200).await;
            assert_eq!(sim.contents(&app.web), contents);
            sim.world().join(offline);
            sim.until_eq(|| sim.contents(&app.web), ["app:2"; 3]).await;
        });
    }
}

#[test]
fn a_deletion_goes_through_the_waves_and_leaves_nothing() {
    run(async |sim| {
        let app = sim.install("Duplicated", waves()).await;
        sim.delete(&app.web, true);
        for presence in [[true, true, false], [true, false, false], [false; 3]] {
            sim.until_eq(|| sim.presence(&app.web), presence).await;
            assert!(!sim.is_on_hub(&app.web));
        }
        sim.rest().await;
        assert_eq!(sim.world().hub.all(TOMBSTONE).count(), 0);
        sim.delete(&policy_key(), true);
        sim.delete(&app.settings, true);
        sim.delete(&app.password, true);
        sim.rest().await;
        assert_eq!([sim.presence(&app.settings), sim.presence(&app.password)], [[false; 3]; 2]);
        assert!(
            sim.world()
                .hub
                .objects
                .keys()
                .all(|key| !key.name.starts_with("stable-") && !key.name.starts_with("release-"))
        );
    });
}

#[test]
fn a_release_with_a_job_halts_and_an_abort_undoes_the_rest() {
    run(async |sim| {
        let app = sim.install("Duplicated", waves()).await;
        sim.set_content(HUB, &app.web, BROKEN_IMAGE);
        let job = sim.create(JOB, "migrate", 1);
        sim.until_phase("Halted").await;
        sim.rest().await;
        assert!(sim.release("message").to_string().contains("the change to Job migrate cannot be undone"));
        assert_eq!(sim.contents(&app.web), ["app:1", "app:1", BROKEN_IMAGE]);
        sim.annotate_policy(ABORT, sim.release("id"));
        sim.until_phase("RolledBack").await;
        assert_eq!(sim.contents(&app.web), ["app:1"; 3]);
        assert_eq!(sim.presence(&job), [false, false, true]);
    });
}

#[test]
fn the_hub_writes_of_a_release_do_not_grow_with_its_members() {
    let mut counts = Vec::new();
    for offline in [Some(A), None] {
        run(async |sim| {
            let rollout = json!({"waves": [{"name": "canary", "clusters": {"names": ["c"]}, "soak": "8s"}]});
            let app = sim.install("Duplicated", rollout).await;
            if let Some(member) = offline {
                sim.remove_credential(member).await;
            }
            sim.rest().await;
            let before = sim.write_count();
            sim.set_content(HUB, &app.web, "app:2");
            sim.set_content(HUB, &app.settings, "new");
            sim.rest().await;
            assert_eq!(sim.contents(&app.settings)[1..], ["new"; 2]);
            counts
                .push(sim.writes_to(HUB, before).iter().filter(|write| write.key.resource != EVENT).count());
        });
    }
    assert!(counts[1] <= counts[0], "{counts:?}");
}
