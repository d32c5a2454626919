//! The HTTP server behind `--listen`.

use std::{
    convert::Infallible,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    time::Duration,
};

use anyhow::anyhow;
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::net::TcpListener;

/// For a connection's one request and its answer. Prometheus gives up on a scrape after as long.
const DEADLINE: Duration = Duration::from_secs(10);
/// Far more than probes and scrapers need, and few beside the file descriptors that members need.
const MAX_CONNECTIONS: usize = 128;
const MAX_HEAD_BYTES: usize = 64 << 10;

/// Parses an address to listen on. `:PORT` is every address of the machine, IPv4 and IPv6.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let every = |port| {
        // An IPv6 socket takes IPv4 too, but a kernel may have no IPv6 at all.
        let has_ipv6 = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok();
        let ip = if has_ipv6 { IpAddr::from(Ipv6Addr::UNSPECIFIED) } else { Ipv4Addr::UNSPECIFIED.into() };
        SocketAddr::new(ip, port)
    };
    let port = text.strip_prefix(':').and_then(|port| port.parse().ok());
    port.map(every).or(text.parse().ok()).ok_or("write it as IP:PORT, or as :PORT for every address")
}

pub async fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    listener
        .map_err(|error| anyhow!("cannot listen on {address} ({error}); choose another address with {flag}"))
}

pub async fn serve(listener: TcpListener, routes: Router) -> Infallible {
    let answer = |socket, _| {
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes.clone()));
        async { drop(tokio::time::timeout(DEADLINE, connection).await) }
    };
    federate_client::accept(listener, MAX_CONNECTIONS, answer).await
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind;

    use axum::routing::get;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpStream,
    };

    use super::*;

    async fn is_closed(socket: &mut TcpStream) -> bool {
        socket
            .read(&mut [0])
            .await
            .map_or_else(|error| error.kind() == ErrorKind::ConnectionReset, |read| read == 0)
    }

    #[tokio::test]
    async fn a_port_alone_is_served_on_both_loopbacks() {
        let port = bind(address(":0").unwrap(), "--listen").await.unwrap();
        let number = port.local_addr().unwrap().port();
        TcpStream::connect((Ipv4Addr::LOCALHOST, number)).await.unwrap();
        if UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok() {
            TcpStream::connect((Ipv6Addr::LOCALHOST, number)).await.unwrap();
        }
        assert_eq!(address("[::1]:80"), Ok((Ipv6Addr::LOCALHOST, 80).into()));
        assert!([":", ":65536", "80", "localhost:80"].iter().all(|text| address(text).is_err()));
    }

    #[tokio::test]
    async fn idle_connections_are_capped_and_closed_and_keep_no_probe_out() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(listener, Router::new().route("/healthz", get(|| async { "ok\n" }))));
        let mut idle = Vec::new();
        for index in 0..MAX_CONNECTIONS * 2 {
            let mut socket = TcpStream::connect(address).await.unwrap();
            if index % 2 == 1 {
                socket.write_all(b"GET /healthz HTTP/1.1\r\nHost: ").await.unwrap();
            }
            idle.push(socket);
        }
        let (mut probe, mut answer) = (TcpStream::connect(address).await.unwrap(), String::new());
        probe.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n").await.unwrap();
        probe.read_to_string(&mut answer).await.unwrap();
        assert!(answer.starts_with("HTTP/1.1 200") && answer.ends_with("ok\n"), "{answer}");

        let (oldest, newest) = idle.split_at_mut(MAX_CONNECTIONS + 1);
        for socket in oldest {
            assert!(is_closed(socket).await);
        }
        assert!(
            newest
                .iter()
                .all(|socket| socket.try_read(&mut [0]).is_err_and(|e| e.kind() == ErrorKind::WouldBlock))
        );
        tokio::time::pause();
        tokio::time::advance(DEADLINE).await;
        tokio::time::resume();
        for socket in newest {
            assert!(tokio::time::timeout(DEADLINE / 2, is_closed(socket)).await.unwrap());
        }
    }
}
