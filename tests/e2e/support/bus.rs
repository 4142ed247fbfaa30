//! A blocking NATS client.

use std::sync::{Arc, Mutex};

use async_nats::jetstream::{self, stream};
use async_nats::{Client, HeaderMap, Message};
use futures::StreamExt;
use serde_json::Value;
use tokio::runtime::Runtime;

use super::nats::{CLIENT_USER, NatsServer};
use super::{PATIENCE, eventually, wait_for};

pub struct Bus {
    pub client: Client,
    pub jetstream: jetstream::Context,
    runtime: Runtime,
}

impl Bus {
    pub fn to(nats: &NatsServer) -> Self {
        Self::with(nats.client(CLIENT_USER))
    }

    pub fn with(connect: impl Future<Output = Client>) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.expect("a runtime");
        let client = runtime.block_on(connect);
        Self { jetstream: runtime.block_on(async { jetstream::new(client.clone()) }), client, runtime }
    }

    pub fn wait<F: IntoFuture>(&self, work: F) -> F::Output {
        self.runtime.block_on(async { work.await })
    }

    /// A core publish, which nobody confirms.
    pub fn publish(&self, subject: &str, body: impl ToString) {
        self.wait(self.client.publish(subject.to_owned(), body.to_string().into())).expect("a publish");
        self.wait(self.client.flush()).expect("a flush");
    }

    /// A core publish with headers, whose names keep their case.
    pub fn publish_with(&self, subject: &str, headers: &[(&str, &str)], body: impl ToString) {
        let mut map = HeaderMap::new();
        headers.iter().for_each(|(name, value)| map.append(*name, *value));
        let published = self.client.publish_with_headers(subject.to_owned(), map, body.to_string().into());
        self.wait(published).expect("a publish");
        self.wait(self.client.flush()).expect("a flush");
    }

    /// Publishes, and waits for a stream to confirm.
    #[track_caller]
    pub fn store(&self, subject: &str, id: Option<&str>, body: impl ToString) {
        let reply = self.request(subject, id, body);
        assert!(json(&reply)["seq"].as_u64() > Some(0), "{reply:?}");
    }

    /// `id` is sent as `Nats-Msg-Id`.
    #[track_caller]
    pub fn request(&self, subject: &str, id: Option<&str>, body: impl ToString) -> Message {
        let mut headers = HeaderMap::new();
        id.into_iter().for_each(|id| headers.insert("Nats-Msg-Id", id));
        let request = async_nats::Request::new().headers(headers).payload(body.to_string().into());
        self.wait(self.client.send_request(subject.to_owned(), request.timeout(Some(PATIENCE)))).expect("a reply")
    }

    /// Collects what is published on `subject` from now on.
    pub fn listen(&self, subject: &str) -> Heard {
        let heard = Heard::default();
        let (subscriber, messages) = (self.wait(self.client.subscribe(subject.to_owned())), heard.0.clone());
        self.runtime.spawn(subscriber.expect("a subscription").for_each(move |message| {
            messages.lock().expect("the messages").push(message);
            async {}
        }));
        // Any answer, even that nobody listens, shows that the server has read the subscription.
        let _ = self.wait(self.client.request("rekindle.api.nobody", "".into()));
        heard
    }

    pub fn add_stream(&self, name: &str, subject: &str) {
        let config = stream::Config { name: name.into(), subjects: vec![subject.into()], ..Default::default() };
        self.wait(self.jetstream.create_stream(config)).expect("a new stream");
    }

    #[track_caller]
    pub fn stream(&self, name: &str) -> stream::Stream {
        wait_for("the stream", || self.wait(self.jetstream.get_stream(name)).ok())
    }

    /// Waits until the stream has a consumer, and it has acknowledged everything.
    #[track_caller]
    pub fn wait_until_consumed(&self, name: &str) {
        eventually("the stream to be consumed", || {
            let stream = self.stream(name);
            let consumers = self.wait(async { stream.consumers().collect::<Vec<_>>().await });
            let idle = |info: &jetstream::consumer::Info| info.num_pending == 0 && info.num_ack_pending == 0;
            !consumers.is_empty() && consumers.iter().all(|info| info.as_ref().is_ok_and(idle))
        });
    }
}

#[derive(Default)]
pub struct Heard(Arc<Mutex<Vec<Message>>>);

impl Heard {
    pub fn messages(&self) -> Vec<Message> {
        self.0.lock().expect("the messages").clone()
    }

    /// The bodies so far, once there are `count`.
    #[track_caller]
    pub fn at_least(&self, count: usize) -> Vec<Value> {
        eventually("enough messages", || self.messages().len() >= count);
        self.messages().iter().map(json).collect()
    }
}

#[track_caller]
pub fn json(message: &Message) -> Value {
    serde_json::from_slice(&message.payload).unwrap_or_else(|error| panic!("not JSON ({error}): {message:?}"))
}
