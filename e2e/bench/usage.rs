//! What a process has used, as Linux accounts for it.

use std::time::Duration;

use anyhow::{Context, Result};

/// User and system time of all its threads since it started, to the clock tick (usually 10 ms).
pub fn cpu_time(pid: u32) -> Result<Duration> {
    let stat = read(pid, "stat")?;
    // The second field is the program's name, which may hold spaces. utime and stime are the 14th and 15th.
    let mut fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11);
    let mut ticks = || fields.next().and_then(|field| field.parse::<u64>().ok());
    let (user, system) = ticks().zip(ticks()).context("/proc gives no CPU time")?;
    Ok(Duration::from_secs_f64((user + system) as f64 / rustix::param::clock_ticks_per_second() as f64))
}

/// The most memory that it has had resident since it started, in KiB.
pub fn peak_memory(pid: u32) -> Result<u64> {
    let status = read(pid, "status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    peak.and_then(|number| number.trim().parse().ok()).context("/proc gives no peak memory")
}

fn read(pid: u32, file: &str) -> Result<String> {
    let path = format!("/proc/{pid}/{file}");
    std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))
}
