//! The web page, in a browser.

use integration::{
    Backend, Background, Browser, Flavor, Port,
    Program::{Eromanga, Erosa, Otter},
    Publisher, Server, Sites, Suite, TOPIC, config, inserts, until,
};
use reqwest::Method;
use serde_json::{Value, json};

use super::metric;

const TOKENS: &str = "token = 'admin-secret'\ntokens.screen = { token = 'screen-secret', monitor = true }\n";
const READERS: &str = "
[syncs.shop]
sites = ['a', 'b']
tables = ['shop.*']

[syncs.reporting]
from = 'a'
to = 'b'
tables = ['sales.*']

[clusters.users]
database = 'app'
shards = ['a']
tables = { user = 'uid' }

[sinks.lake]
type = 'warehouse'
from = 'a'
tables = ['sales.*']
path = 'lake'
";
const TABLES: &str = "
    CREATE TABLE shop.item (id BIGINT UNSIGNED PRIMARY KEY, `<i>note` TEXT, stock BIGINT);
    INSERT INTO shop.item VALUES (18446744073709551615, 'plain', 0);
    CREATE DATABASE sales; CREATE TABLE sales.`<u>day` (id INT PRIMARY KEY); CREATE TABLE sales.total (id INT PRIMARY KEY);
    CREATE DATABASE app; CREATE TABLE app.user (uid INT PRIMARY KEY); USE app;";
const IMAGE: &str = "<img src=x onerror=\"window.ran=1\">";
const SCRIPT: &str = "</td><script>window.ran=1</script>&amp;";

struct Scene {
    suite: Suite,
    servers: [Server; 2],
    browser: Browser,
    otter_metrics: Port,
}

impl Scene {
    async fn start() -> Self {
        let (Sites { mut suite, servers }, browser) =
            tokio::join!(Sites::new(Flavor::preferred(), &[]), Browser::start());
        servers[0].sql(&format!("{TABLES} {}", inserts("user", 100, "n"))).await;
        let site = |(name, server): (&str, &Server)| {
            format!("[servers.{name}]\nurl = '{}'\ncapture = ['shop.*', 'sales.*', 'app.*']\n", server.url())
        };
        let sites = ["a", "b"].into_iter().zip(&servers).map(site).collect::<String>();
        // The broker has no account on the servers.
        suite.configure(&format!("{TOKENS}{}{READERS}", sites.replace("root@", "nobody@")));
        suite.start(Eromanga).await;
        suite.configure(&format!("{TOKENS}{sites}{READERS}"));
        let otter_metrics = Port::reserve();
        suite.start(Erosa).await;
        suite.start_with(Otter, &["--metrics-listen", &otter_metrics.address().to_string()]).await;
        suite.wait("shop").await;
        suite.wait("reporting").await;
        browser.open(suite.broker.url()).await;
        Self { suite, servers, browser, otter_metrics }
    }

    async fn sign_in(&self, token: &str) {
        self.browser.type_into("#token", token).await;
        self.browser.click("#sign-in button").await;
    }

    async fn press(&self, label: &str) {
        self.browser.click(&format!("main button[aria-label='{label}']")).await;
    }

    async fn go_to(&self, view: &str) {
        self.browser.click(&format!("nav a[href='#{view}']")).await;
    }

    async fn reaches(&self, sync: &str, state: &str) {
        until(&format!("{sync} is {state}"), async || self.suite.status(sync).await["state"] == state).await;
    }

    async fn assert_markup_is_text(&self) {
        let found =
            self.browser.run("return [window.ran, document.querySelector('main :is(img, script, u, th i)')]").await;
        assert_eq!((found, self.browser.errors().await), (json!([null, null]), Vec::<Value>::new()));
    }

