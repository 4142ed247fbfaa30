//! Over pipes in memory, on paused time.

use std::sync::Arc;

use axum::body::Bytes;
use axum::routing::{get, post};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

struct Pipes(mpsc::UnboundedReceiver<DuplexStream>);

impl Listener for Pipes {
    type Io = DuplexStream;
    type Addr = ();

    async fn accept(&mut self) -> (DuplexStream, ()) {
        (self.0.recv().await.unwrap(), ())
    }

    fn local_addr(&self) -> std::io::Result<()> {
        Ok(())
    }
}

struct Server {
    task: AbortOnDropHandle<()>,
    pipes: mpsc::UnboundedSender<DuplexStream>,
    /// The bodies that reached the handler of `/slow`.
    bodies: Arc<Mutex<Vec<Bytes>>>,
    stop: CancellationToken,
}

impl Server {
    /// `/slow` takes a minute, and `/stream` sends three lines a minute apart.
    fn start(capacity: usize) -> Self {
        let bodies = Arc::<Mutex<Vec<Bytes>>>::default();
        let received = bodies.clone();
        let slow = async move |body: Bytes| {
            received.lock().push(body);
            sleep(MINUTE).await;
            "at last"
        };
        let line = async |n: u8| {
            sleep(MINUTE).await;
            (n < 3).then(|| (Ok::<_, Infallible>(format!("line {n}")), n + 1))
        };
        let router = Router::new()
            .route("/", get(async || "fine"))
            .route("/large", get(async || "x".repeat(1 << 20)))
            .route("/slow", post(slow).get(async || sleep(MINUTE).await))
            .route("/stream", get(async move || Body::from_stream(futures::stream::unfold(0, line))));
        let (pipes, accepted) = mpsc::unbounded_channel();
        let stop = CancellationToken::new();
        let task = AbortOnDropHandle::new(tokio::spawn(serve(Pipes(accepted), router, capacity, stop.clone())));
        Self { task, pipes, bodies, stop }
    }

    async fn send(&self, text: &str) -> DuplexStream {
        let (mut ours, theirs) = tokio::io::duplex(4096);
        self.pipes.send(theirs).unwrap();
        ours.write_all(text.as_bytes()).await.unwrap();
        ours
    }

    async fn get(&self, path: &str) -> DuplexStream {
        self.send(&format!("GET {path} HTTP/1.1\r\nconnection: close\r\n\r\n")).await
    }
}

/// All that comes until the connection is closed.
async fn read_all(connection: &mut DuplexStream) -> String {
    let mut text = String::new();
    timeout(10 * MINUTE, connection.read_to_string(&mut text)).await.expect("it stayed open").unwrap();
    text
}

#[tokio::test(start_paused = true)]
async fn a_client_that_goes_quiet_at_any_point_is_cut_off_and_half_a_body_is_never_acted_on() {
    let server = Server::start(9);
    let half_a_body = "POST /slow HTTP/1.1\r\ncontent-length: 9\r\n\r\n{}";
    let one_chunk = "POST /slow HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n2\r\n{}\r\n";
    for sent in ["", "GET / HTTP/1.1\r\nhost", "GET / HTTP/1.1\r\n\r\n", half_a_body, one_chunk] {
        let began = Instant::now();
        read_all(&mut server.send(sent).await).await;
        assert_eq!(began.elapsed().as_secs(), 15, "{sent:?}");
    }
    assert!(server.bodies.lock().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_request_that_trickles_in_is_cut_off_within_30_s() {
    let server = Server::start(9);
    for start in ["GET / HTTP/1.1\r\nhost: ", "POST /slow HTTP/1.1\r\ncontent-length: 999\r\n\r\n"] {
        let began = Instant::now();
        let mut connection = server.send("").await;
        sleep(Duration::from_secs(14)).await;
        connection.write_all(start.as_bytes()).await.unwrap();
        while connection.write_all(b"x").await.is_ok() {
            assert!(began.elapsed() < Duration::from_secs(30), "{start:?}");
            sleep(Duration::from_secs(1)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_does_not_take_its_reply_is_cut_off() {
    let server = Server::start(9);
    let mut connection = server.get("/large").await;
    sleep(Duration::from_secs(16)).await;
    assert!(read_all(&mut connection).await.len() <= 4096);
}

#[tokio::test(start_paused = true)]
async fn a_crowd_of_idle_clients_makes_way_for_a_request_and_displaces_no_answer_under_way() {
    let server = Server::start(10);
    let mut stream = server.get("/stream").await;
    let mut slow_get = server.get("/slow").await;
    let mut slow_post = server.send("POST /slow HTTP/1.1\r\ncontent-length: 2\r\n\r\n{}").await;
    let mut crowd = Vec::new();
    for _ in 0..30 {
        crowd.push(server.send("").await);
    }

    let began = Instant::now();
    assert!(read_all(&mut server.get("/").await).await.ends_with("fine"));
    assert!(began.elapsed() < Duration::from_secs(3));
    let mut still_open = 0;
    for idle in &mut crowd {
        still_open += usize::from(idle.write_all(b"G").await.is_ok());
    }
    assert_eq!(still_open, 10 - 4);

    assert!(read_all(&mut slow_get).await.starts_with("HTTP/1.1 200"));
    assert!(read_all(&mut slow_post).await.ends_with("at last"));
    assert!(read_all(&mut stream).await.contains("line 2"));
}

#[tokio::test(start_paused = true)]
async fn a_stop_waits_for_the_requests_in_hand_and_not_for_idle_clients() {
    let server = Server::start(9);
    let mut idle = server.send("GET / HTTP/1.1\r\n\r\n").await;
    let mut slow = server.get("/slow").await;
    sleep(Duration::from_secs(1)).await;
    let began = Instant::now();
    server.stop.cancel();
    read_all(&mut idle).await;
    assert_eq!(began.elapsed(), Duration::ZERO);
    server.task.await.unwrap();
    assert!(read_all(&mut slow).await.starts_with("HTTP/1.1 200"));
}

#[tokio::test(start_paused = true)]
async fn a_large_body_may_take_longer_as_long_as_it_keeps_coming() {
    let server = Server::start(9);
    let mut connection =
        server.send(&format!("POST /slow HTTP/1.1\r\ncontent-length: {}\r\n\r\n", LARGEST_BODY + 2)).await;
    for part in [vec![b'x'; LARGEST_BODY + 1], vec![b'x']] {
        sleep(CLIENT_PATIENCE - Duration::from_secs(1)).await;
        connection.write_all(&part).await.unwrap();
    }
    assert!(read_all(&mut connection).await.ends_with("at last"));
}
