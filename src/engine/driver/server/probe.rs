//! One attempt at a health gate. Nothing that the server answers is kept but the status.

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(3);

pub async fn tcp(address: SocketAddr) -> Result<(), String> {
    match tokio::time::timeout(TIMEOUT, tokio::net::TcpStream::connect(address)).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(error)) => Err(format!("{address}: {error}")),
        Err(_) => Err(format!("{address} does not answer")),
    }
}

pub async fn http(url: &str) -> Result<(), String> {
    // A proxy, a redirect or a kept connection could answer in the server's place.
    static CLIENT: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(|| {
        let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        builder.pool_max_idle_per_host(0).timeout(TIMEOUT).build()
    });
    let client = CLIENT.as_ref().map_err(|error| format!("cannot set up an HTTP client: {error}"))?;
    match client.get(url).send().await {
        Ok(reply) if reply.status().is_success() => Ok(()),
        Ok(reply) => Err(format!("`ready_url` answers HTTP {}", reply.status().as_u16())),
        Err(error) => {
            Err(format!("`ready_url` does not answer: {}", anyhow::Error::new(error.without_url()).root_cause()))
        }
    }
}
