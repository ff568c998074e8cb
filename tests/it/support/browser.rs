//! Headless Chromium, through as much of WebDriver as the tests use. Elements are found by XPath.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::postgres::free_port;
use super::process::{Process, scratch};
use super::wait::eventually;
use super::{Api, Worker, http, wait};

pub struct Browser {
    address: SocketAddr,
    session: String,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let (port, profile) = (free_port(), scratch());
        let driver = Process::start(Command::new("chromedriver").arg(format!("--port={port}")));
        driver.wait_line("started successfully");
        let mut arguments = Vec::from(
            [
                "--headless",
                "--disable-gpu",
                "--disable-quic",
                "--disable-dev-shm-usage",
                "--no-first-run",
                "--no-proxy-server",
                "--disable-background-networking",
                "--disable-component-update",
                "--disable-sync",
                "--host-resolver-rules=MAP localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
                "--window-size=1280,900",
            ]
            .map(String::from),
        );
        arguments.push(format!("--user-data-dir={}", profile.path().display()));
        arguments.extend(nix::unistd::geteuid().is_root().then(|| "--no-sandbox".into()));
        let wanted = json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let mut browser = Self {
            address: (Ipv4Addr::LOCALHOST, port).into(),
            session: String::new(),
            _driver: driver,
            _profile: profile,
        };
        let made = browser.call("POST", "", json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        browser.session = format!("/{}", made["sessionId"].as_str().unwrap());
        browser
    }

    fn call(&self, method: &str, path: &str, body: Value) -> Result<Value, String> {
        let target = format!("/session{}{path}", self.session);
        let answer = http::request(self.address, method, &target, &[], body.to_string().as_bytes());
        let answer = answer.map_err(|error| error.to_string())?;
        if answer.status == 200 { Ok(answer.json()["value"].take()) } else { Err(answer.body) }
    }

    pub fn open(&self, url: &str) {
        self.call("POST", "/url", json!({"url": url})).unwrap();
    }

    pub fn tab(&self) -> Value {
        self.call("GET", "/window", json!({})).unwrap()
    }

    /// Opens a tab, goes to it, and returns it.
    pub fn new_tab(&self) -> Value {
        let tab = self.call("POST", "/window/new", json!({})).unwrap()["handle"].take();
        self.switch_to(&tab);
        tab
    }

    pub fn switch_to(&self, tab: &Value) {
        self.call("POST", "/window", json!({"handle": tab})).unwrap();
    }

    pub fn sign_in(&self, worker: &Worker, api: &Api) {
        self.open(&worker.url());
        self.fill("token", &format!("{}\n", api.token.as_ref().unwrap()));
        self.see("Sign out");
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.call("POST", "/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .unwrap_or_default()
    }

    /// What a person can read on the page.
    pub fn text(&self) -> String {
        self.evaluate("document.body.innerText").as_str().unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn see(&self, text: &str) {
        wait::until(&format!("{text:?} on the page"), || self.text().contains(text));
    }

    /// Sends a WebDriver command to an element. It retries until the element exists and accepts the command, because
    /// the page may be loading or refreshing.
    #[track_caller]
    pub fn on(&self, xpath: &str, method: &str, command: &str, body: Value) -> Value {
        eventually(xpath, || {
            let found = self.call("POST", "/element", json!({"using": "xpath", "value": xpath})).ok()?;
            let element = found.as_object()?.values().next()?.as_str()?;
            self.call(method, &format!("/element/{element}/{command}"), body.clone()).ok()
        })
    }

    /// Clicks the first link, button, label or summary that starts with this text.
    #[track_caller]
    pub fn click(&self, text: &str) {
        let kinds = "self::a or self::button or self::label or self::summary";
        self.on(&format!("//*[{kinds}][starts-with(normalize-space(), '{text}')]"), "POST", "click", json!({}));
    }

    #[track_caller]
    pub fn fill(&self, id: &str, text: &str) {
        let xpath = format!("//*[@id='{id}']");
        self.on(&xpath, "POST", "clear", json!({}));
        self.on(&xpath, "POST", "value", json!({"text": text}));
    }

    #[track_caller]
    pub fn value(&self, id: &str) -> String {
        self.on(&format!("//*[@id='{id}']"), "GET", "property/value", json!({})).as_str().unwrap().to_owned()
    }

    /// Script errors and what the content security policy blocked, since the last call.
    pub fn complaints(&self) -> Vec<Value> {
        let entries = self.call("POST", "/se/log", json!({"type": "browser"})).unwrap();
        entries.as_array().unwrap().iter().filter(|entry| entry["source"] != "network").cloned().collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the page\n{}", self.text());
        }
        _ = self.call("DELETE", "", json!({}));
    }
}
