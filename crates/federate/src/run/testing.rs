//! Environment variables for the end-to-end tests. They are no part of the command line's interface.

use anyhow::{Result, anyhow};
use axum::{
    Router,
    extract::{Path, State},
    http::StatusCode,
    routing::get,
};
use federate_core::Timers;

use super::{Current, duration};

/// Shortens timers, as in `lease=9s,watch=5s,cloud=1s`.
const TIMERS: &str = "FEDERATE_TEST_TIMERS";
/// If this is set, `--listen` also serves `/progress`. That lists objects' names, with no authentication.
const PROGRESS: &str = "FEDERATE_TEST_PROGRESS";

pub fn timers() -> Result<Timers> {
    parse_timers(&std::env::var(TIMERS).unwrap_or_default())
        .map_err(|why| anyhow!("{TIMERS} is not valid: {why}"))
}

fn parse_timers(text: &str) -> Result<Timers, String> {
    let mut timers = Timers::DEFAULT;
    for setting in text.split_terminator(',') {
        match setting.split_once('=') {
            Some(("lease", value)) => timers.lease = duration(value)?,
            Some(("watch", value)) => timers.watch = Some(duration(value)?),
            Some(("cloud", value)) => timers.cloud = duration(value)?,
            Some(("maintenance", value)) => timers.maintenance = duration(value)?,
            _ => {
                return Err("give NAME=TIME for lease, watch, cloud or maintenance".into());
            }
        }
    }
    Ok(timers)
}

pub fn routes() -> Router<Current> {
    if std::env::var_os(PROGRESS).is_none() {
        return Router::new();
    }
    let report = |State(controller): State<Current>, Path(namespace): Path<String>| async move {
        let report = controller.borrow().as_ref().and_then(|controller| controller.progress(&namespace));
        report.map(|report| report.to_string()).ok_or(StatusCode::SERVICE_UNAVAILABLE)
    };
    let passes = |State(controller): State<Current>| async move {
        let controller = controller.borrow().clone();
        if let Some(controller) = controller {
            controller.make_passes().await;
        }
    };
    Router::new()
        .route("/progress/namespaces/{namespace}", get(report))
        .route("/progress/passes", get(passes))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn only_the_named_timers_change() {
        assert_eq!(parse_timers(""), Ok(Timers::DEFAULT));
        let short =
            Timers { lease: Duration::from_secs(9), watch: Some(Duration::from_secs(5)), ..Timers::DEFAULT };
        assert_eq!(parse_timers("lease=9s,watch=5s"), Ok(short));
        for text in ["lease", "lease=0s", "other=1s"] {
            assert!(parse_timers(text).is_err(), "{text}");
        }
    }
}
