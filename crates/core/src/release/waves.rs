//! Takes a recorded release one step further: to more members, to its end, or back.

use std::collections::BTreeSet;

use federate_api::{Names, ReleasePhase as Phase, ReleaseSpec, Wave, WaveStatus};
use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{Member, Memory, Object, Observation, Verdict};
use crate::plan::{Undo, name_some};

/// A failure counts once it has lasted this long, since a member's controller may still show that of an earlier version.
const FAILURE_DELAY: SignedDuration = SignedDuration::from_secs(2);
/// The least time between two messages that say what a step waits for. It keeps hub writes apart from the fleet's size.
const REPORT_PERIOD: SignedDuration = SignedDuration::from_secs(10);

/// How the members that have a release are doing.
enum Health {
    Healthy,
    /// No copy is known to be unhealthy, so a soak neither ends nor begins again.
    Unknown,
    Waiting(String),
    Failed(String),
}

pub(super) struct Stepper<'a> {
    pub seen: &'a Observation,
    pub memory: &'a mut Memory,
    pub release: &'a mut ReleaseSpec,
}

impl<'a> Stepper<'a> {
    pub fn step(&mut self) {
        let was_halted = self.release.report.phase == Phase::Halted;
        if !self.release.undone && self.seen.aborted.contains(&self.release.report.id) {
            self.undo("it was aborted".into());
        } else if self.release.undone {
            self.follow_rollback();
        } else {
            match self.judge() {
                Health::Failed(why) => self.fail(why),
                Health::Unknown => {}
                Health::Waiting(_) if was_halted => {}
                Health::Waiting(why) => self.wait(Phase::Progressing, why),
                Health::Healthy => {
                    self.release.failure = None;
                    self.advance();
                }
            }
        }
        self.describe_waves();
    }

