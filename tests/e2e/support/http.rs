//! A blocking HTTP client.

use std::sync::LazyLock;

use reqwest::header::HeaderMap;
use serde_json::Value;
use tokio::runtime::Runtime;

use super::PATIENCE;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime")
});

static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
    let builder = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).timeout(PATIENCE);
    builder.build().expect("an HTTP client")
});

#[must_use]
pub struct Request(reqwest::RequestBuilder);

impl Request {
    pub fn new(method: &str, url: &str) -> Self {
        Self(CLIENT.request(method.parse().expect("an HTTP method"), url))
    }

    pub fn token(self, token: &str) -> Self {
        Self(self.0.bearer_auth(token))
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self(self.0.header(name, value))
    }

    pub fn json(self, body: &Value) -> Self {
        Self(self.0.json(body))
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self(self.0.body(body.into()))
    }

    /// Returns once the headers have come, as is needed for an event stream.
    pub fn open(self) -> reqwest::Result<Incoming> {
        RUNTIME.block_on(async { self.0.send().await }).map(Incoming)
    }

    pub fn try_send(self) -> reqwest::Result<Reply> {
        self.open()?.read()
    }

    #[track_caller]
    pub fn send(self) -> Reply {
        self.try_send().expect("a reply")
    }
}

pub struct Incoming(reqwest::Response);

impl Incoming {
    pub fn read(self) -> reqwest::Result<Reply> {
        let (status, headers) = (self.0.status().as_u16(), self.0.headers().clone());
        Ok(Reply { status, headers, text: RUNTIME.block_on(self.0.text())? })
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.text) {
            Ok(document) => document,
            Err(error) => panic!("the reply is not JSON ({error}): {}", self.text),
        }
    }

    /// Empty when the header is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }
}
