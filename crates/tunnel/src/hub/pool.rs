//! Chooses among the connections that one member's agents hold to this controller for one purpose.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use kube::client::Body;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::session::{Failure, Session};

/// How long after the last connection has ended a request waits for the next, so that a redial fails no request.
const REDIAL_GRACE: Duration = Duration::from_secs(3);
/// An agent that leaves a request unanswered for this long may have lost its node's network, so another is tried next.
const SUSPICIOUS_WAIT: Duration = Duration::from_secs(3);

struct Sessions {
    /// The first is used.
    open: VecDeque<(u64, Session)>,
    last_ended: Instant,
}

pub struct Pool(watch::Sender<Sessions>);

/// Keeps a session in its pool until dropped.
pub struct Offered(Arc<Pool>, u64);

impl Drop for Offered {
    fn drop(&mut self) {
        self.0.0.send_modify(|sessions| {
            sessions.open.retain(|(id, _)| *id != self.1);
            sessions.last_ended = Instant::now();
        });
    }
}

/// Demotes a session if its caller gives up on it after a long wait.
struct Unanswered<'a>(&'a Pool, u64, Option<Instant>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if self.2.is_some_and(|sent| sent.elapsed() >= SUSPICIOUS_WAIT) {
            self.0.demote(self.1);
        }
    }
}

/// Whether another agent may do better. Each has a token of its own, which ends with its pod.
fn is_agents_fault(answer: &Result<Response<Incoming>, Failure>) -> bool {
    match answer {
        Ok(response) => response.status() == StatusCode::UNAUTHORIZED,
        Err(failure) => !matches!(failure, Failure::NoAgent),
    }
}

impl Pool {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(watch::Sender::new(Sessions { open: VecDeque::new(), last_ended: Instant::now() })))
    }

    pub fn len(&self) -> usize {
        self.0.borrow().open.len()
    }

    /// The newest session is preferred, since an older one may be half open.
    pub fn offer(self: &Arc<Self>, session: Session) -> Offered {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        self.0.send_modify(|sessions| sessions.open.push_front((id, session)));
        Offered(self.clone(), id)
    }

    fn demote(&self, id: u64) {
        self.0.send_modify(|sessions| {
            if sessions.open.front().is_some_and(|(first, _)| *first == id) {
                sessions.open.rotate_left(1);
            }
        });
    }

    /// A read that fails is sent once more, to another agent if there is one. A write may have happened, and is not.
    pub async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>, Failure> {
        let is_read =
            request.method() == Method::GET && !request.headers().contains_key(http::header::UPGRADE);
        let again = is_read.then(|| (request.uri().clone(), request.headers().clone()));
        let answer = self.send_once(request).await;
        let Some((uri, headers)) = again.filter(|_| is_agents_fault(&answer)) else { return answer };
        let mut request = Request::new(Body::empty());
        (*request.uri_mut(), *request.headers_mut()) = (uri, headers);
        self.send_once(request).await
    }

    async fn send_once(&self, request: Request<Body>) -> Result<Response<Incoming>, Failure> {
        let mut sessions = self.0.subscribe();
        let usable =
            |sessions: &Sessions| sessions.open.iter().find(|(_, session)| session.is_open()).cloned();
        // The pool learns of a connection's end a moment after its requests do.
        let deadline = match &*sessions.borrow() {
            Sessions { open, last_ended } if open.is_empty() => *last_ended + REDIAL_GRACE,
            _ => Instant::now() + REDIAL_GRACE,
        };
        let first = async { usable(&*sessions.wait_for(|sessions| usable(sessions).is_some()).await.ok()?) };
        let (id, session) = timeout_at(deadline, first).await.ok().flatten().ok_or(Failure::NoAgent)?;
        let mut unanswered = Unanswered(self, id, Some(Instant::now()));
        let answer = session.send(request).await;
        unanswered.2 = None;
        if is_agents_fault(&answer) {
            self.demote(id);
        }
        answer
    }

    /// A client that sends every request through this pool.
    pub fn client(self: &Arc<Self>) -> kube::Client {
        let pool = self.clone();
        let service = tower::service_fn(move |request| {
            let pool = pool.clone();
            async move { pool.send(request).await }
        });
        kube::Client::new(service, "default")
    }
}
