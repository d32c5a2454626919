//! Steps a release of one Deployment through any sequence of verdicts.

use std::{collections::BTreeMap, sync::Arc};

use federate_api::{ReleasePhase as Phase, ReleaseSpec};
use jiff::{SignedDuration, Timestamp};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;
use crate::{
    kinds::{Deployment, Kind},
    model::{Digest, Stable},
    plan::{Staging, Undo},
};

const SOAK: usize = 5;
/// Each member with its wave.
const MEMBERS: [(&str, &str); 4] = [("m0", "canary"), ("m1", "main"), ("m2", "main"), ("m3", "(rest)")];

struct Run {
    release: ReleaseSpec,
    seen: Observation,
    memory: Memory,
}

impl Run {
    /// A release that has reached the canary.
    fn new(max_clusters: Option<u32>) -> Self {
        let key = Deployment.resource().key("shop", "web");
        let mut stored = Stable::render(&key, "Placement/web", json!({}), &[], None);
        (stored["metadata"]["uid"], stored["metadata"]["resourceVersion"]) = ("u".into(), "1".into());
        let staging = Staging {
            policy: "Placement/web".into(),
            version: Some(Digest::of(&json!("new"))),
            overrides: Vec::new(),
            restart: None,
            stable: Stable::read(&Stable::key(&key), stored).map(Arc::new),
            release: None,
            undo: Undo::Revert,
            restarts_users: false,
        };
        let wave = |name| json!({"name": name, "soak": format!("{SOAK}s")});
        let rollout = json!({"waves": [wave("canary"), wave("main")], "maxClusters": max_clusters, "progressDeadline": "8s"});
        let object = Object {
            key,
            staging,
            manifest: None,
            verdicts: BTreeMap::new(),
            conditions: BTreeMap::new(),
            has_copies: true,
            is_everywhere: false,
            is_known: true,
            has_pods: Some(true),
        };
        let seen = Observation {
            rollout: serde_json::from_value(rollout).unwrap(),
            promoted: Vec::new(),
            aborted: Vec::new(),
            members: MEMBERS
                .map(|(name, wave)| Member { name: name.into(), wave: Some(wave.into()), is_online: true })
                .into(),
            objects: vec![object],
            now: Timestamp::UNIX_EPOCH,
        };
        let mut run = Self { release: ReleaseSpec::default(), seen, memory: Memory::default() };
        while run.release.reached.is_empty() {
            run.tick([0; 4]);
        }
        run
    }

    /// One second, in which each member is healthy (0), waiting (1) or failed (2).
    fn tick(&mut self, states: [u8; 4]) {
        let verdict = |state| match state {
            0 => Verdict::Healthy(1),
            1 => Verdict::Waiting("waits".into()),
            _ => Verdict::Failed("fails".into()),
        };
        self.seen.objects[0].verdicts =
            MEMBERS.iter().zip(states).map(|((name, _), state)| (name.to_string(), verdict(state))).collect();
        self.seen.now += SignedDuration::from_secs(1);
        if let Step::Record(release) = next(&self.release, &self.seen, &mut self.memory) {
            self.release = *release;
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_wave_begins_only_after_a_whole_soak_of_health(
        max_clusters in prop::option::of(1..3u32),
        history in prop::collection::vec(prop::array::uniform4(prop_oneof![30 => Just(0u8), 1 => Just(1), 1 => Just(2)]), 60),
    ) {
        let (mut run, mut healthy_for) = (Run::new(max_clusters), 0);
        for states in history {
            let (before, was_undone) = (run.release.reached.len(), run.release.undone);
            healthy_for = if states[..before].iter().all(|state| *state == 0) { healthy_for + 1 } else { 0 };
            run.tick(states);
            let after = run.release.reached.len();
            prop_assert!(run.release.reached.iter().eq(MEMBERS[..after].iter().map(|(name, _)| name)));
            if after > before {
                let begins_wave = MEMBERS[before].1 != MEMBERS[before - 1].1;
                prop_assert!(!was_undone && healthy_for > usize::from(begins_wave) * SOAK);
                prop_assert!(after - before <= max_clusters.unwrap_or(2) as usize);
                healthy_for = 0;
            }
        }
    }
}

#[test]
fn a_failure_that_lasts_or_a_wait_past_the_deadline_is_rolled_back() {
    for (state, seconds, phase) in [
        (2, 2, Phase::Progressing),
        (2, 3, Phase::RollingBack),
        (1, 7, Phase::Progressing),
        (1, 9, Phase::RollingBack),
    ] {
        let mut run = Run::new(None);
        (0..seconds).for_each(|_| run.tick([state, 0, 0, 0]));
        assert_eq!(run.release.report.phase, phase, "{state} for {seconds} s");
    }
}

#[test]
fn a_first_wave_that_selects_no_member_holds_the_release() {
    let mut run = Run::new(None);
    (run.release, run.seen.members[0].wave) = (ReleaseSpec::default(), Some("main".into()));
    (0..20).for_each(|_| run.tick([0; 4]));
    assert!(
        run.release.reached.is_empty() && run.release.report.message.contains("canary, selects no member")
    );
    let states = Vec::from_iter(run.release.report.waves.iter().map(|wave| &*wave.state));
    assert!(states.len() > 1 && states.iter().all(|state| *state == "Waiting"), "{states:?}");
}
