//! An HTTP proxy and a layer-4 balancer in one. It sends every CONNECT to one backend, and closes connections that idle.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::sleep,
};
use tokio_util::task::AbortOnDropHandle;

use crate::support::{block_on, runtime};

/// The only host that it serves. No resolver knows it, so nothing gets there without the proxy.
pub const HOST: &str = "tunnel.test";
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// `user:secret`.
const CREDENTIAL: &str = "Basic dXNlcjpzZWNyZXQ=";

pub struct State {
    pub backend: SocketAddr,
    /// Connections that were opened before this carry nothing more, and are not closed: a NAT has forgotten them.
    pub forgotten_at: Instant,
    pub opened: usize,
    pub last_opened: Instant,
}

pub struct Balancer {
    pub state: Arc<Mutex<State>>,
    address: SocketAddr,
    _task: AbortOnDropHandle<()>,
}

impl Balancer {
    pub fn start(backend: SocketAddr) -> Self {
        let now = Instant::now();
        let state = Arc::new(Mutex::new(State { backend, forgotten_at: now, opened: 0, last_opened: now }));
        let (listener, shared) =
            (block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap(), state.clone());
        let address = listener.local_addr().unwrap();
        let accept = async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(serve(client, shared.clone()));
            }
        };
        Self { state, address, _task: AbortOnDropHandle::new(runtime().spawn(accept)) }
    }

    pub fn proxy_url(&self) -> String {
        format!("http://user:secret@{}", self.address)
    }
}

async fn serve(mut client: TcpStream, state: Arc<Mutex<State>>) -> io::Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(client.read_u8().await?.into());
    }
    if !head.starts_with(&format!("CONNECT {HOST}:443 ")) || !head.contains(CREDENTIAL) {
        return client.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n").await;
    }
    let (backend, opened) = {
        let mut state = state.lock();
        (state.opened, state.last_opened) = (state.opened + 1, Instant::now());
        (state.backend, state.last_opened)
    };
    let mut server = TcpStream::connect(backend).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    let (mut up, mut down) = (vec![0; 16 << 10], vec![0; 16 << 10]);
    loop {
        let (read, bytes, to) = tokio::select! {
            read = client.read(&mut up) => (read, &up, &mut server),
            read = server.read(&mut down) => (read, &down, &mut client),
            () = sleep(IDLE_TIMEOUT) => return Ok(()),
        };
        if opened < state.lock().forgotten_at {
            return std::future::pending().await;
        }
        match read? {
            0 => return Ok(()),
            count => to.write_all(&bytes[..count]).await?,
        }
    }
}
