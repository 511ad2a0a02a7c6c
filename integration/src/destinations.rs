//! Private servers for the sinks to write to, and DuckDB to read their files.

use std::{fs, os::unix::process::CommandExt, path::Path, process::Command};

use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};

use crate::{Folder, PATIENCE, Port, Process, install, json_lines, process::succeed, run, until, until_within};

const NOBODY: u32 = 65534;

fn http_client() -> Client {
    cdc_link::http_client(false, None).expect("no file is read").timeout(PATIENCE).build().expect("an HTTP client")
}

pub struct Redis {
    // Declared first, so that it dies before its folder is removed.
    process: Option<Process>,
    port: Port,
    folder: Folder,
}

impl Redis {
    /// It has characters that a URL must encode.
    pub const PASSWORD: &str = "hush/h#sh";

    pub async fn start() -> Self {
        let mut redis = Self { process: None, port: Port::reserve(), folder: Folder::create() };
        redis.restart().await;
        redis
    }

    /// Starts it with what it last saved.
    pub async fn restart(&mut self) {
        self.kill();
        let mut command = Command::new(install::from_system("redis-server", "redis-server"));
        command.args(["--bind", "127.0.0.1", "--save", "", "--requirepass", Self::PASSWORD, "--port"]);
        command.arg(self.port.number().to_string()).arg("--dir").arg(self.folder.path());
        self.process = Some(Process::spawn(&mut command, &self.folder.join("log")));
        until("Redis answers", async || {
            let Ok(mut connection) = self.client().get_multiplexed_async_connection().await else { return false };
            redis::cmd("PING").exec_async(&mut connection).await.is_ok()
        })
        .await;
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn url(&self) -> String {
        format!("redis://:hush%2Fh%23sh@{}", self.port.address())
    }

    pub fn client(&self) -> redis::Client {
        redis::Client::open(self.url()).expect("it is Redis's URL")
    }

    pub async fn call<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        let mut connection = self.client().get_multiplexed_async_connection().await.expect("Redis answers");
        redis::cmd(words[0]).arg(&words[1..]).query_async(&mut connection).await.expect("Redis takes the command")
    }
}

pub struct OpenSearch {
    process: Process,
    client: Client,
    ports: [Port; 2],
    _folder: Folder,
}

impl OpenSearch {
    pub async fn start() -> Self {
        let (prefix, folder) = (install::from_conda("opensearch", "3.5.0"), Folder::create());
        // It writes to its own folders and refuses to be root, whose cache no other user can read. So it runs from a copy.
        let (home, ports) = (folder.join("opensearch"), [Port::reserve(), Port::reserve()]);
        succeed(Command::new("cp").arg("-RL").arg(prefix.join("libexec/opensearch")).arg(folder.path()));
        succeed(Command::new("cp").arg("-a").arg(prefix.join("lib")).arg(folder.path()));
        ["plugins", "logs", "tmp"]
            .iter()
            .for_each(|name| fs::create_dir_all(home.join(name)).expect("create a folder"));
        let settings = format!(
            "network.host: 127.0.0.1\nhttp.port: {}\ntransport.port: {}\ndiscovery.type: single-node\n\
             cluster.routing.allocation.disk.threshold_enabled: false\nhttp.max_content_length: 8mb\n",
            ports[0].number(),
            ports[1].number()
        );
        fs::write(home.join("config/opensearch.yml"), settings).expect("write OpenSearch's configuration");
        let mut command = Command::new(home.join("bin/opensearch"));
        command.current_dir(&home).env("OPENSEARCH_JAVA_HOME", folder.join("lib/jvm"));
        command.env("OPENSEARCH_TMPDIR", home.join("tmp")).env("PATH", "/usr/bin:/bin");
        if rustix::process::geteuid().is_root() {
            succeed(Command::new("chown").args(["-Rh", &format!("{NOBODY}:{NOBODY}")]).arg(folder.path()));
            command.uid(NOBODY).gid(NOBODY);
        }
        let process = Process::spawn(&mut command, &folder.join("log"));
        let mut search = Self { process, client: http_client(), ports, _folder: folder };
        // It takes many times as long on a loaded machine.
        until_within(3 * PATIENCE, "OpenSearch answers", async || {
            search.process.assert_running();
            let answer = search.request(Method::GET, "/_cluster/health?wait_for_status=yellow").send().await;
            answer.is_ok_and(|answer| answer.status().is_success())
        })
        .await;
        search
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.ports[0].address())
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url()))
    }

    /// The answer, which may be an error. Null stands for no body.
    pub async fn call(&self, method: Method, path: &str, body: Value) -> Value {
        let request = self.request(method, path);
        let answer = if body.is_null() { request } else { request.json(&body) }.send().await;
        answer.expect("OpenSearch answers").json().await.expect("its answer is JSON")
    }

    /// Searches all that has been written.
    pub async fn search(&self, index: &str, mut body: Value) -> Value {
        self.call(Method::POST, &format!("/{index}/_refresh"), Value::Null).await;
        body["size"] = json!(10_000);
        self.call(Method::POST, &format!("/{index}/_search?ignore_unavailable=true"), body).await
    }
}

