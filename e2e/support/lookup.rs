//! Asks a DNS server.

use std::{
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    time::Duration,
};

use hickory_proto::{
    op::{Message, Query},
    rr::{Name, RecordType},
};

/// The answer's records in order, addresses sorted, or the response code if there are none. `None` if the
/// server does not answer.
pub fn ask(server: SocketAddr, name: &str, type_: RecordType) -> Option<Vec<String>> {
    let mut query = Message::query();
    query.add_query(Query::query(Name::from_ascii(format!("{name}.")).ok()?, type_));
    // An external federation's server may be elsewhere, where loopback cannot send.
    let source = if server.ip().is_loopback() { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
    let socket = UdpSocket::bind((source, 0)).ok()?;
    socket.set_read_timeout(Some(Duration::from_secs(10))).ok()?;
    // Connected, it hears at once that nobody listens.
    socket.connect(server).ok()?;
    socket.send(&query.to_vec().ok()?).ok()?;
    let mut buffer = [0; 4096];
    let length = socket.recv(&mut buffer).ok()?;
    let answer = Message::from_vec(&buffer[..length]).ok()?;
    if answer.answers.is_empty() {
        return Some(vec![format!("{:?}", answer.metadata.response_code).to_uppercase()]);
    }
    Some(sorted(answer.answers.iter().map(|record| record.data.to_string()).collect()))
}

/// Puts addresses in order, after any aliases.
pub fn sorted(mut records: Vec<String>) -> Vec<String> {
    records.sort_by_key(|record| record.parse::<std::net::IpAddr>().ok());
    records
}
