//! Headless Chromium, driven over WebDriver. It can look up no name, so it reaches only loopback.

use std::path::PathBuf;
use std::process::Command;

use base64::Engine;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{DEADLINE, Run, Running, skip, wait_for};

const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
];
pub const ENTER: &str = "\u{e007}";

/// One browser window. It is closed when dropped, and prints its page if the test is failing.
pub struct Browser {
    session: String,
    agent: ureq::Agent,
    _driver: Running,
    _profile: TempDir,
}

impl Browser {
    /// Starts the browser, or skips the test and returns `None`.
    #[track_caller]
    pub fn start() -> Option<Self> {
        if Command::new("chromedriver").arg("--version").output().is_err() {
            skip("the pages need chromium and chromedriver on the PATH");
            return None;
        }
        let profile = TempDir::new().unwrap();
        let mut driver = Command::new("chromedriver").arg("--port=0").env("TMPDIR", profile.path()).start();
        let line = driver.wait_for_line("started successfully on port");
        let port = line.trim_end_matches('.').rsplit(' ').next().unwrap();
        let mut flags = FLAGS.to_vec();
        flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(DEADLINE)).build().into();
        let session = format!("http://127.0.0.1:{port}/session");
        let mut browser = Self { session, agent, _driver: driver, _profile: profile };
        let wanted = json!({
            "goog:chromeOptions": {"args": flags},
            "goog:loggingPrefs": {"browser": "SEVERE"},
            "timeouts": {"implicit": DEADLINE.as_millis() as u64},
        });
        let opened = browser.post("", &json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", opened["sessionId"].as_str().unwrap());
        browser.resize(1360, 900);
        Some(browser)
    }

    #[track_caller]
    fn post(&self, path: &str, body: &Value) -> Value {
        self.try_post(path, body).unwrap_or_else(|error| panic!("{path} {body}: {error}"))
    }

    fn try_post(&self, path: &str, body: &Value) -> Result<Value, Value> {
        let reply = self.agent.post(format!("{}{path}", self.session)).send(body.to_string()).unwrap();
        let is_success = reply.status().is_success();
        let value =
            serde_json::from_reader::<_, Value>(reply.into_body().into_reader()).unwrap()["value"].take();
        if is_success { Ok(value) } else { Err(value) }
    }

    fn devtools(&self, command: &str, params: &Value) -> Value {
        self.post("/goog/cdp/execute", &json!({"cmd": command, "params": params}))
    }

    pub fn open(&self, url: &str) {
        self.post("/url", &json!({"url": url}));
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.post("/execute/sync", &json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Returns the visible text of each element that `selector` finds.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])].map(node => node.innerText ?? node.textContent)";
        // The script fails while one page gives way to the next, so it is retried.
        let call = json!({"script": script, "args": [selector]});
        serde_json::from_value(wait_for("a page", || self.try_post("/execute/sync", &call).ok())).unwrap()
    }

    /// Waits, without reloading, until an element that `selector` finds holds `text`, and returns all of that
    /// element's text.
    #[track_caller]
    pub fn sees(&self, selector: &str, text: &str) -> String {
        wait_for(&format!("{text:?} in {selector}"), || {
            self.texts(selector).into_iter().find(|shown| shown.contains(text))
        })
    }

    /// Clicks `target`, which is a CSS selector, or `=` followed by the text of a link.
    pub fn click(&self, target: &str) {
        let (using, value) =
            target.strip_prefix('=').map_or(("css selector", target), |link| ("partial link text", link));
        wait_for(&format!("a click on {target}"), || {
            let found = self.post("/element", &json!({"using": using, "value": value}));
            let element = found.as_object()?.values().next()?.as_str()?;
            // The click fails if a live update has replaced the element since it was found.
            self.try_post(&format!("/element/{element}/click"), &json!({})).ok()
        });
    }

    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|action| json!({"type": action, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>()});
        self.post("/actions", &json!({"actions": [keyboard]}));
    }

    pub fn resize(&self, width: u32, height: u32) {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", &metrics);
    }

    /// Sets the colour scheme to `light` or `dark`, as the reader's system would.
    pub fn prefer(&self, scheme: &str) {
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        self.devtools("Emulation.setEmulatedMedia", &json!({"features": features}));
    }

    /// Returns the errors in scripts, and whatever the security policy has blocked, since the last call.
    pub fn console_errors(&self) -> Vec<Value> {
        let all: Vec<Value> =
            serde_json::from_value(self.post("/se/log", &json!({"type": "browser"}))).unwrap();
        all.into_iter().filter(|entry| entry["source"] != "network").collect()
    }

    /// Saves a picture of the whole page, if `MOHAIR_SCREENSHOTS` names a directory.
    pub fn screenshot(&self, name: &str) {
        let Some(dir) = std::env::var_os("MOHAIR_SCREENSHOTS").map(PathBuf::from) else { return };
        let height = self.eval("Math.min(document.documentElement.scrollHeight, 2000)");
        let clip = json!({"x": 0, "y": 0, "width": self.eval("innerWidth"), "height": height, "scale": 1});
        let shot =
            self.devtools("Page.captureScreenshot", &json!({"captureBeyondViewport": true, "clip": clip}));
        let png = base64::engine::general_purpose::STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
        std::fs::write(dir.join(format!("{name}.png")), png).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let page =
                json!({"script": "return location.href + '\\n' + document.body.innerText", "args": []});
            eprintln!("---- the browser shows {}", self.try_post("/execute/sync", &page).unwrap_or_default());
        }
        let _ = self.agent.delete(&self.session).call();
    }
}
