//! A `[[notify]]` URL.

use std::future::IntoFuture;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use serde_json::Value;

use super::wait_for;

/// Takes notifications on loopback. While `status` is not 200 it keeps none.
pub struct Receiver {
    pub url: String,
    inbox: Arc<Mutex<Inbox>>,
    _runtime: tokio::runtime::Runtime,
}

#[derive(Default)]
struct Inbox {
    status: StatusCode,
    turned_away: usize,
    taken: Vec<(String, Value)>,
}

impl Receiver {
    pub fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/secret-path", listener.local_addr().unwrap());
        let inbox = Arc::new(Mutex::new(Inbox::default()));
        let shared = inbox.clone();
        let take = move |headers: HeaderMap, body: String| async move {
            let mut inbox = shared.lock().unwrap();
            if inbox.status == StatusCode::OK {
                let content_type = headers["content-type"].to_str().unwrap().to_owned();
                inbox.taken.push((content_type, serde_json::from_str(&body).unwrap()));
            } else {
                inbox.turned_away += 1;
            }
            (inbox.status, "/secret-path")
        };
        let routes = axum::Router::new().route("/secret-path", axum::routing::post(take));
        runtime.spawn(axum::serve(listener, routes).into_future());
        Self { url, inbox, _runtime: runtime }
    }

    pub fn answer(&self, status: StatusCode) {
        self.inbox.lock().unwrap().status = status;
    }

    pub fn turned_away(&self) -> usize {
        self.inbox.lock().unwrap().turned_away
    }

    pub fn first(&self) -> (String, Value) {
        wait_for("a notification", || self.inbox.lock().unwrap().taken.first().cloned())
    }
}
