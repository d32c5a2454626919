//! Takes a new socket to the controller that its agent wants, and there through the TLS handshake.
//!
//! A balancer gives a connection to any controller, and may give all of one agent's to the same one. A controller that is
//! not the wanted one copies the bytes to that one, and cannot read them.

use std::{io, net::SocketAddr, sync::Arc};

use rustls::{
    ServerConfig,
    server::{Accepted, Acceptor},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::server::{StartHandshake, TlsStream};

use crate::{key::fingerprint, tls::Hints};

/// Goes before a connection that is passed on, so that it is never passed on again. No TLS record begins with it.
const RELAYED: u8 = 0;
/// An agent's ClientHello has under 2 KiB.
const MAX_HELLO_BYTES: usize = 16 << 10;

/// A socket whose ClientHello has been read.
pub struct Greeted {
    socket: TcpStream,
    accepted: Accepted,
    bytes: Vec<u8>,
    pub hints: Hints,
    pub is_relayed: bool,
}

pub async fn greet(mut socket: TcpStream) -> io::Result<Greeted> {
    socket.set_nodelay(true)?;
    let first = socket.read_u8().await?;
    let is_relayed = first == RELAYED;
    let (mut acceptor, mut bytes, mut parsed) = (Acceptor::default(), Vec::with_capacity(2048), 0);
    bytes.extend((!is_relayed).then_some(first));
    loop {
        while parsed < bytes.len() {
            parsed += acceptor.read_tls(&mut &bytes[parsed..])?;
            if let Some(accepted) = acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
                let hints = Hints::of(&accepted.client_hello());
                return Ok(Greeted { socket, accepted, bytes, hints, is_relayed });
            }
        }
        if bytes.len() > MAX_HELLO_BYTES || socket.read_buf(&mut bytes).await? == 0 {
            return Err(io::ErrorKind::InvalidData.into());
        }
    }
}

impl Greeted {
    /// Sends what has been read to another controller. Returns both sockets.
    pub async fn relay(self, peer: SocketAddr) -> io::Result<(TcpStream, TcpStream)> {
        let mut other = TcpStream::connect(peer).await?;
        other.set_nodelay(true)?;
        other.write_all(&[&[RELAYED], &self.bytes[..]].concat()).await?;
        Ok((self.socket, other))
    }

    /// Returns the stream, and the fingerprint of the key that the client has proved.
    pub async fn finish(self, config: Arc<ServerConfig>) -> io::Result<(TlsStream<TcpStream>, String)> {
        let stream = StartHandshake::from_parts(self.accepted, self.socket).into_stream(config).await?;
        let key = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).map(|key| fingerprint(key));
        Ok((stream, key.ok_or(io::ErrorKind::InvalidData)?))
    }
}
