//! Headless Chromium, driven through WebDriver.

use std::process::Command;

use reqwest::{Client, Method};
use serde_json::{Value, json};

use crate::{Folder, PATIENCE, Port, Process, from_system, until};

/// What WebDriver calls the member that holds an element's id.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
/// Without these, Chromium calls other hosts.
const OPTIONS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --disable-extensions --no-proxy-server --disable-dev-shm-usage \
    --window-size=1280,1000";

/// The lab starts the browser itself, and the driver joins it, so that both are killed on drop.
pub struct Browser {
    client: Client,
    session: String,
    _processes: [Process; 2],
    _ports: [Port; 2],
    _folder: Folder,
}

impl Browser {
    pub async fn start() -> Self {
        let (ports, folder) = ([Port::reserve(), Port::reserve()], Folder::create());
        let mut chromium = Command::new(from_system("chromium", "chromium"));
        chromium.args(OPTIONS.split(' ')).arg(format!("--remote-debugging-port={}", ports[0].number()));
        chromium.arg(format!("--user-data-dir={}", folder.join("profile").display())).env("TMPDIR", folder.path());
        // Its sandbox does not start for root.
        chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox")).arg("about:blank");
        let mut driver = Command::new(from_system("chromedriver", "chromium-driver"));
        driver.arg(format!("--port={}", ports[1].number())).env("TMPDIR", folder.path());
        let mut processes = [chromium, driver].map(|mut command| Process::spawn(&mut command, &folder.join("log")));
        for (process, port) in processes.iter_mut().zip(&ports) {
            until("the browser listens", async || {
                process.assert_running();
                tokio::net::TcpStream::connect(port.address()).await.is_ok()
            })
            .await;
        }

        let client =
            cdc_link::http_client(false, None).expect("plain HTTP").timeout(PATIENCE).build().expect("a client");
        let session = format!("http://{}/session", ports[1].address());
        let mut browser = Self { client, session, _processes: processes, _ports: ports, _folder: folder };
        let wishes = json!({
            "goog:chromeOptions": {"debuggerAddress": browser._ports[0].address().to_string()},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        });
        let opened = browser.command(Method::POST, "", json!({"capabilities": {"alwaysMatch": wishes}})).await;
        browser.session += &format!("/{}", opened["sessionId"].as_str().expect("a session has an id"));
        browser
    }

    /// Any request of the session that must succeed.
    pub async fn command(&self, method: Method, path: &str, body: Value) -> Value {
        self.try_command(method, path, body).await.unwrap_or_else(|refusal| panic!("{path}: {}", refusal["message"]))
    }

    async fn try_command(&self, method: Method, path: &str, body: Value) -> Result<Value, Value> {
        let request = self.client.request(method, format!("{}{path}", self.session));
        let answer =
            if body.is_null() { request } else { request.json(&body) }.send().await.expect("the driver answers");
        let (is_done, mut answer) = (answer.status().is_success(), answer.json::<Value>().await.expect("it is JSON"));
        if is_done { Ok(answer["value"].take()) } else { Err(answer["value"].take()) }
    }

    pub async fn open(&self, url: &str) {
        self.command(Method::POST, "/url", json!({"url": url})).await;
    }

    /// Runs a function's body in the page, and returns what that returns or promises.
    pub async fn run(&self, script: &str) -> Value {
        self.command(Method::POST, "/execute/sync", json!({"script": script, "args": []})).await
    }

    /// What a user sees of each visible element that the CSS selector finds.
    pub async fn texts(&self, selector: &str) -> Vec<String> {
        let found = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts =
            self.run(&format!("return {found}.filter((e) => e.checkVisibility()).map((e) => e.innerText)")).await;
        serde_json::from_value(texts).expect("they are strings")
    }

    /// Waits until one such element shows all of these phrases.
    pub async fn sees(&self, selector: &str, phrases: &[&str]) {
        until(&format!("`{selector}` shows {phrases:?}"), async || {
            self.texts(selector).await.iter().any(|text| phrases.iter().all(|phrase| text.contains(phrase)))
        })
        .await;
    }

    pub async fn click(&self, selector: &str) {
        self.act(selector, "click", json!({})).await;
    }

    pub async fn type_into(&self, selector: &str, text: &str) {
        self.act(selector, "value", json!({"text": text})).await;
    }

    /// Waits until the element is there and takes the action.
    async fn act(&self, selector: &str, action: &str, body: Value) {
        let attempt = async || {
            let found = self.try_command(Method::POST, "/element", json!({"using": "css selector", "value": selector}));
            let path = format!("/element/{}/{action}", found.await?[ELEMENT].as_str().expect("an element has an id"));
            self.try_command(Method::POST, &path, body.clone()).await
        };
        until(&format!("`{selector}` takes a {action}"), async || attempt().await.is_ok()).await;
    }

    /// What the console has had since the last call, but for requests that failed: script errors, and refusals by policy.
    pub async fn errors(&self) -> Vec<Value> {
        let mut entries: Vec<Value> =
            serde_json::from_value(self.command(Method::POST, "/se/log", json!({"type": "browser"})).await)
                .expect("a list");
        entries.retain(|entry| entry["source"] != "network");
        entries
    }
}