/// SeaweedFS, with one bucket.
pub struct S3 {
    _process: Process,
    /// S3's, the filer's, and then those that only it uses.
    ports: [Port; 8],
    _folder: Folder,
}

impl S3 {
    pub const BUCKET: &str = "lake";
    pub const ACCESS_KEY: &str = "lab";
    pub const SECRET_KEY: &str = "hush-hush";

    pub async fn start() -> Self {
        let (folder, ports) = (Folder::create(), [(); 8].map(|()| Port::reserve()));
        let credentials = json!([{"accessKey": Self::ACCESS_KEY, "secretKey": Self::SECRET_KEY}]);
        let identity = json!({"name": "lab", "credentials": credentials, "actions": ["Admin", "Read", "Write"]});
        fs::write(folder.join("s3.json"), json!({"identities": [identity]}).to_string()).expect("write its accounts");
        let mut command = Command::new(install::from_conda("seaweedfs", "4.18").join("bin/weed"));
        command.current_dir(folder.path()).args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]);
        command.args(["-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false", "-volume.max=100"]);
        command.args(["-master.volumeSizeLimitMB=64", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
        let names =
            ["port", "port.grpc"].map(|port| ["s3", "filer", "master", "volume"].map(|part| format!("{part}.{port}")));
        command.args(names.as_flattened().iter().zip(&ports).map(|(name, port)| format!("-{name}={}", port.number())));
        let (mut process, client) = (Process::spawn(&mut command, &folder.join("log")), http_client());
        let bucket = format!("http://{}/buckets/{}/", ports[1].address(), Self::BUCKET);
        until("SeaweedFS has a bucket", async || {
            process.assert_running();
            client.get(format!("http://{}", ports[0].address())).send().await.is_ok()
                && client.post(&bucket).send().await.is_ok_and(|answer| answer.status().is_success())
        })
        .await;
        Self { _process: process, ports, _folder: folder }
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}", self.ports[0].address())
    }

    /// Copies the bucket's files into a folder.
    pub async fn download(&self, into: &Path) {
        let (client, root) = (http_client(), format!("/buckets/{}", Self::BUCKET));
        let get = async |path: &str| {
            let url = format!("http://{}{}?limit=100000", self.ports[1].address(), path.replace('%', "%25"));
            let answer = client.get(url).header("accept", "application/json").send().await;
            answer
                .and_then(|answer| answer.error_for_status())
                .expect("the filer answers")
                .bytes()
                .await
                .expect("a body")
        };
        let mut folders = vec![root.clone()];
        while let Some(folder) = folders.pop() {
            fs::create_dir_all(format!("{}{}", into.display(), &folder[root.len()..])).expect("create a folder");
            let listing: Value = serde_json::from_slice(&get(&format!("{folder}/")).await).expect("a listing is JSON");
            for entry in listing["Entries"].as_array().into_iter().flatten() {
                let path = entry["FullPath"].as_str().expect("an entry has a path");
                match entry["Mode"].as_u64().expect("an entry has a mode") >> 31 {
                    1 => folders.push(path.to_owned()),
                    _ => fs::write(into.join(&path[root.len() + 1..]), get(path).await).expect("write a file"),
                }
            }
        }
    }
}

/// The rows of each query, as DuckDB writes them in JSON.
pub async fn duckdb(queries: &[String]) -> Vec<Vec<Value>> {
    let (folder, mut command) = (Folder::create(), Command::new(install::python_with("duckdb", &["duckdb==2.0.1"])));
    command.current_dir(folder.path()).args(["-c", "import duckdb, sys; duckdb.execute(sys.stdin.read())"]);
    let copy = |(number, query): (usize, &String)| {
        format!("COPY ({}) TO '{number}' (FORMAT json);", query.trim().trim_end_matches(';'))
    };
    let copies: String = queries.iter().enumerate().map(copy).collect();
    let script = format!("SET autoinstall_known_extensions = false; SET TimeZone = 'UTC'; {copies}");
    run(command, script.as_bytes(), PATIENCE).await.success();
    let read = |number: usize| json_lines(&fs::read_to_string(folder.join(number.to_string())).expect("read a result"));
    (0..queries.len()).map(read).collect()
}
