//! What the tests of the clouds share.

use std::time::{Duration, Instant};

use axum::Router;
use federate_dns::{Change, Error, Kind, Provider, RecordSet, ZoneChoice};
use tokio::net::TcpListener;

/// Serves on loopback until the test ends, and returns the URL.
pub async fn serve(router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, router).await });
    url
}

/// A server that takes requests and never answers.
pub async fn silent_server() -> String {
    serve(Router::new().fallback(std::future::pending::<()>)).await
}

pub async fn assert_unavailable_in_time(provider: &dyn Provider) {
    let start = Instant::now();
    let listed = provider.list().await;
    assert!(matches!(listed, Err(Error::Unavailable(_))), "{listed:?}");
    assert!(start.elapsed() < Duration::from_secs(10));
}

/// The zone with this apex, and a suffix below it.
pub fn named(apex: &str) -> ZoneChoice {
    ZoneChoice { id: None, name: Some(apex.parse().unwrap()), suffix: format!("fed.{apex}").parse().unwrap() }
}

/// The zone with this id, and a suffix below this apex.
pub fn with_id(id: &str, apex: &str) -> ZoneChoice {
    ZoneChoice { id: Some(id.into()), name: None, ..named(apex) }
}

pub fn add(name: &str, kind: Kind, values: impl IntoIterator<Item = impl AsRef<str>>) -> Change {
    let set = RecordSet::read(name.parse().unwrap(), kind, 30, values);
    Change { name: set.name.clone(), remove: vec![], add: vec![set] }
}

pub fn add_address(name: &str) -> [Change; 1] {
    [add(name, Kind::A, ["192.0.2.1"])]
}

pub fn undo(change: &Change) -> Change {
    Change { name: change.name.clone(), remove: change.add.clone(), add: change.remove.clone() }
}

/// The name and kind of each set, but for the zone's own NS and SOA.
pub async fn kinds(provider: &dyn Provider) -> Vec<String> {
    let sets = provider.list().await.unwrap().into_iter().filter(|set| set.kind != Kind::Other);
    sets.map(|set| format!("{} {:?}", set.name, set.kind)).collect()
}

/// The text of the error with which listing fails, which must be [`Error::Misconfigured`].
pub async fn misconfiguration(provider: &dyn Provider) -> String {
    match provider.list().await {
        Err(Error::Misconfigured(text)) => text,
        other => panic!("{other:?}"),
    }
}
