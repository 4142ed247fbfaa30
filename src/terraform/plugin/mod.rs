//! Terraform's plugin protocol: the handshake, gRPC over one connection, and the values on the wire.

pub mod proto;
mod tls;
pub mod value;

use std::convert::Infallible;
use std::env;
use std::future::{Ready, ready};
use std::io::Write;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::UnixListener;
use tokio_util::either::Either;
use tonic::Status;
use tonic::server::{Grpc, ServerStreamingService};
use tonic_prost::ProstCodec;

use tls::Tls;

pub type Call = http::Request<Incoming>;
pub type Reply = http::Response<tonic::body::Body>;

/// Terraform connects at once, so after this long it has died.
const CONNECT_WITHIN: Duration = Duration::from_secs(60);
/// A resource's change carries its user data three times: up to 64 MiB of it, and as much again in `created_with`.
const MAX_REQUEST_BYTES: usize = 512 << 20;

/// Answers Terraform's calls until it hangs up, which it does both after `Shutdown` and when it is killed.
pub async fn serve<F>(route: impl Fn(Call) -> F) -> anyhow::Result<()>
where
    F: Future<Output = Reply> + Send + 'static,
{
    let versions = env::var("PLUGIN_PROTOCOL_VERSIONS").unwrap_or_default();
    ensure!(
        versions.split(',').any(|version| version == "6"),
        "the provider speaks plugin protocol 6, which this program does not. Use Terraform 1.14 or OpenTofu 1.11, or later"
    );
    let tls = env::var("PLUGIN_CLIENT_CERT").ok().map(|pem| Tls::pinned_to(&pem)).transpose()?;

    let folder = tempfile::Builder::new()
        .prefix("rekindle")
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir()
        .context("cannot make a folder for the provider's socket. Set TMPDIR to a writable folder")?;
    let path = folder.path().join("plugin");
    let listener = UnixListener::bind(&path)
        .with_context(|| format!("cannot listen on {}. Set TMPDIR to a short, writable path", path.display()))?;
    let certificate = tls.as_ref().map_or("", |tls| &tls.certificate);
    writeln!(std::io::stdout(), "1|6|unix|{}|grpc|{certificate}", path.display())?;

    let accepted = tokio::time::timeout(CONNECT_WITHIN, listener.accept()).await;
    let (socket, _) = accepted.context("Terraform did not connect")??;
    // Removed now, so that a killed provider leaves nothing behind.
    drop((listener, folder));
    let socket = match tls {
        Some(tls) => Either::Left(tls.acceptor.accept(socket).await.context("the TLS handshake failed")?),
        None => Either::Right(socket),
    };

    let service = service_fn(|call| {
        let reply = route(call);
        async move { Ok::<_, Infallible>(reply.await) }
    });
    // A reset is how a killed Terraform hangs up, so it is no failure of ours.
    let _ = http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(socket), service).await;
    Ok(())
}

/// A handler that panics resets the HTTP/2 stream, which Terraform reports as a failed call.
pub async fn unary<Q, A, F>(call: Call, handler: impl FnOnce(Q) -> F) -> Reply
where
    Q: Message + Default + 'static,
    A: Message + 'static,
    F: Future<Output = A> + Send + 'static,
{
    streaming(call, |request| stream::once(handler(request))).await
}

pub async fn streaming<Q, A, S>(call: Call, handler: impl FnOnce(Q) -> S) -> Reply
where
    Q: Message + Default + 'static,
    A: Message + 'static,
    S: Stream<Item = A> + Send + 'static,
{
    let mut grpc = Grpc::new(ProstCodec::<A, Q>::default()).max_decoding_message_size(MAX_REQUEST_BYTES);
    grpc.server_streaming(Handler(Some(handler)), call).await
}

pub fn unimplemented() -> Reply {
    Status::unimplemented("rekindle does not offer this call").into_http()
}

struct Handler<H>(Option<H>);

impl<Q, H, S> ServerStreamingService<Q> for Handler<H>
where
    H: FnOnce(Q) -> S,
    S: Stream<Item: 'static> + Send + 'static,
{
    type Response = S::Item;
    type ResponseStream = BoxStream<'static, Result<S::Item, Status>>;
    type Future = Ready<Result<tonic::Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, request: tonic::Request<Q>) -> Self::Future {
        let replies = self.0.take().map(|handler| handler(request.into_inner()).map(Ok).boxed());
        ready(replies.map(tonic::Response::new).ok_or_else(|| Status::internal("the call was answered already")))
    }
}
