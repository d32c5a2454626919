use super::*;

#[test]
fn no_member_is_touched_before_the_record_is_on_the_hub() {
    let mut snapshot = new_workload(6);
    assert_eq!(actions(&snapshot), ["NoOp"; 3]);
    assert_eq!(snapshot.claim_split(), [2, 2, 2]);
    assert_eq!(actions(&snapshot), ["Apply 2"; 3]);
    assert_eq!(plan(&snapshot).report, None, "the status waits for the members");
}

#[test]
fn contents_wait_until_their_namespace_is_claimed() {
    let mut snapshot = new_workload(6);
    Arc::make_mut(snapshot.namespace.as_mut().unwrap()).finalizers.clear();
    assert_eq!(plan(&snapshot), Plan::default());
}

#[test]
fn a_record_from_a_later_release_is_left_alone() {
    let mut snapshot = running([1, 1, 1]);
    snapshot.edit(|object| object.record = Some(r#"{"v":9}"#.parse()));
    let plan = plan(&snapshot);
    assert_eq!((plan.first, plan.actions, plan.events.len()), (None, vec![], 1));
}

#[test]
fn a_lost_record_waits_for_slow_lists_and_leaves_an_offline_member_its_share() {
    let mut snapshot = running([1, 0, 5]);
    snapshot.edit(|object| object.record = None);
    snapshot.members[2].copy = Observed::Unsynced;
    snapshot.members[2].last_known = None;
    snapshot.members[2].loading_for = Some(Duration::from_secs(60));
    assert_eq!(plan(&snapshot).first, None);

    snapshot.members[2].loading_for = None;
    snapshot.take_offline(2);
    assert_eq!(snapshot.claim_split(), [1, 0, 5]);
}

#[test]
fn a_silent_member_delays_a_new_workload_only_briefly() {
    let mut snapshot = new_workload(4);
    snapshot.members[0].copy = Observed::Unsynced;
    snapshot.members[0].loading_for = Some(Duration::from_secs(1));
    assert!(plan(&snapshot).first.is_none() && plan(&snapshot).recheck.is_some());
    snapshot.members[0].loading_for = Some(Duration::from_secs(4));
    assert_eq!(snapshot.claim_split(), [0, 2, 2]);
}

#[test]
fn an_offline_member_never_grows_and_shrinks_first() {
    let mut snapshot = running([3, 3, 3]);
    snapshot.take_offline(2);
    snapshot.edit(|object| object.replicas = Some(13));
    assert_eq!(snapshot.claim_split(), [5, 5, 3]);
    snapshot.edit(|object| object.replicas = Some(11));
    assert_eq!(snapshot.claim_split(), [5, 5, 1]);
    snapshot.edit(|object| object.replicas = Some(2));
    assert_eq!(snapshot.claim_split(), [1, 1, 0]);
}

#[test]
fn a_fleet_with_no_members_keeps_the_record() {
    let mut snapshot = running([1, 2, 3]);
    snapshot.members.clear();
    assert_eq!(snapshot.claim_split(), [1, 2, 3]);
}

#[test]
fn a_copy_that_admission_altered_is_applied_once() {
    let mut snapshot = running([1, 1, 1]);
    snapshot.run(0, 2, 2);
    let intent = plan(&snapshot).actions[0].intent();
    let digest = snapshot.members[0].last_known.as_ref().unwrap().digest;
    let outcome = Outcome::Altered { digest, replicas: Some(2) };
    snapshot.members[0].activity.last = Some(Arc::new(Attempt { intent, outcome }));
    assert_eq!(actions(&snapshot), ["NoOp"; 3]);
    snapshot.run(0, 3, 3);
    assert_eq!(actions(&snapshot)[0], "Apply 1", "later drift is still repaired");
}

#[test]
fn one_members_surplus_does_not_hide_anothers_lack() {
    let mut snapshot = running([2, 2, 0]);
    snapshot.run(1, 2, 0);
    let Observed::Present(copy) = &mut snapshot.members[0].copy else { unreachable!() };
    Arc::make_mut(copy).rollout =
        Rollout { seen: true, replicas: 4, updated: 4, ready: 4, available: 4, ..Rollout::default() };
    assert_eq!(snapshot.status()["availableReplicas"], 2);
}

#[test]
fn a_revision_is_observed_once_every_online_member_has_seen_it() {
    let mut snapshot = running([1, 1, 1]);
    snapshot.edit(|object| object.status_json = Some(r#"{"observedGeneration":1}"#.into()));
    let Observed::Present(copy) = &mut snapshot.members[2].copy else { unreachable!() };
    Arc::make_mut(copy).rollout.seen = false;
    assert_eq!(snapshot.status()["observedGeneration"], 1);

    snapshot.take_offline(2);
    let status = snapshot.status();
    assert_eq!(status["observedGeneration"], 2);
    assert!(status["conditions"].to_string().contains("Offline, and not counted: c."));

    snapshot.edit(|object| object.status_json = Some(status.to_string().into()));
    snapshot.now = at(110);
    assert_eq!(plan(&snapshot).report, None, "time alone changes no status");
}

#[test]
fn a_member_that_sorts_first_joins_150_in_one_write_and_costs_them_nothing() {
    let mut snapshot = new_workload(1);
    snapshot.run(0, 1, 1);
    let (serving, empty) = (snapshot.members[0].clone(), snapshot.members[1].clone());
    snapshot.members =
        (0..150).map(|n| MemberView { name: format!("m{n:03}").into(), ..serving.clone() }).collect();
    snapshot.set_policy(json!({"replicas": {"mode": "Duplicated"}}));
    assert_eq!(snapshot.claim().members.unwrap().len(), 150);

    // Plans are pure, so these are the two states that a crash can leave.
    snapshot.members.insert(0, empty);
    assert!(matches!(plan(&snapshot).first, Some(HubWrite::StoreRecord { .. })));
    assert_eq!(actions(&snapshot), ["NoOp"; 151]);
    let record = snapshot.claim();
    assert!(record.members.unwrap().len() == 151 && record.leaving.is_empty());
    assert_eq!(actions(&snapshot)[0], "Apply 1");
    assert_eq!(actions(&snapshot)[1..], ["NoOp"; 150]);
}

#[test]
fn a_global_ingress_starts_in_any_one_member_and_then_rests() {
    for chosen in 0..3 {
        let ingress = json!({"metadata": {"annotations": {keys::GLOBAL_INGRESS: "true"}}});
        let mut snapshot = new_workload(0).holding(&crate::kinds::Ingress, ingress);
        snapshot.random = chosen;
        let Some(HubWrite::StoreRecord { finalizers, record }) = plan(&snapshot).first else {
            panic!("no claim")
        };
        snapshot.edit(|object| (object.finalizers, object.record) = (finalizers, Some(Ok(*record))));
        let Some(HubWrite::Handshake(global)) = plan(&snapshot).first else { panic!("no handshake") };
        snapshot.edit(|object| object.set_handshake(global));
        assert_eq!(
            actions(&snapshot),
            [0, 1, 2].map(|member| if member == chosen { "Apply 0" } else { "NoOp" })
        );

        snapshot.edit(|object| {
            object.exposure.as_mut().unwrap().dns.as_mut().unwrap().global.as_mut().unwrap().address =
                Some("shared".into())
        });
        assert_eq!(actions(&snapshot), ["Apply 0"; 3]);
        for member in 0..3 {
            snapshot.run(member, 0, 0);
            snapshot.alter(member, |copy| copy.replicas = None);
        }
        assert_eq!(actions(&snapshot), ["NoOp"; 3]);
        let plan = plan(&snapshot);
        assert_eq!((plan.first, plan.recheck, plan.events), (None, None, vec![]));
    }
}

#[test]
fn a_restart_with_slow_lists_moves_nothing() {
    let mut snapshot = running([1, 0, 5]);
    for member in &mut snapshot.members[1..] {
        (member.copy, member.last_known) = (Observed::Unsynced, None);
        member.loading_for = Some(Duration::from_secs(600));
    }
    assert_eq!(snapshot.claim_move(), ([1, 0, 5], [0; 3]));
    assert_eq!(actions(&snapshot), ["NoOp"; 3]);
}
