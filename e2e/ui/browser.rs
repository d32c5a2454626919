//! Headless Chromium, driven over WebDriver. It can resolve no name, so it reaches only loopback.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{await_text, block_on, process::Process};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    /// The session's URL.
    session: String,
    http: reqwest::Client,
    _driver: Process,
}

impl Browser {
    pub fn start() -> Self {
        const STARTED: &str = "started successfully on port ";
        let driver = Process::start(Command::new("chromedriver").arg("--port=0"));
        let log = await_text(|| driver.log(), STARTED);
        let port = log.split(STARTED).nth(1).unwrap().split('.').next().unwrap();
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let mut browser = Self { session: format!("http://127.0.0.1:{port}/session"), http, _driver: driver };
        // Chromium's sandbox does not start as root.
        let args = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let session = browser
            .post("", json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": args}}}}));
        browser.session = format!("{}/{}", browser.session, session["sessionId"].as_str().unwrap());
        browser
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let request = self.http.post(format!("{}{path}", self.session)).body(body.to_string());
        let answer = block_on(async { request.send().await?.text().await }).unwrap();
        let value = serde_json::from_str::<Value>(&answer).unwrap()["value"].take();
        assert!(value["error"].is_null(), "{path}: {answer}");
        value
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({"url": url}));
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// The text that is shown in an element, with single spaces. Empty if there is none.
    pub fn text(&self, id: &str) -> String {
        let text = self.evaluate(&format!(
            "[document.getElementById('{id}')].filter(part => part?.checkVisibility())[0]?.innerText ?? ''"
        ));
        Vec::from_iter(text.as_str().unwrap().split_whitespace()).join(" ")
    }

    #[track_caller]
    pub fn await_text(&self, id: &str, wanted: &str) -> String {
        await_text(|| self.text(id), wanted)
    }

    /// Presses one key for each character.
    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|type_| json!({"type": type_, "value": key})));
        self.post(
            "/actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": Value::from_iter(strokes)}]}),
        );
    }

    pub fn focused(&self) -> String {
        self.evaluate("document.activeElement.id").as_str().unwrap().to_owned()
    }

    /// Presses Tab until the focused element's id contains this.
    #[track_caller]
    pub fn tab_to(&self, id: &str) {
        let mut visited = Vec::new();
        while !self.focused().contains(id) {
            visited.push(self.focused());
            assert!(visited.len() < 40, "Tab does not reach {id}: {visited:?}");
            self.press(TAB);
        }
    }

    pub fn prefer_scheme(&self, scheme: &str) {
        let params = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.post("/goog/cdp/execute", json!({"cmd": "Emulation.setEmulatedMedia", "params": params}));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = block_on(async { self.http.delete(&self.session).send().await });
    }
}
