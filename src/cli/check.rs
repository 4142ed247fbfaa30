//! `rekindle check`. It reads from the clouds and NATS, and creates nothing.

use std::collections::BTreeMap;
use std::path::Path;

use chrono::{DateTime, Utc};
use futures::future::join_all;
use rekindle_actions::GateChoice;
use serde::Serialize;

use super::output::{Exit, Failure, Outcome, Output};
use super::show;
use super::text::{self, Line, Tone, indented, labelled};
use crate::api::{Error, Service, Standing, StatusQuery};
use crate::config::{Config, Cron, SshConfig, StoreKind};
use crate::engine::Engine;
use crate::plain::count;
use crate::{ssh, trigger};

const PREVIEWED_TIMES: usize = 5;

#[derive(Default, Serialize)]
struct Report {
    ok: bool,
    errors: Vec<String>,
    warnings: Vec<String>,
    accounts: Vec<Finding>,
    pools: Vec<Finding>,
    rules: Vec<Finding>,
    schedules: Vec<Times>,
}

#[derive(Serialize)]
struct Finding {
    name: String,
    found: String,
}

#[derive(Serialize)]
struct Times {
    name: String,
    when: String,
    next: Vec<DateTime<Utc>>,
    /// The same times on the schedule's own clock.
    #[serde(skip)]
    local: Vec<String>,
}

pub async fn execute(file: Option<&Path>, now: Option<DateTime<Utc>>, output: Output) -> Outcome {
    let mut report = Report::default();
    match Config::load(file) {
        Ok(config) => {
            report.check_settings(&config);
            report.check_gates(&config).await;
            report.check_days(&config);
            report.preview_schedules(&config, now.unwrap_or_else(Utc::now));
            report.check_rules(&config).await;
            report.check_clouds(config).await;
        }
        Err(mistake) if output.json => report.errors.push(mistake.to_string()),
        Err(mistake) => return Err(Failure::refused(mistake)),
    }
    report.ok = report.errors.is_empty();
    output.result(&report, || report.lines())?;
    Ok(if report.ok { Exit::Done } else { Exit::Refused })
}

impl Report {
    fn check_settings(&mut self, config: &Config) {
        if config.accounts.is_empty() {
            self.errors
                .push("there is no account: set a credential such as HCLOUD_TOKEN, or add [accounts.NAME]".into());
        }
        for (name, token) in &config.tokens {
            match token.secret.read() {
                Ok(_) => {}
                Err(error) if token.secret.is_empty_file() => {
                    self.warnings.push(format!("the token {name:?} is withdrawn: {error}"));
                }
                Err(error) => self.errors.push(error.to_string()),
            }
        }
        self.errors.extend(config.notify.iter().filter_map(|notify| notify.read_url().err()));
        let hooks =
            config.pools.iter().filter_map(|(name, pool)| Some(format!("pool {name}: {}", pool.find_hooks().err()?)));
        self.errors.extend(hooks);
        for (name, pool) in &config.pools {
            let unset = pool.hook_env.iter().filter(|variable| std::env::var_os(variable).is_none());
            let warning = |variable| format!("pool {name}: {variable} is in `hook_env`, but is not set here");
            self.warnings.extend(unset.map(warning));
        }
        self.warnings.extend(config.store.short_key_warning());
        if config.store.kind == StoreKind::JetStream && config.store.encryption_key.is_none() {
            self.warnings.push(
                "user data is stored in JetStream unencrypted, for any NATS user with access to read: \
                 set [store] encryption_key_env"
                    .into(),
            );
        }
    }

    async fn check_gates(&mut self, config: &Config) {
        let mut logs_in = config.ssh != SshConfig::default();
        for (name, pool) in &config.pools {
            let wipes = config.wipes_of(name);
            logs_in |= wipes.iter().any(|(_, input)| GateChoice::of_input(input).logs_in);
            let ungated: Vec<_> = wipes
                .iter()
                .filter(|(_, input)| !GateChoice::of_input(input).waits_for_boot)
                .map(|(by, _)| by.as_str())
                .collect();
            if pool.ready.is_none() && !ungated.is_empty() {
                self.warnings.push(format!(
                    "pool {name} has no health gate in {}: a server's slot is freed while it still boots, so more than \
                     `max_unavailable` can be down. Add `ready_cloud_init = true` to the input, or a `ready` hook. \
                     Port 22 does not count",
                    ungated.join(", ")
                ));
            }
        }
        if logs_in && let Err(reason) = ssh::check(&config.ssh).await {
            self.errors.push(format!("`ready_cloud_init` cannot work: {reason}"));
        }
    }

