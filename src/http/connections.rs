//! Accepts connections, and keeps clients from holding more of them than the daemon can spare.
//!
//! Promise: a connection that waits for its client is closed after [`CLIENT_PATIENCE`], or sooner if its place is needed.
//! One whose request is being worked on, or that carries an event stream, is left alone.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::serve::Listener;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::api::wire::LARGEST_BODY;

/// For a request's headers, and as long again for its body.
const CLIENT_PATIENCE: Duration = Duration::from_secs(15);
/// Before this, a connection does not lose its place: its request is probably on the way.
const LEAST_PATIENCE: Duration = Duration::from_millis(500);
const ROOM_CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// With [`LARGEST_HEAD`], bounds the memory that clients without a token can take.
const MOST_CONNECTIONS: usize = 4096;
const LARGEST_HEAD: usize = 64 << 10;

/// Half of the limit on open files. The rest is for the store, hooks and calls to the clouds.
pub fn capacity() -> usize {
    let half = getrlimit(Resource::Nofile).current.and_then(|files| usize::try_from(files / 2).ok());
    half.unwrap_or(MOST_CONNECTIONS).clamp(1, MOST_CONNECTIONS)
}

/// Serves at most `capacity` connections at once, until `stop` is cancelled and the requests in hand are answered.
pub async fn serve(mut listener: impl Listener, router: Router, capacity: usize, stop: CancellationToken) {
    let mut open = Vec::new();
    let accept = async {
        loop {
            let (socket, _) = listener.accept().await;
            make_room(&mut open, capacity).await;
            let (phase, watched) = watch::channel(Phase::Idle(Instant::now()));
            let task = tokio::spawn(serve_one(socket, router.clone(), phase, stop.clone()));
            open.push(Connection { task: AbortOnDropHandle::new(task), phase: watched });
        }
    };
    stop.run_until_cancelled(accept).await;
    drop(listener);
    for connection in open {
        connection.task.await.ok();
    }
}

struct Connection {
    task: AbortOnDropHandle<()>,
    phase: watch::Receiver<Phase>,
}

#[derive(Clone, Copy)]
enum Phase {
    /// Since then the client has had to take the last reply, and to send a request's headers.
    Idle(Instant),
    /// Since then the client has had to send the body.
    Receiving(Instant),
    Answering,
}

impl Phase {
    fn waiting_since(self) -> Option<Instant> {
        match self {
            Self::Idle(since) | Self::Receiving(since) => Some(since),
            Self::Answering => None,
        }
    }
}

/// Returns once there is a free place, closing the connection that has waited longest for its client if there is none.
async fn make_room(open: &mut Vec<Connection>, capacity: usize) {
    loop {
        open.retain(|connection| !connection.task.is_finished());
        if open.len() < capacity {
            return;
        }
        let waiting =
            open.iter().enumerate().filter_map(|(index, it)| Some((it.phase.borrow().waiting_since()?, index)));
        match waiting.min() {
            Some((since, index)) if since.elapsed() >= LEAST_PATIENCE => {
                let task = open.swap_remove(index).task;
                task.abort();
                task.await.ok();
            }
            _ => sleep(ROOM_CHECK_INTERVAL).await,
        }
    }
}

async fn serve_one(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    phase: watch::Sender<Phase>,
    stop: CancellationToken,
) {
    let service = service_fn(|request| answer(request, router.clone(), phase.clone()));
    let serving = async {
        let mut builder = http1::Builder::new();
        let mut connection = pin!(builder.max_buf_size(LARGEST_HEAD).serve_connection(TokioIo::new(socket), service));
        if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            connection.await.ok();
        }
    };
    tokio::select! {
        biased;
        () = serving => {}
        () = client_is_too_slow(phase.subscribe()) => {}
    }
}

async fn client_is_too_slow(mut phase: watch::Receiver<Phase>) {
    loop {
        let since = phase.borrow_and_update().waiting_since();
        let deadline = since.unwrap_or_else(Instant::now) + CLIENT_PATIENCE;
        tokio::select! {
            biased;
            Ok(()) = phase.changed() => {}
            () = sleep_until(deadline), if since.is_some() => return,
        }
    }
}

/// Hands a request to the router, and moves `phase` along.
async fn answer(
    request: http::Request<Incoming>,
    router: Router,
    phase: watch::Sender<Phase>,
) -> Result<http::Response<Body>, Infallible> {
    phase.send_replace(Phase::Receiving(Instant::now()));
    // A handler drops the body once it has read all of it, or at once if it takes none.
    let received = |phase| if let Phase::Receiving(_) = phase { Phase::Answering } else { phase };
    let request = request.map(|body| when_dropped(with_time_for_each_part(body, phase.clone()), &phase, received));
    let response = TowerToHyperService::new(router).call(request).await?;
    let is_stream = response.body().size_hint().exact().is_none();
    if is_stream {
        return Ok(response.map(|body| when_dropped(body, &phase, |_| Phase::Idle(Instant::now()))));
    }
    phase.send_replace(Phase::Idle(Instant::now()));
    Ok(response)
}

/// A large body gets [`CLIENT_PATIENCE`] anew for each [`LARGEST_BODY`] that arrives.
fn with_time_for_each_part(body: Incoming, phase: watch::Sender<Phase>) -> Body {
    let mut received = 0;
    Body::new(body.map_frame(move |frame| {
        received += frame.data_ref().map_or(0, |data| data.len());
        if received > LARGEST_BODY {
            received = 0;
            phase.send_replace(Phase::Receiving(Instant::now()));
        }
        frame
    }))
}

/// The same body, which moves `phase` on by `next` when it is dropped.
fn when_dropped(body: Body, phase: &watch::Sender<Phase>, next: fn(Phase) -> Phase) -> Body {
    struct Guard(watch::Sender<Phase>, fn(Phase) -> Phase);
    impl Drop for Guard {
        fn drop(&mut self) {
            let Self(phase, next) = self;
            phase.send_modify(|phase| *phase = next(*phase));
        }
    }
    let guard = Guard(phase.clone(), next);
    Body::new(body.map_err(move |error| {
        let _owned = &guard;
        error
    }))
}

#[cfg(test)]
mod tests;
