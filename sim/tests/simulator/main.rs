//! The simulator keeps its own promises, since every other test relies on them.

mod clouds;
mod control;
mod faults;
mod guests;
mod hetzner;

use std::time::Duration;

use bytes::Bytes;
use rekindle_sim::{Cloud, ConnectionLost, Sim};
use serde_json::{Value, json};

struct Seen {
    status: u16,
    headers: http::HeaderMap,
    /// Null when it is not JSON.
    body: Value,
}

/// Calls one cloud with its token.
struct Client {
    sim: Sim,
    token: String,
    base: String,
}

impl Client {
    fn new(sim: &Sim, cloud: Cloud) -> Self {
        let base = match cloud {
            Cloud::Hetzner => "/v1".into(),
            Cloud::Latitude => String::new(),
            Cloud::Vultr => "/v2".into(),
            Cloud::Stackit => format!("/v2/projects/{}/regions/eu01", sim.options().stackit.project_id),
        };
        Self { sim: sim.clone(), token: sim.token(cloud), base }
    }

    async fn try_send(&self, method: &str, path: &str, body: Value) -> Result<Seen, ConnectionLost> {
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.base))
            .header("authorization", format!("Bearer {}", self.token))
            .header("content-type", "application/json")
            .body(if body.is_null() { Bytes::new() } else { body.to_string().into() });
        let (head, body) = self.sim.handle(request.expect("a request")).await?.into_parts();
        Ok(Seen {
            status: head.status.as_u16(),
            headers: head.headers,
            body: serde_json::from_slice(&body).unwrap_or_default(),
        })
    }

    async fn send(&self, method: &str, path: &str, body: Value) -> Seen {
        self.try_send(method, path, body).await.expect("a reply")
    }

    async fn get(&self, path: &str) -> Seen {
        self.send("GET", path, Value::Null).await
    }

    async fn rebuild(&self, id: &str) -> Result<Seen, ConnectionLost> {
        self.try_send("POST", &format!("/servers/{id}/actions/rebuild"), json!({"image": "debian-12"})).await
    }

    /// The distinct values at `pointer` over the next five seconds.
    async fn course(&self, path: &str, pointer: &str) -> Vec<String> {
        let mut values = Vec::new();
        for _ in 0..20 {
            let body = self.get(path).await.body;
            values.push(body.pointer(pointer).and_then(Value::as_str).unwrap_or("absent").to_owned());
            pass(0.25).await;
        }
        values.dedup();
        values
    }
}

fn start(cloud: Cloud) -> (Sim, Client) {
    let sim = Sim::default();
    (sim.clone(), Client::new(&sim, cloud))
}

async fn pass(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}
