//! Decides whether an agent is admitted, and serves its connection for as long as that holds.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use federate_api::{agent::Endpoint, check_name};
use federate_client::Client;
use futures::future::BoxFuture;
use http::Method;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{
    limit::Limiter,
    members::Members,
    pool::Pool,
    roster::Roster,
    session::{Open, Session},
};
use crate::protocol::{HELLO_PATH, Hello, Purpose, TIMEOUT, VERDICT_PATH, Verdict};

/// The shortest time between two logged refusals, so that strangers cannot fill the log.
const LOG_PERIOD: Duration = Duration::from_secs(1);
/// After how long a verdict that failed, or a join that is unfinished, is tried again.
const RETRY_DELAY: Duration = Duration::from_secs(3);

/// An agent dials with a new key a moment before `federate rotate` has stored that key.
const NEW_KEY_WAIT: Duration = Duration::from_secs(3);

/// An agent that shows a token.
pub struct Candidate {
    /// The name that it claims.
    pub name: String,
    /// Its token, which nothing has checked yet.
    pub token: String,
    /// The fingerprint of the key that it has proved.
    pub key: String,
    /// The API server behind it.
    pub member: Client,
}

/// Checks a candidate's token and makes it a member, or says why not. It may be called again for the same candidate, also
/// by two controllers at once.
pub type Enrol = Box<dyn Fn(Candidate) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

/// A connection whose agent has introduced itself.
pub struct Caller {
    open: Open,
    address: IpAddr,
    key: String,
    hello: Hello,
}

impl Caller {
    pub async fn ask(open: Open, address: IpAddr, key: String) -> Option<Self> {
        let hello = open.session.ask(Method::GET, HELLO_PATH, None::<()>).await?;
        Some(Self { open, address, key, hello })
    }
}

pub struct Admission {
    pub hub: Client,
    pub id: String,
    pub endpoint: Endpoint,
    pub roster: Roster,
    pub members: Arc<Members>,
    pub refusals: Arc<AtomicU64>,
    pub enrol: Enrol,
    pub limiter: Mutex<Limiter>,
    pub last_logged: Mutex<Option<Instant>>,
}

async fn tell(session: &Session, verdict: &Verdict) -> bool {
    session.ask::<()>(Method::POST, VERDICT_PATH, Some(verdict)).await.is_some()
}

impl Admission {
    /// Returns the caller if it is admitted. Otherwise it has been told why not.
    pub async fn admit(&self, mut caller: Caller) -> Option<Caller> {
        match self.judge(&mut caller).await {
            Ok(()) => return Some(caller),
            Err(why) => self.refuse(&caller, why).await,
        }
        None
    }

    async fn judge(&self, caller: &mut Caller) -> Result<(), String> {
        let (address, name, key) = (caller.address, caller.hello.name.clone(), caller.key.clone());
        if self.roster.admits(&name, &key) {
            return Ok(());
        }
        check_name(&name).map_err(|_| "its name is not a member's name")?;
        if !self.limiter.lock().take(address, &name) {
            return Err(
                "too many attempts from its address have been refused; it may try again shortly".into()
            );
        }
        let wait = match caller.hello.token {
            Some(_) => TIMEOUT,
            None if caller.hello.is_tentative => NEW_KEY_WAIT,
            None => return Err(self.roster.explain(&name, &key)),
        };
        self.enrol(caller).await?;
        let mut changes = self.roster.changed.subscribe();
        let is_known = timeout(wait, changes.wait_for(|()| self.roster.admits(&name, &key))).await.is_ok();
        if !is_known {
            return Err(self.roster.explain(&name, &key));
        }
        self.limiter.lock().refund(address, &name);
        Ok(())
    }

    /// Hands the caller's token in, and forgets it once that has succeeded.
    async fn enrol(&self, caller: &mut Caller) -> Result<(), String> {
        let Some(token) = caller.hello.token.clone() else { return Ok(()) };
        let pool = Pool::new();
        let _offered = pool.offer(caller.open.session.clone());
        let member = Client::over(pool.client(), pool.client()).retrying();
        (self.enrol)(Candidate { name: caller.hello.name.clone(), token, key: caller.key.clone(), member })
            .await?;
        caller.hello.token = None;
        Ok(())
    }

    async fn refuse(&self, Caller { open, address, hello, .. }: &Caller, why: String) {
        self.refusals.fetch_add(1, Ordering::Relaxed);
        {
            let mut last_logged = self.last_logged.lock();
            if last_logged.is_none_or(|at| at.elapsed() >= LOG_PERIOD) {
                *last_logged = Some(Instant::now());
                tracing::warn!(member = format!("{:.63}", hello.name), %address, "refused an agent: {why}");
            }
        }
        // An agent that was away during a move learns here where to go. The address and key of a tunnel are no secret.
        tell(
            &open.session,
            &Verdict { refusal: Some(why), successor: self.roster.successor(), ..Verdict::default() },
        )
        .await;
    }

    /// Serves an admitted caller, until it leaves or its key is no longer admitted.
    pub async fn serve(&self, mut caller: Caller) {
        let (name, key, ended) = (caller.hello.name.clone(), caller.key.clone(), caller.open.ended.clone());
        let mut changes = self.roster.changed.subscribe();
        let revoked = async { changes.wait_for(|()| !self.roster.admits(&name, &key)).await.is_ok() };
        let serve = async {
            if caller.hello.purpose == Purpose::Control {
                ended.run_until_cancelled(self.direct(&mut caller)).await;
                return;
            }
            let session = &caller.open.session;
            if tell(session, &Verdict::default()).await {
                let offered = self.members.pool(&name, caller.hello.purpose).offer(session.clone());
                ended.cancelled().await;
                drop(offered);
                // An agent that is stopping still answers the requests under way.
                sleep(TIMEOUT).await;
            }
        };
        // An agent whose key has gone is told why when it dials again.
        tokio::select! {
            biased;
            _ = revoked => {}
            () = serve => {}
        }
    }

    /// Sends a verdict whenever it changes.
    async fn direct(&self, caller: &mut Caller) {
        let (mut changes, mut told, mut is_confirmed) = (self.roster.changed.subscribe(), None, false);
        loop {
            let Hello { name, hub, is_tentative, token, .. } = &caller.hello;
            if *is_tentative && token.is_none() && !is_confirmed {
                is_confirmed = self.roster.confirms(&self.hub, name, &caller.key).await.unwrap_or(false);
            }
            let mut verdict = Verdict {
                refusal: None,
                replicas: self.roster.replica_ids(),
                is_confirmed,
                successor: self.roster.successor().or(Some(self.endpoint.clone())).filter(|next| next != hub),
            };
            verdict.replicas.insert(self.id.clone());
            let awaits_confirmation = *is_tentative && !is_confirmed;
            let is_told = told.as_ref() == Some(&verdict) || tell(&caller.open.session, &verdict).await;
            told = is_told.then_some(verdict);
            // The key is stored before a join's last steps, which another controller may have left undone.
            if caller.hello.token.is_some() {
                match self.enrol(caller).await {
                    Ok(()) => continue,
                    Err(error) => {
                        tracing::warn!(member = caller.hello.name, error, "cannot finish an agent's join")
                    }
                }
            }
            tokio::select! {
                _ = changes.changed() => {}
                () = sleep(RETRY_DELAY), if !is_told || awaits_confirmation => {}
            }
        }
    }
}
