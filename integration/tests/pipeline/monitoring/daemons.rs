//! Each daemon's metrics, health and JSON log, the alert rules, and `--json`.

use std::{net::SocketAddr, path::Path, process::Command};

use integration::{
    Background, Flavor, PATIENCE, Pipeline, Port,
    Program::{self, Eromanga, Erosa, Otter},
    SYNC, config, connect, json_lines, run, until,
};
use mysql_async::prelude::Queryable;
use serde_json::json;

use super::{await_metric, get, metric};

const MORE: &str = "[clusters.users]\ndatabase = 'shop'\nshards = ['source']\ntables = { item = 'id' }\n\
    [sinks.lake]\ntype = 'warehouse'\nfrom = 'source'\npath = 'lake'";
/// These need a job or several sites, which the web page's test has.
const NOT_HERE: [&str; 2] = ["cdc_reshard_", "cdc_sync_conflicts"];

/// All four daemons on one machine.
struct Daemons {
    pipeline: Pipeline,
    _router: Background,
    /// For the metrics of erosa, otter and the router, and for the router's clients.
    ports: [Port; 4],
}

impl Daemons {
    async fn start() -> Self {
        let (mut pipeline, ports) = (Pipeline::new(Flavor::preferred(), &[]).await, [(); 4].map(|()| Port::reserve()));
        pipeline.source.sql("CREATE TABLE shop.item (id INT PRIMARY KEY); INSERT INTO shop.item VALUES (1)").await;
        let suite = &mut pipeline.suite;
        suite.configure(&(config::one_way(SYNC, &pipeline.source.url(), &pipeline.target.url(), "shop") + MORE));
        let [erosa, otter, router, clients] = ports.each_ref().map(|port| port.address().to_string());
        suite.start_with(Eromanga, &["--log-format", "json"]).await;
        suite.start_with(Erosa, &["--log-format", "json", "--metrics-listen", &erosa]).await;
        suite.start_with(Otter, &["--log-format", "json", "--metrics-listen", &otter]).await;
        let route = suite.command(Otter, &["route", "users", "--listen", &clients, "--metrics-listen", &router]);
        let daemons = Self { _router: Background::start(route), pipeline, ports };
        for address in daemons.addresses() {
            await_health(address, 200, "ok").await;
        }
        daemons
    }

    fn addresses(&self) -> [SocketAddr; 4] {
        [
            self.pipeline.suite.broker_address(),
            self.ports[0].address(),
            self.ports[1].address(),
            self.ports[2].address(),
        ]
    }
}

async fn await_health(address: SocketAddr, status: u16, phrase: &str) {
    until(&format!("{address} answers {status} with `{phrase}`"), async || {
        let answer = get(address, "/healthz").await;
        answer.0 == status && answer.1.contains(phrase)
    })
    .await;
}

#[tokio::test]
async fn every_daemon_tells_its_state_in_metrics_health_and_json() {
    let mut daemons = Daemons::start().await;
    let [broker, erosa, otter, router] = daemons.addresses();
    let mut client = connect(&format!("mysql://root@{}/shop", daemons.ports[3].address())).await.unwrap();
    client.query_drop("INSERT INTO item VALUES (2)").await.unwrap();
    client.query_drop("INSERT INTO item VALUES (2)").await.unwrap_err();
    assert_eq!(metric(router, "cdc_router_errors_total{cluster=\"users\"}").await, Some(1.0));
    assert_eq!(metric(router, "cdc_router_sessions{").await, Some(1.0));
    let Pipeline { suite, source, target } = &mut daemons.pipeline;
    suite.wait(SYNC).await;
    for (address, series) in
        [(erosa, "cdc_capture_events_total{topic=\"source\"}"), (otter, "cdc_sync_applied_offset{")]
    {
        until(&format!("{series} is the topic's end"), async || {
            metric(address, series).await == metric(broker, "cdc_topic_events_total{topic=\"source\"}").await
        })
        .await;
    }

    let mut served = String::new();
    for address in [broker, erosa, otter, router] {
        served += &get(address, "/metrics").await.1;
    }
    let told = [include_str!("../../../../docs/alerts.yml"), include_str!("../../../../docs/monitoring.md")].concat();
    let names = told.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for name in names.filter(|name| name.starts_with("cdc_") || name.starts_with("process_")) {
        let is_served = served.contains(&format!("# TYPE {name} "));
        assert!(is_served || NOT_HERE.iter().any(|prefix| name.starts_with(prefix)), "no daemon serves {name}");
    }

    let check = json_lines(&suite.run(Otter, &["check", SYNC, "--json"]).await.success());
    assert_eq!((&check[0]["rows"], &check[0]["differing"]), (&json!(2), &json!(0)));
    let findings = json_lines(&suite.run(Erosa, &["doctor", "--json"]).await.success());
    assert_eq!(findings, [json!({"subject": "server `source`", "problems": []})]);

    target.sql("INSERT INTO shop.item VALUES (3)").await;
    let check = json_lines(&suite.run(Otter, &["check", SYNC, "--json"]).await.stdout);
    assert_eq!(check[0], json!({"table": "shop.item", "row": "(id = 3) is only on `target`", "repaired": false}));
    target.sql("DROP TABLE shop.item").await;
    source.sql("INSERT INTO shop.item VALUES (4)").await;
    await_health(otter, 503, "sync copy: stopped").await;
    let stopped =
        "cdc_reader_state{kind=\"sync\",name=\"copy\",subscription=\"otter.copy\",topic=\"source\",state=\"stopped\"}";
    await_metric(broker, stopped, |value| value == 1.0).await;
    let findings = json_lines(&suite.run(Otter, &["doctor", SYNC, "--json"]).await.stdout);
    assert!(findings[0]["problems"][0]["fix"].is_string(), "{findings:?}");

    let (port, taken) = (Port::reserve(), erosa.to_string());
    let refused = suite.run(Erosa, &["run", "--metrics-listen", &taken, "--log-format", "json"]).await;
    assert_eq!(refused.code, Some(2));
    assert!(json_lines(&refused.stderr)[0]["message"].as_str().unwrap().contains("--metrics-listen"), "{refused:?}");
    let standby = Background::start(suite.command(Erosa, &["run", "--metrics-listen", &port.address().to_string()]));
    await_health(port.address(), 200, "capture source: standby").await;
    drop(standby);

    source.kill();
    await_health(erosa, 503, "capture source: retrying").await;
    await_metric(erosa, "cdc_task_retries_total{kind=\"capture\"", |retries| retries > 0.0).await;
    await_metric(broker, "cdc_topic_faulty{topic=\"source\"}", |value| value == 1.0).await;
    for program in Program::ALL {
        suite.kill(program);
        let lines = json_lines(&suite.log(program));
        assert!(lines.iter().any(|line| line["level"] == "INFO" && line["timestamp"].is_string()), "{lines:?}");
    }
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_accepts_the_metrics_and_the_alerts_fire_when_they_should() {
    let promtool = integration::promtool();
    let ask = async |arguments: &[&str], input: &str| {
        let mut command = Command::new(&promtool);
        command.args(arguments).current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/pipeline/monitoring"));
        let output = run(command, input.as_bytes(), PATIENCE).await;
        assert_eq!(output.code, Some(0), "{}{}", output.stdout, output.stderr);
    };
    ask(&["check", "rules", "../../../../docs/alerts.yml"], "").await;
    ask(&["test", "rules", "alerts.test.yml"], "").await;
    let daemons = Daemons::start().await;
    for address in daemons.addresses() {
        ask(&["check", "metrics"], &get(address, "/metrics").await.1).await;
    }
}
