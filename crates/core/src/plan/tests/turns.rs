//! Members' turns in the rollout of a divided Deployment.

use super::*;

impl Snapshot {
    /// Stores records until the plan asks for no more.
    fn turn(&mut self) {
        while let Some(HubWrite::StoreRecord { finalizers, record }) = plan(self).first {
            self.edit(|object| (object.finalizers, object.record) = (finalizers, Some(Ok(*record))));
        }
    }
}

/// Three members that run an earlier template of a divided Deployment with this strategy.
fn behind_with(limits: Value) -> Snapshot {
    let spec = json!({"replicas": 6, "strategy": {"rollingUpdate": limits}});
    let mut snapshot = new_workload(6).holding(&Deployment, json!({"spec": spec}));
    snapshot.set_policy(json!({"replicas": {"mode": "Divided"}}));
    (0..3).for_each(|member| snapshot.run(member, 2, 2));
    snapshot.claim();
    assert_eq!(actions(&snapshot), ["NoOp"; 3], "a copy at rest has the hub's strategy");
    let earlier = Digest::of(&json!("earlier"));
    (0..3)
        .for_each(|member| snapshot.alter(member, |copy| (copy.digest, copy.template) = (earlier, earlier)));
    snapshot.turn();
    snapshot
}

fn sent_limits(snapshot: &Snapshot) -> Value {
    snapshot.sent("strategy").iter().map(|strategy| strategy["rollingUpdate"].clone()).collect()
}

#[test]
fn a_percentage_surge_lets_every_member_start_at_once() {
    let limits = |unavailable: Value| json!({"maxUnavailable": unavailable, "maxSurge": "25%"});
    let mut default = behind_with(limits(json!("25%")));
    assert_eq!(sent_limits(&default), json!(vec![limits(json!("25%")); 3]));
    assert!(!default.claim().shares_budget, "the default strategy costs no write to the hub");
    assert_eq!(sent_limits(&behind_with(limits(json!(3)))), json!([1, 1, 1].map(|n| limits(json!(n)))));
}

#[test]
fn a_forged_turn_gets_no_more_than_the_limit() {
    let mut snapshot = behind_with(json!({"maxUnavailable": 1, "maxSurge": 0}));
    let forged = NAMES.map(|name| (name.to_owned(), u32::MAX));
    let record =
        Record { max_unavailable: forged.clone().into(), max_surge: forged.into(), ..snapshot.claim() };
    snapshot.edit(|object| object.record = Some(Ok(record)));
    snapshot.turn();
    assert_eq!(sent_limits(&snapshot), json!([{"maxUnavailable": 1, "maxSurge": 0}, null, null]));
}

#[test]
fn a_template_that_admission_alters_takes_one_turn() {
    let mut snapshot = behind_with(json!({"maxUnavailable": 1, "maxSurge": 0}));
    let sent = snapshot.object.as_ref().unwrap().manifest.as_ref().unwrap().template;
    for (member, name) in NAMES.into_iter().enumerate() {
        assert_eq!(Vec::from_iter(snapshot.claim().max_unavailable.into_keys()), [name]);
        snapshot.members[member].activity.altered = Some((sent, Digest::of(&json!("earlier"))));
    }
    assert!(!snapshot.claim().shares_budget);
}

impl Snapshot {
    /// Gives the member whose turn it is its manifest. It replaces both pods, of which one becomes available, and its
    /// controller goes on saying that the rollout is complete.
    fn begin_untimed_turn(&mut self, member: usize) {
        self.turn();
        let Action::Apply { manifest, .. } = plan(self).actions.remove(member) else {
            panic!("it is not the turn of {}", NAMES[member]);
        };
        self.run(member, 2, 1);
        self.alter(member, |copy| {
            (copy.digest, copy.template) = (manifest.digest, manifest.template);
            copy.rollout.is_reported_complete = true;
        });
    }

    /// Stores the status for this time, and returns the reason of `Progressing` and whether the status was written.
    fn progressing_at(&mut self, seconds: i64) -> (String, bool) {
        self.now = at(seconds);
        self.turn();
        let report = plan(self).report;
        if let Some(Report::Status(status)) = &report {
            self.edit(|object| object.status_json = Some(status.to_string().into()));
        }
        let status = self.object.as_ref().unwrap().status();
        let conditions = status["conditions"].as_array().unwrap();
        let condition = conditions.iter().find(|condition| condition["type"] == "Progressing").unwrap();
        (condition["reason"].as_str().unwrap().to_owned(), report.is_some())
    }
}

const UNDER_WAY: &str = "ReplicaSetUpdated";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";

/// The hub has timed the first member's turn since the second 100.
fn in_untimed_turn() -> Snapshot {
    let mut snapshot = behind_with(json!({"maxUnavailable": 1, "maxSurge": 0}));
    snapshot.begin_untimed_turn(0);
    assert_eq!(snapshot.progressing_at(100).0, UNDER_WAY);
    snapshot
}

#[test]
fn a_turn_that_its_member_does_not_time_is_timed_by_the_hub_with_one_write() {
    let mut snapshot = in_untimed_turn();
    assert_eq!(snapshot.progressing_at(700), (UNDER_WAY.to_owned(), false));
    assert_eq!(plan(&snapshot).recheck, Some(Duration::from_secs(1)));
    assert_eq!(snapshot.progressing_at(701), (TIMED_OUT.to_owned(), true));
    for seconds in [702, 5000] {
        assert_eq!(snapshot.progressing_at(seconds), (TIMED_OUT.to_owned(), false));
    }

    snapshot.run(0, 2, 2);
    snapshot.begin_untimed_turn(1);
    assert_eq!(snapshot.progressing_at(5001).0, UNDER_WAY, "the next turn has its own deadline");
}

#[test]
fn progress_or_a_new_template_restarts_the_deadline_of_a_turn() {
    let mut snapshot = in_untimed_turn();
    snapshot.alter(0, |copy| copy.rollout.ready = 2);
    for (seconds, reason) in [(600, UNDER_WAY), (1200, UNDER_WAY), (1201, TIMED_OUT)] {
        assert_eq!(snapshot.progressing_at(seconds).0, reason, "at {seconds}");
    }

    let strategy = json!({"rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}});
    let changed = json!({"spec": {"replicas": 6, "strategy": strategy, "template": {"spec": {}}}});
    let manifest = hub_object(&Deployment, "shop", "web", changed).manifest.clone();
    snapshot.edit(|object| object.manifest = manifest);
    snapshot.begin_untimed_turn(0);
    snapshot.alter(0, |copy| copy.rollout.ready = 2);
    for (seconds, reason) in [(1300, UNDER_WAY), (1900, UNDER_WAY), (1901, TIMED_OUT)] {
        assert_eq!(snapshot.progressing_at(seconds).0, reason, "at {seconds}");
    }
}

#[test]
fn the_hub_times_neither_a_turn_that_its_member_times_nor_a_pod_lost_after_the_rollout() {
    let mut snapshot = in_untimed_turn();
    snapshot.alter(0, |copy| copy.rollout.is_reported_complete = false);
    for seconds in [200, 1000] {
        assert_eq!(snapshot.progressing_at(seconds).0, UNDER_WAY);
    }

    (0..3).for_each(|member| snapshot.run(member, 2, 2));
    assert_eq!(snapshot.progressing_at(1001).0, "NewReplicaSetAvailable");
    snapshot.run(0, 2, 1);
    snapshot.alter(0, |copy| copy.rollout.is_reported_complete = true);
    for seconds in [1002, 5000] {
        assert_eq!(snapshot.progressing_at(seconds).0, UNDER_WAY);
    }
}
