//! One request, one reply: no retry and no redirect, since either could send a wipe twice.

use std::sync::OnceLock;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use rekindle_actions::SendError;

/// Shorter than an intent's lifetime plus the settling window, so no request goes out after the search for it ended.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// A connection that the far end has quietly closed would turn a write into doubt.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);

/// Tests put the simulator here, to run without sockets.
#[async_trait]
pub trait Wire: Send + Sync {
    async fn exchange(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, SendError>;
}

/// Clients are built on first use: loading the system's certificates would slow every short command.
#[derive(Default)]
pub struct Http {
    remote: OnceLock<Result<reqwest::Client, String>>,
    loopback: OnceLock<Result<reqwest::Client, String>>,
}

impl Http {
    fn client(&self, url: &url::Url) -> Result<&reqwest::Client, SendError> {
        let is_plain_loopback = url.scheme() == "http" && is_loopback(url);
        let client = if is_plain_loopback { &self.loopback } else { &self.remote }.get_or_init(|| {
            let builder = reqwest::Client::builder()
                .redirect(reqwest::redirect::Policy::none())
                .retry(reqwest::retry::never())
                .connect_timeout(CONNECT_TIMEOUT)
                .timeout(REQUEST_TIMEOUT)
                .pool_idle_timeout(IDLE_TIMEOUT);
            let builder = if is_plain_loopback { builder.no_proxy().tls_certs_only([]) } else { builder };
            builder.build().map_err(|error| format!("cannot set up an HTTP client: {:#}", anyhow::Error::new(error)))
        });
        client.as_ref().map_err(|error| SendError::Denied(error.clone()))
    }
}

#[async_trait]
impl Wire for Http {
    async fn exchange(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, SendError> {
        let request =
            reqwest::Request::try_from(request).map_err(|error| SendError::Denied(error.without_url().to_string()))?;
        let host = request.url().host_str().unwrap_or_default().to_owned();
        let failure = |error: reqwest::Error| {
            let never_connected = error.is_connect();
            let cause = anyhow::Error::new(error.without_url()).root_cause().to_string();
            if never_connected {
                SendError::NotSent(format!("cannot connect to {host}: {cause}"))
            } else {
                SendError::Unclear(format!("no reply from {host}: {cause}"))
            }
        };
        let reply = self.client(request.url())?.execute(request).await.map_err(failure)?;
        let (status, headers) = (reply.status(), reply.headers().clone());
        let mut response = http::Response::new(reply.bytes().await.map_err(failure)?);
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    }
}

/// Whether the URL names this machine. No name is looked up.
pub fn is_loopback(url: &url::Url) -> bool {
    match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(url::Host::Domain("localhost")),
    }
}
