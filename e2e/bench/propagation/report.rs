//! The figures of one run, as a table.

use std::{fmt, time::Duration};

use super::{
    phase::Load,
    route::Route,
    workload::{self, REPLICAS, WRITERS},
};
use crate::writes::Tally;

const MAX_RATIO_TO_BARE: f64 = 1.5;
const MAX_HUB_WRITES: u64 = 3;

pub struct Report {
    pub objects: usize,
    pub members: usize,
    pub floor: (Load, Tally),
    pub bare: (Load, Tally),
    pub federate: (Load, Tally),
    /// Shortest first, and not empty.
    pub floor_edits: Vec<Duration>,
    /// Likewise.
    pub federate_edits: Vec<Duration>,
    /// The controller's, for the load.
    pub cpu: Duration,
    /// The controller's, in KiB.
    pub peak_memory: u64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = workload::deployment(&Route::Federate.key(0), REPLICAS).to_string().len();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        writeln!(
            f,
            "{} paused Deployments of {bytes} bytes, {} members, {WRITERS} writers, {} edits, {cores} cores\n",
            self.objects,
            self.members,
            self.federate_edits.len(),
        )?;
        row(f, "", ["floor", "bare sequence", "federate"].map(|title| Some(title.to_owned())))?;
        self.times(f)?;
        self.costs(f)?;
        let writes = &self.federate.1;
        writeln!(f, "\nWrites to the hub with federate:\n{}To the members:\n{}", writes.hub, writes.members)?;
        self.targets(f)
    }
}

impl Report {
    fn columns(&self) -> [&(Load, Tally); 3] {
        [&self.floor, &self.bare, &self.federate]
    }

    fn times(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let copies = self.columns().map(|(load, _)| Some(load.copies));
        let statuses = self.columns().map(|(load, _)| load.statuses);
        for (title, times) in
            [("Until every copy exists", copies), ("Until every status is written", statuses)]
        {
            row(f, title, times.map(|time| Some(format!("{:.2} s", time?.as_secs_f64()))))?;
            row(f, "  to the floor", times.map(|time| ratio(time, copies[0])))?;
            row(f, "  to the bare sequence", times.map(|time| ratio(time, times[1])))?;
        }
        for (title, percent) in [("One edit reaches all, median", 50), ("One edit reaches all, p95", 95)] {
            let times =
                [percentile(&self.floor_edits, percent), None, percentile(&self.federate_edits, percent)];
            row(f, title, times.map(|time| Some(format!("{:.1} ms", time?.as_secs_f64() * 1e3))))?;
            row(f, "  to the floor", times.map(|time| ratio(time, times[0])))?;
        }
        Ok(())
    }

    fn costs(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let copies = self.objects * self.members;
        let per = |writes: u64, things: usize| Some(format!("{:.3}", writes as f64 / things as f64));
        row(f, "Hub writes per object", self.columns().map(|(_, w)| per(w.hub.total(), self.objects)))?;
        row(f, "Member writes per copy", self.columns().map(|(_, w)| per(w.members.total(), copies)))?;
        let cpu = self.cpu.as_secs_f64();
        let controller = [
            ("Controller CPU", format!("{cpu:.2} s")),
            ("  per copy", format!("{:.2} ms", cpu * 1e3 / copies as f64)),
            ("Controller peak memory", format!("{:.1} MiB", self.peak_memory as f64 / 1024.0)),
        ];
        controller.into_iter().try_for_each(|(title, cell)| row(f, title, [None, None, Some(cell)]))
    }

    fn targets(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = |is_met| if is_met { "met   " } else { "MISSED" };
        let ((bare, _), (federate, writes)) = (&self.bare, &self.federate);
        let times = [
            ("copy", Some((federate.copies, bare.copies))),
            ("status", federate.statuses.zip(bare.statuses)),
        ];
        for (what, times) in times {
            let is_met = times.is_some_and(|(ours, bare)| ours <= bare.mul_f64(MAX_RATIO_TO_BARE));
            writeln!(
                f,
                "{}  every {what} within {MAX_RATIO_TO_BARE}× the bare sequence's time",
                verdict(is_met)
            )?;
        }
        let is_met = writes.hub.total() <= MAX_HUB_WRITES * self.objects as u64;
        writeln!(
            f,
            "{}  at most {MAX_HUB_WRITES} hub writes per object, the user's included",
            verdict(is_met)
        )
    }
}

fn row(f: &mut fmt::Formatter<'_>, title: &str, cells: [Option<String>; 3]) -> fmt::Result {
    let [floor, bare, federate] = cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned()));
    writeln!(f, "{title:<30}{floor:>10}{bare:>16}{federate:>12}")
}

fn ratio(time: Option<Duration>, base: Option<Duration>) -> Option<String> {
    Some(format!("{:.2}×", time?.div_duration_f64(base?)))
}

/// By nearest rank.
fn percentile(sorted: &[Duration], percent: usize) -> Option<Duration> {
    sorted.get((sorted.len() * percent).div_ceil(100).checked_sub(1)?).copied()
}
