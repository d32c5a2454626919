//! The figures of one run, as a table.

use std::{fmt, time::Duration};

use super::{
    phase::Load,
    route::Route,
    workload::{self, REPLICAS, WRITERS},
};
use crate::{verdict, writes::WriteCounts};

pub struct Report {
    pub objects: usize,
    pub members: usize,
    pub floor: (Load, WriteCounts),
    pub bare: Option<(Load, WriteCounts)>,
    pub federate: (Load, WriteCounts),
    /// Shortest first, and not empty.
    pub floor_edits: Vec<Duration>,
    /// Likewise.
    pub federate_edits: Vec<Duration>,
    /// The control plane's CPU time for the load, and its peak memory in KiB.
    pub usage: Option<(Duration, u64)>,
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
        row(f, "", ["floor", "bare sequence", "hub"].map(|title| Some(title.to_owned())))?;
        self.times(f)?;
        self.costs(f)?;
        let writes = &self.federate.1;
        writeln!(f, "\nWrites to the hub:\n{}To the members:\n{}", writes.hub, writes.members)?;
        self.targets(f)
    }
}

impl Report {
    fn columns(&self) -> [Option<&(Load, WriteCounts)>; 3] {
        [Some(&self.floor), self.bare.as_ref(), Some(&self.federate)]
    }

    fn times(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let copies = self.columns().map(|column| Some(column?.0.copies));
        let statuses = self.columns().map(|column| column?.0.statuses);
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
        row(
            f,
            "Hub writes per object",
            self.columns().map(|column| per(column?.1.hub.total(), self.objects)),
        )?;
        row(
            f,
            "Member writes per copy",
            self.columns().map(|column| per(column?.1.members.total(), copies)),
        )?;
        let Some((cpu, peak_memory)) = self.usage else { return Ok(()) };
        let cpu = cpu.as_secs_f64();
        let controller = [
            ("Controller CPU", format!("{cpu:.2} s")),
            ("  per copy", format!("{:.2} ms", cpu * 1e3 / copies as f64)),
            ("Controller peak memory", format!("{:.1} MiB", peak_memory as f64 / 1024.0)),
        ];
        controller.into_iter().try_for_each(|(title, cell)| row(f, title, [None, None, Some(cell)]))
    }

    fn targets(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ((load, writes), copies) = (&self.federate, (self.objects * self.members) as f64);
        let medians = percentile(&self.federate_edits, 50).zip(percentile(&self.floor_edits, 50));
        let figures = [
            (
                "× the floor until every copy exists",
                Some(load.copies.div_duration_f64(self.floor.0.copies)),
                2.0,
            ),
            (
                "× the bare sequence until every copy exists",
                self.bare.as_ref().map(|(bare, _)| load.copies.div_duration_f64(bare.copies)),
                1.15,
            ),
            ("× the floor for one edit", medians.map(|(ours, floor)| ours.div_duration_f64(floor)), 1.7),
            (" hub writes per object", Some(writes.hub.total() as f64 / self.objects as f64), 3.0),
            (" member writes per copy", Some(writes.members.total() as f64 / copies), 1.0),
            (" ms of CPU per copy", self.usage.map(|(cpu, _)| cpu.as_secs_f64() * 1e3 / copies), 0.35),
            (" MiB at the peak", self.usage.map(|(_, memory)| memory as f64 / 1024.0), 40.0),
        ];
        let mut known = figures.into_iter().filter_map(|(what, figure, most)| Some((what, figure?, most)));
        known.try_for_each(|(what, figure, most)| {
            writeln!(f, "{}  {figure:.3}{what} (at most {most})", verdict(figure <= most))
        })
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
