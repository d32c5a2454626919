//! A kubelet that runs `exec` on this machine and echoes `attach` and `port-forward`, since the sandbox's runs nothing.
//!
//! It speaks as much SPDY/3.1 as API servers and kubectl need. Streams are told apart by the order in which they are
//! opened, so no header is decompressed.

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    process::Command,
    sync::mpsc::{Sender, channel},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{block_on, runtime};

const SYN_STREAM: u32 = 0x8003_0001;
const SYN_REPLY: u32 = 0x8003_0002;
const PING: u32 = 0x8003_0006;
const FIN: u8 = 1;

/// Takes the place of a member's simulated kubelets until dropped.
pub struct Kubelet {
    socket: PathBuf,
    _task: AbortOnDropHandle<()>,
}

impl Kubelet {
    /// Commands run in `dir`.
    pub fn start(socket: PathBuf, dir: &Path) -> Self {
        std::fs::rename(&socket, socket.with_extension("aside")).unwrap();
        let identity = rcgen::generate_simple_self_signed([]).unwrap();
        let tls =
            rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls = TlsAcceptor::from(Arc::new(
            tls.with_single_cert(vec![identity.cert.into()], identity.signing_key.into()).unwrap(),
        ));
        let (listener, dir) = (block_on(async { UnixListener::bind(&socket).unwrap() }), dir.to_owned());
        let accept = async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(serve(stream, tls.clone(), dir.clone()));
            }
        };
        Self { socket, _task: AbortOnDropHandle::new(runtime().spawn(accept)) }
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        let _ = std::fs::rename(self.socket.with_extension("aside"), &self.socket);
    }
}

/// Reads a request's head, and returns its target.
async fn read_target(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await?);
    }
    Ok(String::from_utf8_lossy(&head).split(' ').nth(1).unwrap().to_owned())
}

/// A frame's first word, flags and content. The first word of a data frame is its stream.
type Frame = (u32, u8, Vec<u8>);

async fn read_frame(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Frame> {
    let (first, second) = (stream.read_u32().await?, stream.read_u32().await?);
    let mut content = vec![0; (second & 0xff_ffff) as usize];
    stream.read_exact(&mut content).await?;
    Ok((first, (second >> 24) as u8, content))
}

async fn write_frame(
    stream: &mut (impl AsyncWrite + Unpin),
    (first, flags, content): Frame,
) -> io::Result<()> {
    let second = (u32::from(flags) << 24) | content.len() as u32;
    stream.write_all(&[&first.to_be_bytes()[..], &second.to_be_bytes(), &content].concat()).await?;
    stream.flush().await
}

async fn serve(mut stream: UnixStream, tls: TlsAcceptor, dir: PathBuf) -> io::Result<()> {
    read_target(&mut stream).await?;
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    let mut stream = tls.accept(stream).await?;
    let target = read_target(&mut stream).await?;
    let params = Vec::from_iter(
        form_urlencoded::parse(target.split_once('?').unwrap_or_default().1.as_bytes()).into_owned(),
    );
    let is_forward = target.starts_with("/portForward/");
    let protocol = if is_forward { "portforward.k8s.io" } else { "v4.channel.k8s.io" };
    let head = format!(
        "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\nX-Stream-Protocol-Version: {protocol}\r\n\r\n"
    );
    stream.write_all(head.as_bytes()).await?;
    let ((mut reader, mut writer), (frames, mut outgoing)) = (tokio::io::split(stream), channel::<Frame>(16));
    let mut tasks = JoinSet::new();
    tasks.spawn(async move {
        while let Some(frame) = outgoing.recv().await
            && write_frame(&mut writer, frame).await.is_ok()
        {}
    });

    let asked =
        ["input", "output", "error"].into_iter().filter(|name| params.iter().any(|(key, _)| key == name));
    let roles = Vec::from_iter(["status"].into_iter().chain(asked));
    let (mut opened, mut input) = (Vec::new(), None);
    loop {
        match read_frame(&mut reader).await? {
            (SYN_STREAM, _, content) => {
                // An empty set of headers, in stored blocks of one zlib stream.
                let start: &[u8] = if opened.is_empty() { &[0x78, 1] } else { &[] };
                let reply =
                    [&content[..4], start, &[0, 4, 0, 0xfb, 0xff, 0, 0, 0, 0], &[0, 0, 0, 0xff, 0xff]]
                        .concat();
                let _ = frames.send((SYN_REPLY, 0, reply)).await;
                opened.push(u32::from_be_bytes(content[..4].try_into().unwrap()));
                if !is_forward && opened.len() == roles.len() {
                    let words = Vec::from_iter(
                        params.iter().filter(|(key, _)| key == "command").map(|(_, word)| &**word),
                    );
                    let words = if words.is_empty() { vec!["head", "-n1"] } else { words };
                    let mut command = Command::new(words[0]);
                    command.args(&words[1..]).current_dir(&dir).kill_on_drop(true);
                    let mut child =
                        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
                    input = child.stdin.take();
                    tasks.spawn(report(
                        child,
                        roles.iter().copied().zip(opened.clone()).collect(),
                        frames.clone(),
                    ));
                }
            }
            frame @ (PING, ..) => drop(frames.send(frame).await),
            (first, ..) if first >> 31 == 1 => {}
            frame if is_forward => drop(frames.send(frame).await),
            (stream, flags, content) if roles.get(1) == Some(&"input") && opened.get(1) == Some(&stream) => {
                if let Some(input) = &mut input {
                    let _ = input.write_all(&content).await;
                }
                input.take_if(|_| flags & FIN != 0);
            }
            _ => {}
        }
    }
}

/// Sends a command's output, and then its exit code.
async fn report(
    mut child: tokio::process::Child,
    streams: HashMap<&'static str, u32>,
    frames: Sender<Frame>,
) {
    let (mut output, mut buffer) = (child.stdout.take().unwrap(), vec![0; 32 << 10]);
    while let Ok(count @ 1..) = output.read(&mut buffer).await {
        let _ = frames.send((streams["output"], 0, buffer[..count].to_vec())).await;
    }
    let status = match child.wait().await.unwrap().code() {
        Some(0) => serde_json::json!({"status": "Success"}),
        code => serde_json::json!({
            "status": "Failure", "reason": "NonZeroExitCode",
            "details": {"causes": [{"reason": "ExitCode", "message": code.unwrap_or(1).to_string()}]},
        }),
    };
    for (role, stream) in streams {
        let content = if role == "status" { status.to_string().into_bytes() } else { Vec::new() };
        let _ = frames.send((stream, FIN, content)).await;
    }
}
