//! The gateway's connections, in front of a scripted hub.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::stream;
use http_body_util::BodyExt;
use hyper::{client::conn::http2::SendRequest, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{CertificateParams, CertifiedIssuer, KeyPair};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::{TlsAcceptor, TlsConnector, client::TlsStream};

use crate::{
    Files, Gateway,
    limits::{IDLE_TIMEOUT, MAX_HEADER_BYTES, MAX_UNAUTHENTICATED},
    reply::{self, Body},
};

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority() -> Authority {
    let mut params = CertificateParams::default();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn issue(authority: &Authority) -> (rcgen::Certificate, KeyPair) {
    let (mut params, key) =
        (CertificateParams::new(["localhost".to_owned()]).unwrap(), KeyPair::generate().unwrap());
    params.distinguished_name.push(rcgen::DnType::CommonName, "kim");
    (params.signed_by(&key, authority).unwrap(), key)
}

fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

struct Setup {
    authority: Authority,
    files: Files,
    hub: kube::Config,
    _dir: tempfile::TempDir,
}

impl Setup {
    /// The hub answers `/endless` without end, and anything else with the user that it was told.
    async fn new() -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let (authority, dir) = (authority(), tempfile::tempdir().unwrap());
        let ((certificate, key), proxy) = (issue(&authority), issue(&self::authority()));
        let file = |name: &str, text: String| {
            std::fs::write(dir.path().join(name), text).unwrap();
            dir.path().join(name)
        };
        let files = Files {
            certificate: file("tls.crt", certificate.pem()),
            key: file("tls.key", key.serialize_pem()),
            client_authorities: file("ca.crt", authority.pem()),
            proxy_certificate: file("proxy.crt", proxy.0.pem()),
            proxy_key: file("proxy.key", proxy.1.serialize_pem()),
        };
        let tls =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        let tls = tls.with_no_client_auth().with_single_cert(vec![certificate.into()], key.into()).unwrap();
        let (tls, listener) =
            (TlsAcceptor::from(Arc::new(tls)), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let mut hub =
            kube::Config::new(format!("https://{}", listener.local_addr().unwrap()).parse().unwrap());
        (hub.root_cert, hub.tls_server_name) =
            (Some(vec![authority.der().to_vec()]), Some("localhost".into()));
        let answer = async |request: http::Request<_>| {
            let user = request.headers().get("x-remote-user").map(|user| user.to_str().unwrap());
            let is_endless = request.uri() == "/endless";
            Ok::<_, Infallible>(if is_endless {
                reply::streamed(stream::repeat(Ok(vec![0; 16 << 10])))
            } else {
                reply::json(&user)
            })
        };
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let io = TokioIo::new(tls.accept(socket).await.unwrap());
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new().serve_connection(io, service_fn(answer)),
                );
            }
        });
        Self { authority, files, hub, _dir: dir }
    }

    async fn start(&self) -> (Gateway, SocketAddr) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        (Gateway::start(listener, self.files.clone(), self.hub.clone()).unwrap(), address)
    }

    async fn connect(&self, address: SocketAddr, protocol: &str) -> TlsStream<TcpStream> {
        let (mut roots, (certificate, key)) = (RootCertStore::empty(), issue(&self.authority));
        roots.add(self.authority.der().clone()).unwrap();
        let config =
            ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        let mut config = config
            .with_root_certificates(roots)
            .with_client_auth_cert(vec![certificate.into()], key.into())
            .unwrap();
        config.alpn_protocols = vec![protocol.into()];
        let socket = TcpStream::connect(address).await.unwrap();
        TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), socket).await.unwrap()
    }

    async fn client(&self, address: SocketAddr) -> SendRequest<Body> {
        let io = TokioIo::new(self.connect(address, "h2").await);
        let (client, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), io).await.unwrap();
        tokio::spawn(connection);
        client
    }
}

async fn send(client: &mut SendRequest<Body>, path: &str) -> http::Response<hyper::body::Incoming> {
    client
        .send_request(http::Request::get(format!("https://localhost{path}")).body(Body::default()).unwrap())
        .await
        .unwrap()
}

async fn user(client: &mut SendRequest<Body>) -> Bytes {
    send(client, "/api").await.collect().await.unwrap().to_bytes()
}

#[tokio::test]
async fn neither_a_slow_reader_nor_strangers_keep_a_caller_out() {
    let setup = Setup::new().await;
    let (_gateway, address) = setup.start().await;
    let (mut slow, mut other) = (setup.client(address).await, setup.client(address).await);
    let mut unread = send(&mut slow, "/endless").await;
    assert_eq!([user(&mut slow).await, user(&mut other).await], ["\"kim\""; 2]);

    let mut oldest = TcpStream::connect(address).await.unwrap();
    let mut strangers = Vec::new();
    for _ in 0..MAX_UNAUTHENTICATED {
        strangers.push(TcpStream::connect(address).await.unwrap());
        tokio::task::yield_now().await;
    }
    assert_eq!(user(&mut setup.client(address).await).await, "\"kim\"");
    assert!(
        matches!(oldest.try_read(&mut [0]), Ok(0))
            || oldest.read(&mut [0]).await.is_ok_and(|count| count == 0)
    );
    assert_eq!(user(&mut other).await, "\"kim\"");
    assert!(unread.frame().await.unwrap().is_ok());
}

#[tokio::test]
async fn large_headers_are_refused_and_an_idle_connection_is_closed() {
    let setup = Setup::new().await;
    let (_gateway, address) = setup.start().await;
    let (mut large, mut answer) = (setup.connect(address, "http/1.1").await, [0; 12]);
    let head = format!("GET /api HTTP/1.1\r\nX: {}", "x".repeat(MAX_HEADER_BYTES as usize));
    large.write_all(&head.as_bytes()[..MAX_HEADER_BYTES as usize]).await.unwrap();
    large.read_exact(&mut answer).await.unwrap();
    assert_eq!(&answer, b"HTTP/1.1 431");

    let mut idle = setup.connect(address, "http/1.1").await;
    idle.write_all(b"GET /api HTTP/1.1\r\n\r\nGET /api HTTP/1.1\r\nX: ").await.unwrap();
    idle.read_exact(&mut answer).await.unwrap();
    tokio::time::pause();
    let started = tokio::time::Instant::now();
    let _ = idle.read_to_end(&mut Vec::new()).await;
    assert!(started.elapsed() > IDLE_TIMEOUT - Duration::from_secs(5), "{:?}", started.elapsed());
}

#[tokio::test]
async fn a_new_authority_revokes_certificates_on_open_connections() {
    let setup = Setup::new().await;
    let (_gateway, address) = setup.start().await;
    let mut client = setup.client(address).await;
    assert_eq!(user(&mut client).await, "\"kim\"");
    std::fs::write(&setup.files.client_authorities, authority().pem()).unwrap();
    let revoked = async {
        while send(&mut client, "/api").await.status() != 401 {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), revoked).await.unwrap();
}

#[tokio::test]
async fn a_proxy_certificate_that_is_also_a_users_is_refused() {
    let Setup { files, hub, _dir, .. } = Setup::new().await;
    let files = Files { proxy_certificate: files.certificate.clone(), proxy_key: files.key.clone(), ..files };
    let error = Gateway::start(TcpListener::bind("127.0.0.1:0").await.unwrap(), files, hub).err().unwrap();
    assert!(error.to_string().contains("must come from another authority"), "{error}");
}
