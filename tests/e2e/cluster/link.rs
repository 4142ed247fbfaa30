//! One daemon's way to the NATS nodes, which can be cut while the daemon still reaches its clients and the cloud.

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;

use crate::support::nats::NatsServer;

/// A relay for each node. A cut closes nothing, as in a real partition: bytes wait, and arrive late once it is mended.
pub struct Link {
    /// The `[nats]` section that leads through the relays.
    pub config_section: String,
    is_cut: watch::Sender<bool>,
}

impl Link {
    /// The relays last as long as `runtime`.
    pub fn to(nats: &NatsServer, runtime: &Runtime) -> Self {
        let is_cut = watch::Sender::new(false);
        let mut relays = Vec::new();
        for url in nats.url().split(',') {
            let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
            relays.push(format!("nats://{}", listener.local_addr().unwrap()));
            runtime.spawn(relay(listener, url.trim_start_matches("nats://").to_owned(), is_cut.subscribe()));
        }
        Self { config_section: nats.config_section().replace(&nats.url(), &relays.join(",")), is_cut }
    }

    pub fn cut(&self) {
        self.is_cut.send_replace(true);
    }

    pub fn mend(&self) {
        self.is_cut.send_replace(false);
    }
}

async fn relay(listener: TcpListener, node: String, is_cut: watch::Receiver<bool>) {
    loop {
        let (daemon, _) = listener.accept().await.unwrap();
        tokio::spawn(connect(daemon, node.clone(), is_cut.clone()));
    }
}

async fn connect(daemon: TcpStream, node: String, mut is_cut: watch::Receiver<bool>) -> io::Result<()> {
    until_mended(&mut is_cut).await?;
    let node = TcpStream::connect(node).await?;
    daemon.set_nodelay(true)?;
    node.set_nodelay(true)?;
    let (from_daemon, to_daemon) = daemon.into_split();
    let (from_node, to_node) = node.into_split();
    let (up, down) = tokio::join!(forward(from_daemon, to_node, is_cut.clone()), forward(from_node, to_daemon, is_cut));
    up.and(down)
}

/// Dropping `to` passes the end of the stream on, so that too waits for the link.
async fn forward(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, mut is_cut: watch::Receiver<bool>) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let read = from.read(&mut buffer).await;
        until_mended(&mut is_cut).await?;
        match read? {
            0 => return Ok(()),
            count => to.write_all(&buffer[..count]).await?,
        }
    }
}

async fn until_mended(is_cut: &mut watch::Receiver<bool>) -> io::Result<()> {
    is_cut.wait_for(|is_cut| !is_cut).await.map(drop).map_err(io::Error::other)
}
