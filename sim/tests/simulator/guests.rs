use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use rekindle_sim::{Cloud, Fault, FaultKind, Loss};
use serde_json::json;
use tokio::net::TcpListener;

use crate::{pass, start};

/// What a GET receives; nothing when the connection is refused or dropped.
async fn fetch(address: SocketAddr) -> String {
    let exchange = move || {
        let (mut stream, mut reply) = (TcpStream::connect(address)?, String::new());
        stream.write_all(b"GET /v2/os HTTP/1.1\r\nHost: sim\r\nConnection: close\r\n\r\n")?;
        stream.read_to_string(&mut reply).map(|_| reply)
    };
    tokio::task::spawn_blocking(exchange).await.expect("the exchange").unwrap_or_default()
}

async fn wait_until_answering(address: SocketAddr, answers: bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while fetch(address).await.starts_with("HTTP/1.1 200") != answers {
        assert!(Instant::now() < deadline, "gave up waiting for {address}");
        pass(0.01).await;
    }
}

#[tokio::test]
async fn over_sockets_a_reset_drops_the_connection_and_a_guest_follows_its_server() {
    let (sim, client) = start(Cloud::Hetzner);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let api = listener.local_addr().unwrap();
    sim.configure(|options| {
        (options.guest_port, options.durations.wipe) = (Some(api.port()), Duration::from_millis(50))
    });
    tokio::spawn(sim.clone().serve(listener));
    sim.add_fault(Fault::new(FaultKind::ReplyLost(Loss::Reset)));
    assert_eq!(fetch(api).await, "");
    assert!(fetch(api).await.contains("Ubuntu"));

    let [guest, neighbour] = ["42", "43"].map(|id| SocketAddr::from((sim.server(id).unwrap().ip, api.port())));
    wait_until_answering(guest, true).await;
    sim.change_server("42", |server| server.never_healthy = true);
    client.rebuild("42").await.unwrap();
    wait_until_answering(guest, false).await;
    wait_until_answering(neighbour, true).await;
    sim.change_server("42", |server| server.never_healthy = false);
    wait_until_answering(guest, true).await;
}

#[tokio::test(start_paused = true)]
async fn the_old_guest_can_outlast_the_wipe_and_the_new_one_boots_after_it() {
    let (sim, client) = start(Cloud::Hetzner);
    sim.configure(|options| {
        (options.durations.old_guest, options.durations.boot) = (Duration::from_secs(5), Duration::from_secs(2))
    });
    client.rebuild("42").await.unwrap();
    for (pause, up) in [(4.0, true), (2.0, false), (2.0, true)] {
        pass(pause).await;
        assert_eq!(sim.guest_is_up("42"), up);
    }
}

#[tokio::test(start_paused = true)]
async fn bad_user_data_keeps_a_guest_down_until_it_is_replaced() {
    let (sim, client) = start(Cloud::Hetzner);
    sim.configure(|options| options.unhealthy_user_data = Some("broken".into()));
    for (user_data, up) in [("# broken", false), ("# mended", true)] {
        client.send("POST", "/servers/42/actions/rebuild", json!({"image": "debian-12", "user_data": user_data})).await;
        assert!(!sim.guest_is_up("42"));
        pass(10.0).await;
        assert_eq!(sim.guest_is_up("42"), up);
    }
}
