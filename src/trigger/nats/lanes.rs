//! Stores many requests at once, yet those for one server in the order they came.

use std::collections::HashMap;
use std::convert::Infallible;

use serde_json::Value;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

/// Requests in hand at once. The store commits them in groups.
const WIDTH: usize = 128;

/// How an input names its servers. Only the cloud knows whether two that differ in this mean the same one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Naming {
    Id,
    Name,
    Fleet,
}

/// The server that an input names.
pub struct Target(Naming, String);

impl Target {
    pub fn of(input: &Value) -> Self {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_lowercase());
        match (&input["server_id"], &input["server_name"]) {
            (Value::Null, Value::Null) => Self(Naming::Fleet, String::new()),
            (Value::Null, name) => Self(Naming::Name, text(name)),
            (id, _) => Self(Naming::Id, text(id)),
        }
    }
}

/// Closed when the request before this one is done with.
pub type Turn = oneshot::Receiver<Infallible>;

#[derive(Default)]
pub struct Lanes {
    tasks: JoinSet<()>,
    naming: Option<Naming>,
    last: HashMap<String, Turn>,
}

impl Lanes {
    /// Waits for room, then spawns `work`. The work must await the turn it is given before it submits.
    pub async fn push<F>(&mut self, Target(naming, server): Target, work: impl FnOnce(Option<Turn>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        if self.naming.replace(naming) != Some(naming) {
            self.finish().await;
        }
        while self.tasks.len() >= WIDTH {
            self.tasks.join_next().await;
        }
        if self.last.len() >= 2 * WIDTH {
            self.last.retain(|_, turn| turn.try_recv() == Err(oneshot::error::TryRecvError::Empty));
        }
        let (done, turn) = oneshot::channel();
        let work = work(self.last.insert(server, turn));
        self.tasks.spawn(async move {
            work.await;
            drop(done);
        });
    }

    pub async fn finish(&mut self) {
        while self.tasks.join_next().await.is_some() {}
        self.last.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};
    use std::time::Duration;

    use serde_json::json;
    use tokio::time::{Instant, sleep};

    use super::*;

    /// The positions of the inputs, in the order in which their work ended.
    async fn ends(inputs: Vec<(Value, u64)>) -> Vec<usize> {
        let ended = Arc::new(Mutex::new(Vec::new()));
        let mut lanes = Lanes::default();
        for (position, (input, millis)) in inputs.into_iter().enumerate() {
            let ended = ended.clone();
            let work = |turn: Option<Turn>| async move {
                futures::future::OptionFuture::from(turn).await;
                sleep(Duration::from_millis(millis)).await;
                ended.lock().unwrap().push(position);
            };
            lanes.push(Target::of(&input), work).await;
            assert!(lanes.last.len() <= 2 * WIDTH);
        }
        lanes.finish().await;
        ended.lock().unwrap().clone()
    }

    #[tokio::test(start_paused = true)]
    async fn requests_for_one_server_keep_their_order_however_they_name_it() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let servers: Vec<u32> = (0..1000).map(|_| random.u32(..1 << (seed % 10))).collect();
            let input = |server: &u32| match random.u8(..200) {
                0 => (json!({"server_name": format!("web-{server}")}), random.u64(..50)),
                1 => (json!({"server_ids": [server]}), random.u64(..50)),
                2..100 => (json!({"server_id": server}), random.u64(..50)),
                _ => (json!({"server_id": server.to_string()}), random.u64(..50)),
            };
            let ended = ends(servers.iter().map(input).collect()).await;
            assert_eq!(ended.len(), servers.len());
            let mut latest = HashMap::new();
            for position in ended {
                assert!(latest.insert(servers[position], position) < Some(position), "seed {seed}");
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn requests_for_different_servers_do_not_wait_for_each_other() {
        let start = Instant::now();
        ends((0..WIDTH).map(|server| (json!({"server_id": server}), 1000)).collect()).await;
        assert_eq!(start.elapsed().as_secs(), 1);
    }
}
