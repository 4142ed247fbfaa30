//! What `/metrics` shows. Counters belong to this process; gauges show the store.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::api::State;

type Labels = Vec<(&'static str, String)>;

#[derive(Clone)]
pub struct Metrics {
    runs_finished: Family<Labels, Counter>,
    step_duration: Family<Labels, Histogram, fn() -> Histogram>,
    cloud_requests: Family<Labels, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let step_duration = Family::new_with_constructor((|| Histogram::new(exponential_buckets(0.01, 4.0, 10))) as _);
        Self { runs_finished: Family::default(), step_duration, cloud_requests: Family::default() }
    }
}

impl Metrics {
    /// A counter that first appears at 1 shows no increase, so an alert would miss the first failure.
    pub fn expect_runs_of(&self, action: &str) {
        State::ALL.into_iter().filter(|state| state.is_final()).for_each(|state| self.count_runs(action, state, 0));
    }

    pub fn run_finished(&self, action: &str, state: State) {
        self.count_runs(action, state, 1);
    }

    fn count_runs(&self, action: &str, state: State, count: u64) {
        self.runs_finished.get_or_create(&vec![("action", action.into()), ("state", state.to_string())]).inc_by(count);
    }

    pub fn step_finished(&self, action: &str, step: &str, duration: Duration) {
        // Ids in a step's name would make a series per run.
        let words: Vec<_> =
            step.split(' ').filter(|word| word.chars().all(|c| c.is_ascii_alphabetic() || c == '_')).collect();
        let labels = vec![("action", action.into()), ("step", words.join(" "))];
        self.step_duration.get_or_create(&labels).observe(duration.as_secs_f64());
    }

    pub fn cloud_request(&self, account: &str, method: &str, status: Option<u16>) {
        let status = status.map_or("none".into(), |status| status.to_string());
        self.cloud_requests
            .get_or_create(&vec![("account", account.into()), ("method", method.into()), ("status", status)])
            .inc();
    }

    pub fn scrape(&self) -> Scrape {
        let mut registry = Registry::with_prefix("rekindle");
        registry.register(
            "runs_finished",
            "Runs that this process brought to a final state",
            self.runs_finished.clone(),
        );
        registry.register(
            "step_duration_seconds",
            "How long the steps of finished runs took",
            self.step_duration.clone(),
        );
        registry.register("cloud_requests", "Requests sent to the clouds", self.cloud_requests.clone());
        Scrape(registry)
    }
}

pub struct Scrape(Registry);

impl Scrape {
    /// Adds one series per `(value of label, reading)`.
    pub fn gauges(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        series: impl IntoIterator<Item = (String, i64)>,
    ) {
        let family = Family::<Labels, Gauge>::default();
        for (value, reading) in series {
            family.get_or_create(&vec![(label, value)]).set(reading);
        }
        self.0.register(name, help, family);
    }

    pub fn gauge(&mut self, name: &str, help: &str, reading: i64) {
        let gauge: Gauge = Gauge::default();
        gauge.set(reading);
        self.0.register(name, help, gauge);
    }

    pub fn into_text(self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.0).expect("writing to a string cannot fail");
        text
    }
}