    fn check_days(&mut self, config: &Config) {
        let warning = |place: String, cron: &Cron| {
            let narrowed = cron.narrowed()?;
            Some(format!(
                "{place}: `{}` means {}, since either the day or the weekday is enough. To need both, write `{narrowed}`",
                cron.as_str(),
                cron.in_words()
            ))
        };
        for schedule in &config.schedules {
            self.warnings.extend(warning(format!("schedule {}", schedule.name), &schedule.cron));
        }
        for (name, pool) in &config.pools {
            let opens = pool.window.as_ref().map(|window| window.opens());
            self.warnings.extend(opens.and_then(|cron| warning(format!("the window of pool {name}"), cron)));
        }
    }

    fn preview_schedules(&mut self, config: &Config, now: DateTime<Utc>) {
        for schedule in &config.schedules {
            let cron = &schedule.cron;
            let next: Vec<_> = cron.times_after(now).take(PREVIEWED_TIMES).collect();
            let local =
                next.iter().map(|at| at.with_timezone(&cron.timezone()).format("%a %F %R %Z").to_string()).collect();
            let window = config.pools.get(&schedule.pool).and_then(|pool| pool.window.as_ref());
            if window.is_some_and(|window| !next.iter().any(|at| window.is_open(*at))) {
                let (name, pool) = (&schedule.name, &schedule.pool);
                self.warnings.push(format!("schedule {name}: none of its next times is in the window of pool {pool}"));
            }
            self.schedules.push(Times { name: schedule.name.clone(), when: cron.in_words(), next, local });
        }
    }

    async fn check_rules(&mut self, config: &Config) {
        match trigger::nats::describe_rules(config).await {
            Ok(rules) => {
                self.rules.extend(rules.into_iter().map(|(name, how)| Finding { name, found: how.to_string() }))
            }
            // The daemon starts while NATS is down, so that must not fail a check made just before.
            Err(Error::Unavailable(outage)) => self.warnings.push(outage),
            Err(error) => self.errors.push(error.to_string()),
        }
    }

    async fn check_clouds(&mut self, config: Config) {
        let engine = match Engine::in_memory(config.clone()).await {
            Ok(engine) => engine,
            Err(error) => return self.errors.push(error.to_string()),
        };
        let answers = join_all(config.accounts.keys().map(|name| engine.check_account(name))).await;
        for ((name, account), answer) in config.accounts.iter().zip(answers) {
            match answer {
                Ok(()) => {
                    let found = format!("{} accepts its credential", account.cloud.title());
                    self.accounts.push(Finding { name: name.clone(), found });
                }
                Err(error) => self.errors.push(format!("account {name}: {error}")),
            }
        }
        self.check_pools(&engine, &config).await;
        engine.close().await;
    }

    async fn check_pools(&mut self, engine: &Engine, config: &Config) {
        // By cloud rather than by account, since two accounts can be one project.
        let mut owners = BTreeMap::new();
        for (name, pool) in &config.pools {
            let works = self.accounts.iter().any(|account| account.name == pool.account);
            let Some(account) = config.accounts.get(&pool.account).filter(|_| works) else { continue };
            let servers = match engine.status(StatusQuery::of(name)).await {
                Ok(status) => status.servers,
                Err(error) => {
                    self.errors.push(format!("pool {name}: {error}"));
                    continue;
                }
            };
            if servers.is_empty() {
                self.warnings.push(format!("pool {name} selects no server"));
            }
            self.pools.push(Finding { name: name.clone(), found: count(servers.len(), "server") });
            for server in servers {
                let shown = show::server(Some(&server.server_name), Some(&server.server_id));
                if server.standing == Standing::Gone {
                    let id = &server.server_id;
                    self.errors
                        .push(format!("pool {name}: its account has no server {id}; take it out of `server_ids`"));
                }
                if let Some(other) = owners.insert((account.cloud, server.server_id), name) {
                    self.errors.push(format!("the pools {other} and {name} both select {shown}: narrow one of them"));
                }
            }
        }
    }

    fn lines(&self) -> Vec<Line> {
        let good = |kind: &str, name: &str| Line::new(Tone::Good, "ok ").text(format!("{kind} {name}: "));
        let mut lines = Vec::new();
        for (kind, findings) in [("account", &self.accounts), ("pool", &self.pools), ("rule", &self.rules)] {
            lines.extend(findings.iter().map(|finding| good(kind, &finding.name).text(&finding.found)));
        }
        for schedule in &self.schedules {
            lines.push(good("schedule", &schedule.name).text(format!("{}, next at", schedule.when)));
            let times = schedule.local.iter().zip(&schedule.next);
            lines.extend(indented(
                times.map(|(local, at)| Line::from(format!("   {local}  ")).toned(Tone::Faint, text::time(*at))),
            ));
        }
        lines.extend(self.warnings.iter().flat_map(|warning| text::warning(warning)));
        lines.extend(self.errors.iter().flat_map(|error| labelled(Line::new(Tone::Bad, "error: "), error)));
        lines
    }
}
