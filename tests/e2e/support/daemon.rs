//! `rekindle serve`, and requests to it.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::http::{Reply, Request};
use super::{BINARY, Finished, Process, Run, World, eventually, poll};

/// The token of the operator `default`.
pub const OPERATOR: &str = "operator-token-5c1e8d7a90b34f62";
/// The token of the viewer `watcher`.
pub const VIEWER: &str = "viewer-token-0d94b7e2a6c1483f";

/// A daemon in a [`World`]. Several may share one, and its store. Killed when dropped.
pub struct Daemon {
    /// Like `http://127.200.3.4:40123`. A restart keeps it.
    pub url: String,
    /// Read at the next start.
    pub config: String,
    /// Run at the next start.
    pub binary: PathBuf,
    listen: String,
    process: Option<Process>,
    earlier_logs: String,
}

impl Daemon {
    /// Starts a daemon and waits until `/readyz` says that it is ready.
    ///
    /// `config` goes on from inside `[server]`. The two tokens and the account `prod` are added to it.
    #[track_caller]
    pub fn start(world: &World, config: &str) -> Self {
        Self::start_binary(Path::new(BINARY), world, config)
    }

    /// Like [`Daemon::start`], with another build of rekindle.
    #[track_caller]
    pub fn start_binary(binary: &Path, world: &World, config: &str) -> Self {
        let daemon = Self::launch(binary, world, config);
        daemon.wait_until_ready();
        daemon
    }

    /// Waits only until it listens.
    #[track_caller]
    pub fn start_unready(world: &World, config: &str) -> Self {
        Self::launch(Path::new(BINARY), world, config)
    }

    #[track_caller]
    fn launch(binary: &Path, world: &World, config: &str) -> Self {
        // An address of its own, so that no other test takes its port while it restarts.
        let listen = format!("127.200.{}.{}:0", fastrand::u8(..), fastrand::u8(1..255));
        let mut daemon = Self {
            url: String::new(),
            config: config.to_owned(),
            binary: binary.to_owned(),
            listen,
            process: None,
            earlier_logs: String::new(),
        };
        daemon.restart(world);
        daemon
    }

    /// Starts it again, after killing it if it still runs, and waits until it listens.
    #[track_caller]
    pub fn restart(&mut self, world: &World) {
        if self.process.is_some() {
            self.kill();
        }
        if let Some(address) = self.url.strip_prefix("http://") {
            self.listen = address.to_owned();
        }
        self.write_config(world);
        let mut command = world.program(&self.binary);
        let mut process = command.arg("serve").env("REKINDLE_TOKEN", OPERATOR).env("VIEWER_TOKEN", VIEWER).start();
        let rest = process.wait_for_output("listening on ");
        self.url = rest.split([' ', '"']).next().unwrap_or_default().to_owned();
        self.process = Some(process);
    }

    fn write_config(&self, world: &World) {
        let Self { listen, config, .. } = self;
        let viewer = "[tokens.watcher]\ntoken_env = 'VIEWER_TOKEN'\nrole = 'viewer'";
        world.config(&format!("[server]\nlisten = '{listen}'\ntoken_env = 'REKINDLE_TOKEN'\n{config}\n\n{viewer}"));
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        eventually("the daemon to be ready", || self.is_ready());
    }

    pub fn is_ready(&self) -> bool {
        self.anonymous("GET", "/readyz").try_send().is_ok_and(|reply| reply.status == 200)
    }

    /// Rewrites the config, sends SIGHUP, and says whether the daemon took it.
    #[track_caller]
    pub fn reload(&mut self, world: &World, config: &str) -> bool {
        let verdicts = |logs: String| ["reloaded the config", "kept the old config"].map(|it| logs.matches(it).count());
        let before = verdicts(self.logs());
        self.config = config.to_owned();
        self.write_config(world);
        self.signal("HUP");
        eventually("the daemon to reload", || verdicts(self.logs()) != before);
        verdicts(self.logs())[0] > before[0]
    }

    pub fn signal(&self, name: &str) {
        self.process.as_ref().expect("a running daemon").signal(name);
    }

    /// SIGTERM, after which it must exit with 0.
    #[track_caller]
    pub fn stop(&mut self) -> Finished {
        self.signal("TERM");
        self.end(Process::wait).exits(0)
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        self.end(Process::kill);
    }

    fn end(&mut self, how: fn(Process) -> Finished) -> Finished {
        let finished = how(self.process.take().expect("a running daemon"));
        self.earlier_logs += &(finished.stdout.clone() + &finished.stderr);
        finished
    }

    /// All that it has printed, in every one of its lives.
    pub fn logs(&self) -> String {
        self.earlier_logs.clone() + &self.process.as_ref().map(Process::output).unwrap_or_default()
    }

    /// Points a command at this daemon, and takes its cloud credential away.
    pub fn client(&self, mut command: Command) -> Command {
        command.env("REKINDLE_URL", &self.url).env("REKINDLE_TOKEN", OPERATOR).env_remove("HCLOUD_TOKEN");
        command
    }

    pub fn anonymous(&self, method: &str, path: &str) -> Request {
        Request::new(method, &format!("{}{path}", self.url))
    }

    /// A request with the operator's token.
    pub fn request(&self, method: &str, path: &str) -> Request {
        self.anonymous(method, path).token(OPERATOR)
    }

    /// The JSON of a GET that must succeed.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.request("GET", path).send().is(200).json()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.request("POST", path).json(&body).send()
    }

    /// Makes a new run, and returns its id.
    #[track_caller]
    pub fn submit(&self, action: &str, input: Value) -> String {
        let run = self.post("/v1/runs", json!({"action": action, "input": input})).is(201).json();
        run["id"].as_str().expect("the run's id").to_owned()
    }

    #[track_caller]
    pub fn run(&self, id: &str) -> Value {
        self.get(&format!("/v1/runs/{id}"))
    }

    /// The 500 newest runs.
    #[track_caller]
    pub fn runs(&self) -> Vec<Value> {
        self.get("/v1/runs?limit=500")["runs"].as_array().cloned().expect("a list of runs")
    }

    /// Waits until the run is as `wanted`. One that ends otherwise fails the test at once.
    #[track_caller]
    pub fn wait_for_run(&self, id: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let run = poll(|| Some(self.run(id)).filter(|run| wanted(run) || !run["finished_at"].is_null()));
        let run = run.unwrap_or_else(|| self.run(id));
        assert!(wanted(&run), "the run never became as wanted: {run:#}");
        run
    }

    #[track_caller]
    pub fn wait_for_state(&self, id: &str, state: &str) -> Value {
        self.wait_for_run(id, |run| run["state"] == state)
    }
}