    async fn conflict_under_a_pause(&mut self) {
        self.press("Pause sync shop").await;
        self.browser.sees(".readers tbody", &["shop", "a → b", "b → a", "paused"]).await;
        until("both links pause", async || {
            self.suite.status("shop").await["links"].as_array().unwrap().iter().all(|link| link["state"] == "paused")
        })
        .await;
        for (server, (note, stock)) in self.servers.iter().zip([(IMAGE, i64::MAX), (SCRIPT, i64::MAX - 1)]) {
            server.sql(&format!("UPDATE shop.item SET `<i>note` = '{note}', stock = {stock}")).await;
        }
        self.press("Resume sync shop").await;
        self.suite.wait("shop").await;

        self.go_to("conflicts").await;
        self.browser
            .sees("article", &["shop.item", "id 18446744073709551615", "Lost: written at b", "Kept at a"])
            .await;
        assert_eq!(self.browser.texts(".versions td.bad").await, [SCRIPT, "9223372036854775806"]);
        assert_eq!(self.browser.texts(".versions td.good").await, [IMAGE, "9223372036854775807"]);
        assert_eq!(metric(self.otter_metrics.address(), "cdc_sync_conflicts_total").await, Some(1.0));
        self.assert_markup_is_text().await;
    }

    async fn live_events(&self) {
        self.go_to("events").await;
        self.browser.sees("#event-list summary", &["update", "shop.item", "stock 0 → 9223372036854775807"]).await;
        self.servers[0].sql(&format!("INSERT INTO shop.item VALUES (9007199254740993, '{SCRIPT}', NULL)")).await;
        self.browser.sees("#event-list details:first-child", &["insert", "9007199254740993"]).await;
        self.browser.click("#event-list details:first-child summary").await;
        self.browser.sees("#event-list .versions", &["<i>note", SCRIPT, "9007199254740993", "NULL"]).await;
        self.assert_markup_is_text().await;

        self.browser.type_into("#event-tables", "no dot\n").await;
        self.browser.sees("#event-fault", &["no dot", "Fix:"]).await;
    }

    async fn a_stop_and_its_fix(&mut self) {
        self.go_to("overview").await;
        self.servers[1].sql("SET sql_log_bin = 0; DROP TABLE sales.`<u>day`").await;
        self.servers[0].sql("INSERT INTO sales.`<u>day` VALUES (1)").await;
        self.reaches("reporting", "stopped").await;
        let fault = self.suite.status("reporting").await["fault"].take();
        let [error, fix] = ["error", "fix"].map(|part| fault[part].as_str().unwrap().replace('`', ""));
        self.browser.sees("main .problem", &["Sync reporting", "<u>day", &error, &fix]).await;
        self.assert_markup_is_text().await;

        self.servers[1].sql("SET sql_log_bin = 0; CREATE TABLE sales.`<u>day` (id INT PRIMARY KEY)").await;
        self.press("Resume sync reporting").await;
        self.reaches("reporting", "following").await;
        self.browser.sees("#verdict", &["no problem"]).await;
    }

    async fn switches(&self) {
        let reshard =
            || Background::start(self.suite.command(Otter, &["reshard", "run", "users", "--to", "a,b", "--hold"]));
        let url = self.servers[0].url();
        let migrate = ["migrate", "run", "--url", &url, "--table", "idle.t", "--alter", "MODIFY id BIGINT", "--hold"];
        self.servers[0].sql("CREATE DATABASE idle; CREATE TABLE idle.t (id INT PRIMARY KEY)").await;
        let (first, mut migration) = (reshard(), Background::start(self.suite.command(Otter, &migrate)));
        self.go_to("jobs").await;
        self.browser.sees(".job", &["from a to a,b", "holding", "Switch"]).await;
        drop(first);
        self.browser
            .sees(".job .problem", &["no otter is running it", "otter reshard run users --to a,b --hold"])
            .await;
        let metrics =
            self.suite.broker.request(Method::GET, "/metrics").bearer_auth("screen-secret").send().await.unwrap();
        let metrics = metrics.text().await.unwrap();
        assert!(
            metrics.contains("cdc_reshard_faulty{cluster=\"users\"} 1") && !metrics.contains("secret"),
            "{metrics}"
        );

        let mut reshard = reshard();
        self.press("Switch reshard of users").await;
        self.browser.click("#confirm-no").await;
        for matter in [json!({"kind": "reshard", "cluster": "users"}), json!({"kind": "migrations", "server": "a"})] {
            let order = self.suite.broker.request(Method::POST, "/v1/switch").bearer_auth("admin-secret");
            let answer = order.json(&json!({"matter": matter, "job": "an earlier one"})).send().await.unwrap();
            assert_eq!(answer.status(), 400);
        }
        for (label, job) in [("Switch reshard of users", &mut reshard), ("Switch idle.t on a", &mut migration)] {
            self.press(label).await;
            job.process.assert_running();
            self.browser.click("#confirm-yes").await;
            assert!(job.process.exited().await.success());
        }
        self.browser.sees("article", &["map version 2", "mod 2 = 1", "otter reshard finish users"]).await;
        self.browser.sees("article", &["idle.t on a", "switched"]).await;
    }
}

