//! The simulator on a socket.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::wire::Reply;
use crate::{ConnectionLost, Sim};

const LARGEST_BODY: usize = 4 << 20;

impl Sim {
    /// Serves [`Sim::handle`] over HTTP/1 until the future is dropped.
    pub async fn serve(self, listener: TcpListener) {
        self.start_guests();
        let mut connections = JoinSet::new();
        loop {
            let stream = accept(&listener).await;
            let sim = self.clone();
            // When the service fails, hyper closes the connection without a reply.
            let service = service_fn(move |request| sim.clone().respond(request));
            connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            while connections.try_join_next().is_some() {}
        }
    }

    async fn respond(self, request: http::Request<Incoming>) -> Result<http::Response<Full<Bytes>>, ConnectionLost> {
        let (head, body) = request.into_parts();
        let response = match Limited::new(body, LARGEST_BODY).collect().await {
            Ok(body) => self.handle(http::Request::from_parts(head, body.to_bytes())).await?,
            Err(_) => Reply::empty(413).into_http(),
        };
        Ok(response.map(Full::new))
    }
}

pub(crate) async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) if stream.set_nodelay(true).is_ok() => return stream,
            // Most likely out of file descriptors, which passes.
            _ => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}
