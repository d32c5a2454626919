//! Opens a TCP connection as a client of an API server would, through the environment's proxy, and joins two streams.

use std::{error::Error as StdError, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Uri};
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use kube::client::ConfigExt;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy, split};
use tower::ServiceExt;

use crate::{Error, kubeconfig};

/// How long the last bytes get to leave, once one side of a splice has ended.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection, or a tunnel through a proxy.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// Connects to the host and port of an `https` URL. It has no deadline, and starts no TLS.
pub async fn dial(url: &Uri) -> Result<Box<dyn Socket>, Error> {
    let proxy = kubeconfig::proxy_for(url).map_err(|error| Error::Unreachable(error.to_string()))?;
    let through = proxy.as_ref().and_then(Uri::host).map(|host| format!(" (through the proxy {host})"));
    connect(url.clone(), proxy).await.map_err(|error| {
        let causes = std::iter::successors(Some(&*error as &dyn StdError), |cause| (*cause).source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        Error::Unreachable(cause + &through.unwrap_or_default())
    })
}

async fn connect(url: Uri, proxy: Option<Uri>) -> Result<Box<dyn Socket>, tower::BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let Some(proxy) = proxy else { return Ok(Box::new(tcp.oneshot(url).await?.into_inner())) };
    let user =
        proxy.authority().and_then(|authority| authority.as_str().rsplit_once('@')).map(|(user, _)| {
            let (name, password) = user.split_once(':').unwrap_or((user, ""));
            [name, password].map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned())
        });
    Ok(match proxy.scheme_str() {
        Some("http") => Box::new(TokioIo::new(with_user(Tunnel::new(proxy, tcp), user)?.oneshot(url).await?)),
        Some("https") => {
            let tls = kube::Config::new(proxy.clone()).rustls_https_connector_with_connector(tcp)?;
            Box::new(TokioIo::new(with_user(Tunnel::new(proxy, tls), user)?.oneshot(url).await?))
        }
        _ => {
            let socks = user
                .into_iter()
                .fold(SocksV5::new(proxy, tcp), |socks, [name, password]| socks.with_auth(name, password));
            Box::new(TokioIo::new(socks.oneshot(url).await?))
        }
    })
}

fn with_user<C>(tunnel: Tunnel<C>, user: Option<[String; 2]>) -> Result<Tunnel<C>, tower::BoxError> {
    let Some(user) = user else { return Ok(tunnel) };
    Ok(tunnel.with_auth(HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(user.join(":"))))?))
}

/// Copies both ways until either side ends, as an API server's own proxy does.
pub async fn splice(one: impl AsyncRead + AsyncWrite, other: impl AsyncRead + AsyncWrite) {
    let ((mut from_one, mut to_one), (mut from_other, mut to_other)) = (split(one), split(other));
    tokio::select! {
        _ = copy(&mut from_one, &mut to_other) => {}
        _ = copy(&mut from_other, &mut to_one) => {}
    }
    let _ =
        tokio::time::timeout(CLOSE_TIMEOUT, async { tokio::join!(to_one.shutdown(), to_other.shutdown()) })
            .await;
}