#[tokio::test]
async fn the_page_shows_and_steers_syncs_conflicts_events_and_jobs() {
    let mut scene = Scene::start().await;
    scene.sign_in("wrong").await;
    scene.browser.sees("#notice", &["no such token"]).await;
    assert_eq!(scene.browser.texts("main").await, [""; 0]);
    scene.sign_in("admin-secret").await;
    scene.browser.sees(".tree", &["erosa", "lag 0.0 s", "sync shop", "sync reporting", "lake", "merge"]).await;

    scene.conflict_under_a_pause().await;
    scene.live_events().await;
    scene.a_stop_and_its_fix().await;
    scene.switches().await;

    scene.go_to("overview").await;
    scene.browser.click("#sign-out").await;
    scene.sign_in("screen-secret").await;
    scene.browser.sees(".readers", &["shop", "reporting"]).await;
    assert_eq!(scene.browser.texts("main button").await, [""; 0]);
    scene.suite.kill(Eromanga);
    scene.browser.sees("#notice", &["out of date", "eromanga serve"]).await;
    scene.assert_markup_is_text().await;

    // These share the browser, which is slow to start.
    let Scene { browser, .. } = { scene };
    let suite = only_its_own_page_steers_a_broker_without_tokens(&browser).await;
    a_flood_and_a_huge_row_are_passed_over(&browser, &suite).await;
}

async fn only_its_own_page_steers_a_broker_without_tokens(browser: &Browser) -> Suite {
    let [mut ours, mut other] = [(); 2].map(|()| Suite::on(Backend::Embedded, &config::topic_alone()));
    let far = config::site("far", "mysql://nobody@127.0.0.1:1", "shop", other.broker.url());
    ours.configure(&format!(
        "{}{far}[syncs.both]\nsites = ['source', 'far']\ntables = ['shop.*']",
        config::topic_alone()
    ));
    tokio::join!(ours.start(Eromanga), other.start(Eromanga));
    ours.broker.subscribe("s", json!({"topic": TOPIC})).await;

    browser.open(&format!("{}/healthz", other.broker.url())).await;
    let pause = format!("{}/v1/subscriptions/s/pause", ours.broker.url());
    let sent = browser
        .run(&format!("return fetch('{pause}', {{method: 'POST', mode: 'no-cors'}}).then((answer) => answer.type)"))
        .await;
    assert_eq!(sent, "opaque");
    assert_eq!(ours.broker.status("s").await["paused"], false);

    browser.open(ours.broker.url()).await;
    browser.sees("main .problem", &["Capture of source", "erosa run"]).await;
    browser.sees("section", &["source → far", "not running", "from far to source", other.broker.url()]).await;
    browser.click("button[aria-label='Pause subscription s']").await;
    until("it is paused", async || ours.broker.status("s").await["paused"] == true).await;
    let refusal = browser.run("try { document.body.innerHTML = '<b>' } catch (error) { return error.name }").await;
    assert_eq!(refusal, "TypeError");
    ours
}

async fn a_flood_and_a_huge_row_are_passed_over(browser: &Browser, suite: &Suite) {
    let mut publisher = Publisher::connect(suite.broker.url()).await;
    publisher.insert(1).await;
    browser.click("nav a[href='#events']").await;
    browser.sees("#event-list", &["id 0,"]).await;
    publisher.insert(5000).await;
    browser.sees("#event-list", &["id 5000,", "offsets passed over"]).await;
    publisher.width = 2_000_000;
    publisher.insert(1).await;
    publisher.width = 10;
    publisher.insert(1).await;
    browser.sees("#event-list", &["id 5002,", "the event at offset 5001 is too large"]).await;
}
