//! Repeats a request in the background while a test does something else.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

const PAUSE: Duration = Duration::from_millis(20);

/// Each request's start, and its answer or failure.
pub struct Outcomes(pub Vec<(Instant, Result<String, String>)>);

impl Outcomes {
    #[track_caller]
    pub fn assert_no_failure(&self, what: &str) {
        let since_start = |time: &Instant| *time - self.0[0].0;
        let failures = Vec::from_iter(
            self.0.iter().filter_map(|(time, outcome)| Some((since_start(time), outcome.as_ref().err()?))),
        );
        assert!(
            failures.is_empty(),
            "{} of {} {what} failed: {:?}",
            failures.len(),
            self.0.len(),
            &failures[..failures.len().min(10)]
        );
        assert!(self.0.len() > 20, "only {} {what} were made", self.0.len());
        println!("{} {what}, and none failed", self.0.len());
    }
}

/// Ends the requests, also when the test panics.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Makes one `request` after another until `work` is done.
pub fn during(mut request: impl FnMut() -> Result<String, String> + Send, work: impl FnOnce()) -> Outcomes {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let client = scope.spawn(|| {
            let mut outcomes = Vec::new();
            while !is_done.load(Ordering::Relaxed) {
                outcomes.push((Instant::now(), request()));
                std::thread::sleep(PAUSE);
            }
            outcomes
        });
        let stop = Stop(&is_done);
        work();
        drop(stop);
        Outcomes(client.join().unwrap())
    })
}