    fn changed(&self) -> impl Iterator<Item = &'a Object> {
        self.seen.objects.iter().filter(|object| object.change(self.release).is_some())
    }

    /// The members that have, or should have, a changed object.
    fn concerned(&self) -> Vec<&'a Member> {
        let names = BTreeSet::from_iter(self.changed().flat_map(|object| object.verdicts.keys()));
        self.seen.members.iter().filter(|member| names.contains(&member.name)).collect()
    }

    fn report(&mut self, phase: Phase, message: String) {
        if (self.release.report.phase, &self.release.report.message) != (phase, &message) {
            self.memory.reported_at = Some(self.seen.now);
        }
        let report = &mut self.release.report;
        (report.phase, report.message) = (phase, message);
        report.soak_ends.take_if(|_| phase != Phase::Soaking);
    }

    fn wait(&mut self, phase: Phase, why: String) {
        let reported_at = *self.memory.reported_at.get_or_insert(self.seen.now);
        if self.release.report.phase != phase || self.seen.now.duration_since(reported_at) >= REPORT_PERIOD {
            self.report(phase, format!("It waits because {why}."));
        }
    }

    /// Judges every object in the online members that have been reached.
    fn judge(&mut self) -> Health {
        let (Observation { now, rollout, members, objects, .. }, memory, release) =
            (self.seen, &mut *self.memory, &*self.release);
        let stage = (release.report.id.clone(), release.reached.len(), release.undone);
        if (&memory.stage.0, memory.stage.2) != (&stage.0, stage.2) {
            memory.proven.clear();
        }
        if memory.stage != stage {
            (memory.stage, memory.best, memory.unhealthy_for, memory.failing_since) =
                (stage, 0, SignedDuration::ZERO, None);
        }
        let elapsed =
            memory.looked_at.replace(*now).map_or(SignedDuration::ZERO, |then| now.duration_since(then));
        let (mut failed, mut late, mut running, mut achieved) = (None, None, None, 0u64);
        let mut if_well = Health::Healthy;
        let counts = |object: &&Object| match object.change(release) {
            Some(_) => !release.undone || object.staging.undo == Undo::Revert,
            None => !release.undone && !release.excused.contains(&object.entry()),
        };
        for object in objects.iter().filter(counts) {
            for Member { name, .. } in
                members.iter().filter(|member| member.is_online && release.reached.contains(&member.name))
            {
                let Some(verdict) = object.verdicts.get(name) else { continue };
                let (id, say) = ((object.key.clone(), name.clone()), |why: &str| {
                    format!("for {}, {name} {why}", object.name())
                });
                let was_proven =
                    |pods: &u32| memory.proven.get(&id).is_some_and(|proven| (1..=*pods).contains(proven));
                match verdict {
                    Verdict::Healthy(pods) => {
                        achieved += u64::from(*pods) + 1;
                        memory.proven.insert(id, *pods);
                    }
                    Verdict::Short(pods, _) if was_proven(pods) => {}
                    Verdict::Short(pods, why) => {
                        achieved += u64::from(*pods);
                        late.get_or_insert_with(|| say(why));
                    }
                    Verdict::Unknown => if_well = Health::Unknown,
                    Verdict::Waiting(why) => _ = late.get_or_insert_with(|| say(why)),
                    Verdict::Running(why) => _ = running.get_or_insert_with(|| say(why)),
                    Verdict::Failed(why) => _ = failed.get_or_insert_with(|| say(why)),
                }
            }
            if !release.undone
                && object.has_pods == Some(false)
                && object.change(release).is_some_and(|change| change.had_pods)
            {
                running.get_or_insert_with(|| {
                    format!("{} is scaled to zero, which proves nothing", object.name())
                });
            }
        }
        // The release itself may be what has taken these members down.
        let lost = Vec::from_iter(
            members
                .iter()
                .filter(|member| !member.is_online && release.batch.contains(&member.name))
                .map(|member| &member.name),
        );
        if !release.undone && lost.len() * 2 > release.batch.len() {
            running.get_or_insert_with(|| format!("{} went offline after getting it", name_some(&lost)));
        }

        if achieved > memory.best {
            (memory.best, memory.unhealthy_for) = (achieved, SignedDuration::ZERO);
        } else if late.is_some() {
            memory.unhealthy_for += elapsed;
        }
        memory.failing_since = failed.as_ref().map(|_| memory.failing_since.unwrap_or(*now));
        let has_lasted = memory.failing_since.is_some_and(|since| now.duration_since(since) >= FAILURE_DELAY);
        match (failed, late) {
            (Some(why), _) if has_lasted => Health::Failed(why),
            (_, Some(why)) if memory.unhealthy_for.unsigned_abs() >= rollout.deadline() => {
                Health::Failed(format!(
                    "{why}, with no progress for {:#}",
                    SignedDuration::from_secs(rollout.deadline().as_secs().cast_signed())
                ))
            }
            (failed, late) => failed.or(late).or(running).map_or(if_well, Health::Waiting),
        }
    }

    /// The changed objects in reached members that a rollback cannot take back, or for `Undo::Leave`, would not.
    fn lasting(&self, undo: Undo) -> Vec<String> {
        let is_it = |object: &&Object| {
            let is_unknown = object.staging.stable.is_none()
                && object.change(self.release).is_some_and(|change| change.new_since.is_none());
            let own = if is_unknown && object.staging.undo == Undo::Revert {
                Undo::Halt
            } else {
                object.staging.undo
            };
            own == undo && object.verdicts.keys().any(|name| self.release.reached.contains(name))
        };
        self.changed().filter(is_it).map(Object::name).collect()
    }

    fn fail(&mut self, why: String) {
        let lasting = self.lasting(Undo::Halt);
        if self.seen.rollout.rolls_back() && lasting.is_empty() {
            return self.undo(why);
        }
        if self.release.report.phase == Phase::Halted {
            return;
        }
        let not_undone = match self.seen.rollout.rolls_back() {
            true => format!(
                " It is not rolled back, because the change to {} cannot be undone.",
                name_some(&lasting)
            ),
            false => String::new(),
        };
        let advice = "It goes on if its members recover. `federate rollout abort` rolls back what it can.";
        self.report(Phase::Halted, format!("It has failed: {why}.{not_undone} {advice}"));
        self.release.failure = Some(why);
    }

    fn undo(&mut self, why: String) {
        self.report(Phase::RollingBack, format!("It has failed: {why}."));
        (self.release.undone, self.release.failure) = (true, Some(why));
    }

    fn follow_rollback(&mut self) {
        if self.release.report.phase == Phase::RolledBack {
            return;
        }
        let why = self.release.failure.clone().unwrap_or_default();
        match self.judge() {
            Health::Failed(cause) if self.release.report.phase != Phase::Halted => {
                self.report(
                    Phase::Halted,
                    format!("It has failed: {why}. Its rollback has failed too: {cause}."),
                );
            }
            Health::Failed(_) | Health::Waiting(_) | Health::Unknown => {}
            Health::Healthy => {
                let left = [self.lasting(Undo::Halt), self.lasting(Undo::Leave)].concat();
                let left = if left.is_empty() {
                    String::new()
                } else {
                    format!(" The change to {} cannot be undone, and stays.", name_some(&left))
                };
                self.report(
                    Phase::RolledBack,
                    format!("It has failed: {why}. Its members are back at the stable release.{left}"),
                );
            }
        }
    }

    /// Whether the release cannot begin, because a misspelt canary must not send it to production first.
    fn lacks_first_wave(&self, waves: &[Wave]) -> bool {
        waves.len() > 1
            && self.release.reached.is_empty()
            && !self.seen.members.iter().any(|member| member.wave.as_ref() == Some(&waves[0].name))
    }

    /// With every reached member healthy: reaches more members, waits, or completes the release.
    fn advance(&mut self) {
        let (concerned, waves) = (self.concerned(), self.seen.rollout.all_waves());
        let offline =
            Vec::from_iter(concerned.iter().filter(|member| !member.is_online).map(|member| &member.name));
        let is_in = |member: &Member, wave: &Wave| member.wave.as_ref() == Some(&wave.name);
        if let Some(unknown) = concerned.iter().find(|member| member.is_online && member.wave.is_none()) {
            return self
                .wait(Phase::Progressing, format!("the labels of {} have yet to be read", unknown.name));
        }
        if self.lacks_first_wave(&waves) {
            return self
                .wait(Phase::Progressing, format!("its first wave, {}, selects no member", waves[0].name));
        }
        if offline.len() * 2 > concerned.len() && !offline.is_empty() {
            return self.wait(
                Phase::Progressing,
                format!("most of its members are offline or paused: {}", name_some(&offline)),
            );
        }
        for wave in &waves {
            let members = Vec::from_iter(concerned.iter().copied().filter(|member| is_in(member, wave)));
            let has_begun = members.iter().any(|member| self.release.reached.contains(&member.name));
            let is_passed = self.release.passed.contains(&wave.name);
            if members.is_empty() {
                continue;
            }
            let id = &self.release.report.id;
            let is_promoted =
                self.seen.promoted.iter().any(|entry| entry == id || *entry == format!("{id}/{}", wave.name));
            if wave.approval && !is_promoted && !self.release.entered.contains(&wave.name) {
                return self.report(
                    Phase::AwaitingApproval,
                    format!("The wave {} waits for `federate rollout promote`.", wave.name),
                );
            }
            self.release.entered.insert(wave.name.clone());
            let waiting = members
                .iter()
                .copied()
                .filter(|member| member.is_online && !self.release.reached.contains(&member.name));
            let waiting = Vec::from_iter(waiting);
            if !waiting.is_empty() {
                // A member that has come back, or has been moved to this wave, has yet to soak.
                self.release.passed.remove(&wave.name);
                return self.reach(waiting, wave.name == waves[0].name);
            }
            if self.release.reached.is_empty() {
                return self.wait(
                    Phase::Progressing,
                    format!("every member of its first wave, {}, is offline or paused", wave.name),
                );
            }
            if !is_passed && has_begun && !self.has_soaked(wave) {
                return;
            }
            self.release.passed.insert(wave.name.clone());
        }
        self.release.completing = true;
        self.report(
            Phase::Progressing,
            "Every wave has ended, and it is being stored as the stable release.".into(),
        );
    }

    fn has_soaked(&mut self, wave: &Wave) -> bool {
        let now = self.seen.now;
        // A time is stored in whole seconds, so it is rounded up.
        let ends = || {
            Time(
                jiff::Timestamp::from_second(now.as_second() + 1 + wave.soak_time().as_secs().cast_signed())
                    .unwrap_or(now),
            )
        };
        if wave.soak_time().is_zero() || self.release.report.soak_ends.take_if(|ends| ends.0 <= now).is_some()
        {
            return true;
        }
        self.release.report.soak_ends.get_or_insert_with(ends);
        self.report(Phase::Soaking, format!("The wave {} is healthy, and must stay so.", wave.name));
        false
    }

    /// Members that are unwell go first, since the release may be their fix. Those with no pods go last, since they prove
    /// nothing. If the first wave has run no pod of a changed workload, one member tries that workload before the others.
    fn reach(&mut self, mut members: Vec<&Member>, is_first_wave: bool) {
        members.sort_by_cached_key(|member| {
            let verdicts =
                Vec::from_iter(self.changed().filter_map(|object| object.conditions.get(&member.name)));
            (verdicts.iter().all(|(is_well, _)| *is_well), verdicts.iter().all(|(_, has_pods)| !has_pods))
        });
        let has_pods_in =
            |object: &Object, name: &str| object.conditions.get(name).is_some_and(|(_, has_pods)| *has_pods);
        let is_untried = |object: &&Object| {
            !is_first_wave && !self.release.reached.iter().any(|name| has_pods_in(object, name))
        };
        let untried = Vec::from_iter(self.changed().filter(is_untried));
        if let Some(first) =
            members.iter().find(|member| untried.iter().any(|object| has_pods_in(object, &member.name)))
        {
            members = vec![first];
        }
        members.truncate(self.seen.rollout.max_clusters.map_or(usize::MAX, |most| most as usize));
        let batch = Names::from_iter(members.iter().map(|member| member.name.clone()));
        self.release.reached.extend(batch.iter().cloned());
        self.report(
            Phase::Progressing,
            format!("It waits for {} to be healthy on it.", name_some(&Vec::from_iter(&batch))),
        );
        self.release.batch = batch;
    }

    fn describe_waves(&mut self) {
        let (concerned, release) = (self.concerned(), &*self.release);
        let (waves, mut is_present) = (self.seen.rollout.all_waves(), true);
        let is_held = release.report.phase == Phase::Progressing && self.lacks_first_wave(&waves);
        let describe = |wave: Wave| {
            let members = concerned.iter().filter(|member| member.wave.as_ref() == Some(&wave.name));
            let names = Vec::from_iter(members.map(|member| &member.name));
            let has_begun = names.iter().any(|name| release.reached.contains(*name));
            let state = match () {
                () if is_held => "Waiting".into(),
                () if release.undone && has_begun => format!("{:?}", release.report.phase),
                () if release.passed.contains(&wave.name) && has_begun => "Done".into(),
                () if names.is_empty() || release.passed.contains(&wave.name) => "Skipped".into(),
                () if std::mem::take(&mut is_present) && !release.undone => {
                    format!("{:?}", release.report.phase)
                }
                () => "Waiting".into(),
            };
            (wave.name != Wave::REST || !names.is_empty()).then(|| WaveStatus {
                members: name_some(&names),
                name: wave.name,
                state,
            })
        };
        self.release.report.waves = waves.into_iter().filter_map(describe).collect();
    }
}
