//! Jobs: how they are split, and that nothing starts a run twice.

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::{kinds::Job, model::RunProgress};

fn job(spec: Value) -> Snapshot {
    new_workload(0).holding(&Job, json!({"spec": spec}))
}

fn create(snapshot: &mut Snapshot, member: usize, uid: &str) {
    snapshot.put(
        member,
        MemberObject {
            uid: uid.into(),
            run_progress: Some(Box::new(RunProgress::default())),
            ..MemberObject::blank(1)
        },
    );
}

fn lose(snapshot: &mut Snapshot, member: usize) {
    (snapshot.members[member].copy, snapshot.members[member].last_known) = (Observed::Absent, None);
}

fn confirm_gone(snapshot: &mut Snapshot, member: usize) {
    let attempt = Attempt { intent: Action::Verify.intent(), outcome: Outcome::Gone };
    snapshot.members[member].activity.last = Some(Arc::new(attempt));
}

#[test]
fn a_run_is_suspended_until_its_uid_is_stored_and_never_made_again_after() {
    let mut snapshot = job(json!({"parallelism": 3}));
    snapshot.claim();
    assert_eq!(snapshot.sent("suspend"), [true; 3]);

    create(&mut snapshot, 0, "first");
    assert_eq!(actions(&snapshot), ["NoOp"; 3], "the hub is told first");
    snapshot.claim();
    assert_eq!(snapshot.sent("suspend"), [Value::Null, json!(true), json!(true)]);

    lose(&mut snapshot, 0);
    assert_eq!(actions(&snapshot)[0], "Verify", "a cache may be behind");
    confirm_gone(&mut snapshot, 0);
    assert_eq!(snapshot.claim().runs["a"].end.as_ref().unwrap().failure.as_deref(), Some("PartVanished"));
    assert_eq!(actions(&snapshot)[0], "NoOp");
}

#[test]
fn an_offline_member_loses_no_run_and_gets_no_new_one() {
    let mut snapshot = job(json!({"parallelism": 3}));
    (0..3).for_each(|member| create(&mut snapshot, member, "running"));
    let mut new = job(json!({"parallelism": 4}));
    new.take_offline(1);
    assert_eq!(Vec::from_iter(new.claim().runs.into_keys()), ["a", "c"]);

    let before = snapshot.claim().runs;
    snapshot.take_offline(1);
    snapshot.members[1].outage = Outage::Due;
    assert_eq!(snapshot.claim().runs, before);
}

#[test]
fn a_stripped_record_waits_for_every_member_and_fails_for_what_is_missing() {
    let mut snapshot = job(json!({"parallelism": 2, "completions": 4}));
    create(&mut snapshot, 0, "running");
    snapshot.alter(0, |copy| {
        copy.run_progress = Some(Box::new(RunProgress {
            parallelism: Some(1),
            completions: Some(2),
            ..RunProgress::default()
        }))
    });
    snapshot.take_offline(2);
    assert_eq!((plan(&snapshot).first, actions(&snapshot)), (None, vec!["NoOp".to_owned(); 3]));

    (snapshot.members[2].ready, snapshot.members[2].copy) = (true, Observed::Absent);
    let runs = snapshot.claim().runs;
    assert!(runs.values().any(|run| run.end.as_ref().is_some_and(|end| end.failure.is_some())), "{runs:?}");
    assert_eq!(actions(&snapshot)[1..], ["NoOp"; 2]);
}

#[test]
fn a_run_that_has_ended_hands_on_parallelism_that_is_too_low_for_all() {
    let mut snapshot = job(json!({"parallelism": 3, "completions": 3}));
    snapshot.claim();
    let record = snapshot.object.as_ref().unwrap().record.clone();
    let finalizers = snapshot.object.as_ref().unwrap().finalizers.clone();
    snapshot = snapshot.holding(&Job, json!({"spec": {"parallelism": 1, "completions": 3}}));
    snapshot.edit(|object| (object.record, object.finalizers) = (record, finalizers));
    for _ in 0..3 {
        let runs = snapshot.claim().runs;
        let busy: Vec<_> = (0..3)
            .filter(|index| runs[NAMES[*index]].end.is_none() && runs[NAMES[*index]].parallelism > Some(0))
            .collect();
        assert_eq!(busy.len(), 1, "{runs:?}");
        create(&mut snapshot, busy[0], "done");
        snapshot.alter(busy[0], |copy| {
            copy.run_progress =
                Some(Box::new(RunProgress { end: Some(Default::default()), ..RunProgress::default() }))
        });
    }
    assert!(snapshot.claim().runs.values().all(|run| run.end.is_some()));
}

