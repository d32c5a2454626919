//! The page's routes. Every path begins with the token, which keeps other users of the machine and other sites out. A
//! cookie would not, since browsers send one to every port of a host.

use std::{sync::Arc, time::Duration};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::{
    Router,
    extract::State,
    http::{Method, StatusCode, Uri, header},
    response::{IntoResponse, Redirect, Response},
};
use federate_admin::overview::{Overview, list_pods, log_tail};
use federate_client::{Client, Error};
use maud::Markup;
use tokio::time::timeout;

use super::{
    application::{Application, Log},
    fleet,
    latest::Latest,
    layout,
    view::View,
};

/// For the pods, and again for a log. With the wait for an overview, a page stays within the listener's deadline.
const READ_TIMEOUT: Duration = Duration::from_millis(3500);
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub struct Site {
    pub token: String,
    /// The only namespace that is shown.
    pub namespace: Option<String>,
    /// The command line that runs `federate` against this hub.
    pub program: String,
    pub hub: Client,
    pub latest: Latest,
}

pub fn routes(site: Site) -> Router {
    Router::new().fallback(answer).with_state(Arc::new(site))
}

async fn answer(State(site): State<Arc<Site>>, method: Method, uri: Uri) -> Response {
    let path = uri.path().strip_prefix('/').unwrap_or_default();
    let (token, file) = path.split_once('/').map_or((path, None), |(token, file)| (token, Some(file)));
    let typed = |type_: &'static str, body: String| ([(header::CONTENT_TYPE, type_)], body).into_response();
    let response = match file {
        _ if verify_slices_are_equal(token.as_bytes(), site.token.as_bytes()).is_err() => {
            (StatusCode::FORBIDDEN, "Open the URL that `federate ui` printed.\n").into_response()
        }
        _ if method != Method::GET => {
            (StatusCode::METHOD_NOT_ALLOWED, "The page is read-only.\n").into_response()
        }
        None => Redirect::temporary(&format!("/{token}/")).into_response(),
        Some("style.css") => typed("text/css; charset=utf-8", include_str!("style.css").into()),
        Some("live.js") => typed("text/javascript; charset=utf-8", include_str!("live.js").into()),
        Some("") => {
            let view = View::parse(uri.query().unwrap_or_default());
            typed("text/html; charset=utf-8", site.page(&view).await.into_string())
        }
        Some(_) => (StatusCode::NOT_FOUND, "There is no such page.\n").into_response(),
    };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, response).into_response()
}

async fn read<T>(request: impl Future<Output = Result<T, Error>>) -> Result<T, String> {
    let answer = timeout(READ_TIMEOUT, request).await.unwrap_or(Err(Error::Timeout(READ_TIMEOUT)));
    answer.map_err(|error| error.to_string())
}

impl Site {
    async fn page(&self, view: &View) -> Markup {
        let reading = self.latest.get().await;
        let (title, content) = match (&reading.overview, &view.application) {
            (Err(_), _) => (None, Markup::default()),
            (Ok(overview), None) => (None, fleet::page(overview, view, &self.program)),
            (Ok(overview), Some(id)) => (Some(id.to_string()), self.application(overview, view).await),
        };
        layout::page(&reading, self.namespace.as_deref(), title.as_deref(), content)
    }

    async fn application(&self, overview: &Overview, view: &View) -> Markup {
        let Some(application) = Application::find(overview, view) else { return Application::missing() };
        let pods = match application.namespace() {
            "" => Ok(Vec::new()),
            namespace => read(list_pods(&self.hub, namespace)).await.map(|pods| application.own(pods)),
        };
        let mut log = None;
        if let Some((pod, container)) = pods.as_deref().ok().and_then(|pods| application.logged(pods)) {
            log = Some(Log { pod, container, lines: read(log_tail(&self.hub, pod, container)).await });
        }
        application.page(pods.as_deref(), log)
    }
}
