//! Takes the place of a `[[notify]]` URL, and remembers what it was told.

use tokio::sync::watch;

use super::rig::{Process, Rig};
use crate::api::{Run, State};
use crate::engine::Sink;

const NOTIFY: &str = "\n[[notify]]\nurl_env = 'NOTIFY_URL'\n";
const EVERY_STATE: &str =
    "on = ['awaiting_approval', 'needs_attention', 'succeeded', 'skipped', 'refused', 'failed', 'cancelled']\n";

pub struct Receiver {
    sink: String,
    delivered: watch::Sender<Vec<Run>>,
}

impl Receiver {
    /// Adds its table to the end of the rig's config.
    pub fn add_to(rig: &mut Rig) -> Self {
        let receiver = Self::add_with_defaults(rig);
        rig.config += EVERY_STATE;
        receiver
    }

    /// Likewise, without `on`.
    pub fn add_with_defaults(rig: &mut Rig) -> Self {
        rig.config += NOTIFY;
        // Nothing is sent there.
        rig.env.insert("NOTIFY_URL".into(), "http://127.0.0.1:9".into());
        Self { sink: rig.parse_config().notify.remove(0).id, delivered: watch::Sender::default() }
    }

    /// Lets the process deliver from now on. A mishap can strike each delivery.
    pub fn listen_to(&self, process: &Process) {
        let engine = process.engine.clone();
        let fuse = process.fuse.clone();
        let delivered = self.delivered.clone();
        let sink = self.sink.clone();
        tokio::spawn(async move {
            let deliver = |run: Run| {
                let event = format!("deliver {}", run.state);
                let delivered = &delivered;
                let arrive = async move {
                    delivered.send_modify(|delivered| delivered.push(run));
                    Ok(())
                };
                fuse.pass(event, arrive, Err("injected".to_owned()))
            };
            engine.send_events(Sink::Notify(&sink), deliver).await;
        });
    }

    pub fn runs(&self) -> Vec<Run> {
        self.delivered.borrow().clone()
    }

    /// Each run's id, with a state that it was said to be in.
    pub fn delivered(&self) -> Vec<(String, State)> {
        self.delivered.borrow().iter().map(|run| (run.id.clone(), run.state)).collect()
    }

    /// Waits for the next notification about this run.
    pub async fn news_of(&self, id: &str) {
        let mut delivered = self.delivered.subscribe();
        let known = delivered.borrow().len();
        delivered.wait_for(|all| all[known..].iter().any(|run| run.id == id)).await.unwrap();
    }
}