/// A Job of one pod that has waited in member a for ten minutes.
fn waiting_job() -> Snapshot {
    let mut snapshot = job(json!({"completions": 2}));
    snapshot.set_policy(json!({"scheduling": {"tiers": [{"names": ["a"]}, {"names": ["c"]}]}}));
    snapshot.claim();
    create(&mut snapshot, 0, "waiting");
    snapshot.claim();
    let Action::Apply { manifest, .. } = &plan(&snapshot).actions[0] else { panic!("it is not resumed") };
    let progress = RunProgress { started_at: Some(at(-500)), active: 1, ..RunProgress::default() };
    snapshot.alter(0, |copy| (copy.digest, copy.run_progress) = (manifest.digest, Some(Box::new(progress))));
    snapshot
}

fn answer_recall(snapshot: &mut Snapshot, outcome: Outcome) {
    let intent = Action::Recall { uid: "waiting".into(), min_age: Duration::ZERO }.intent();
    snapshot.members[0].activity.last = Some(Arc::new(Attempt { intent, outcome }));
}

#[test]
fn a_part_moves_only_on_proof_that_it_never_started() {
    let mut snapshot = waiting_job();
    assert_eq!(actions(&snapshot), ["Recall", "NoOp", "NoOp"]);
    snapshot.alter(0, |copy| copy.digest = Digest::default());
    assert_eq!(actions(&snapshot)[0], "Apply 0", "a restart forgets the proof, and resumes the copy");
    answer_recall(&mut snapshot, Outcome::Stale);
    assert_eq!(Vec::from_iter(snapshot.claim().runs.into_keys()), ["a"]);

    answer_recall(&mut snapshot, Outcome::Recalled);
    snapshot.members[0].activity.in_flight = true;
    assert_eq!(plan(&snapshot).first, None, "the request may resume it");
    snapshot.members[0].activity.in_flight = false;
    let moved = snapshot.claim().runs;
    assert_eq!(json!(moved), json!({"c": {"parallelism": 1, "completions": 2}}));
    assert_eq!(actions(&snapshot), ["Delete", "NoOp", "Apply 0"]);
}

#[test]
fn a_part_stays_if_it_has_run_is_new_or_has_nowhere_to_go() {
    let progress = |change: fn(&mut RunProgress)| {
        move |snapshot: &mut Snapshot| snapshot.alter(0, |copy| change(copy.run_progress.as_mut().unwrap()))
    };
    let changes: [&dyn Fn(&mut Snapshot); 6] = [
        &progress(|own| own.ready = 1),
        &progress(|own| own.failed = 1),
        &progress(|own| own.succeeded = 1),
        &progress(|own| own.started_at = Some(at(90))),
        &|snapshot| (1..3).for_each(|member| snapshot.cluster_info(member).cordoned = true),
        &|snapshot| snapshot.set_policy(json!({"failover": "Manual"})),
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let mut snapshot = waiting_job();
        change(&mut snapshot);
        snapshot.claim();
        assert_eq!(actions(&snapshot), ["NoOp"; 3], "{index}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

    #[test]
    fn the_parts_add_up_and_each_can_finish(
        parallelism in prop_oneof![1..12u32, Just(i32::MAX as u32)],
        completions in prop_oneof![1..40u32, Just(i32::MAX as u32)],
        weights in [0..5u32, 0..5u32, 1..5u32],
    ) {
        let mut snapshot = job(json!({"parallelism": parallelism, "completions": completions}));
        let preferences: BTreeMap<_, _> = NAMES.into_iter().zip(weights.map(|weight| json!({"weight": weight}))).collect();
        snapshot.set_policy(json!({"replicas": {"preferences": preferences}}));
        let runs = snapshot.claim().runs;
        prop_assert_eq!(runs.values().filter_map(|run| run.completions).sum::<u32>(), completions);
        prop_assert_eq!(runs.values().filter_map(|run| run.parallelism).sum::<u32>(), parallelism);
        prop_assert!(runs.values().all(|run| run.parallelism > Some(0) && run.completions > Some(0)));
    }
}
