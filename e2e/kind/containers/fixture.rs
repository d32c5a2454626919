//! The program that the tests on kind run in pods.
//!
//! On port 8080, `/` answers with the node's name and `$VERSION`, and `/data` stores a text in the directory `/data`. If
//! `/tls` has a certificate, port 8443 is an admission webhook that refuses objects named `forbidden`. Given an
//! address, it is a client instead, and prints what `/` answers there.

use std::{io::Write, path::Path, sync::Arc, time::Duration};

use anyhow::Result;
use axum::{
    Router,
    http::header::CONTENT_TYPE,
    routing::{get, post},
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use rustls::{
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

fn review(body: &str) -> String {
    let request = &serde_json::from_str::<Value>(body).unwrap_or_default()["request"];
    let status = json!({"message": "the fixture forbids that name"});
    let response =
        json!({"uid": request["uid"], "allowed": request["name"] != "forbidden", "status": status});
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).to_string()
}

async fn serve_webhook() -> Result<()> {
    if !Path::new("/tls").exists() {
        return std::future::pending().await;
    }
    let (certificate, key) =
        (CertificateDer::from_pem_file("/tls/tls.crt")?, PrivateKeyDer::from_pem_file("/tls/tls.key")?);
    let config = rustls::ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)?;
    let (acceptor, listener) =
        (tokio_rustls::TlsAcceptor::from(Arc::new(config)), TcpListener::bind("0.0.0.0:8443").await?);
    let routes = Router::new()
        .route("/", post(async |body: String| ([(CONTENT_TYPE, "application/json")], review(&body))));
    loop {
        let (handshake, service) =
            (acceptor.accept(listener.accept().await?.0), TowerToHyperService::new(routes.clone()));
        tokio::spawn(async {
            let connection = hyper::server::conn::http1::Builder::new()
                .serve_connection(TokioIo::new(handshake.await?), service);
            anyhow::Ok(connection.await?)
        });
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    if let Some(address) = std::env::args().nth(1) {
        let mut socket = std::net::TcpStream::connect_timeout(&address.parse()?, Duration::from_secs(2))?;
        socket.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
        return Ok(std::io::copy(&mut socket, &mut std::io::stdout()).map(drop)?);
    }
    let identity = ["NODE", "VERSION"].map(|name| std::env::var(name).unwrap_or_default()).join(" ");
    let read = async || std::fs::read_to_string("/data/text").map_err(|error| error.to_string());
    let write = async |text: String| std::fs::write("/data/text", text).map_err(|error| error.to_string());
    let routes = Router::new().route("/", get(async move || identity)).route("/data", get(read).put(write));
    let (server, mut terminate) =
        (axum::serve(TcpListener::bind("0.0.0.0:8080").await?, routes), signal(SignalKind::terminate())?);
    tokio::select! {
        result = server.into_future() => Ok(result?),
        result = serve_webhook() => result,
        _ = terminate.recv() => Ok(()),
    }
}
