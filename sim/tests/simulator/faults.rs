use std::time::Duration;

use rekindle_sim::{Cloud, Fault, FaultKind, Loss};

use crate::{pass, start};

#[tokio::test(start_paused = true)]
async fn a_lost_reply_wipes_and_a_lost_request_does_not_and_both_look_alike() {
    for (loss, status) in Loss::ALL.into_iter().zip([Some(502), Some(504), None, None]) {
        for (kind, wipes) in [(FaultKind::ReplyLost(loss), 1), (FaultKind::RequestLost(loss), 0)] {
            let (sim, client) = start(Cloud::Hetzner);
            sim.add_fault(Fault::new(kind));
            assert_eq!(client.rebuild("42").await.ok().map(|seen| seen.status), status);
            assert_eq!((sim.wipes_of("42"), sim.ledger().writes().len()), (wipes, 1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_request_lands_after_its_client_gave_up() {
    let (sim, client) = start(Cloud::Hetzner);
    sim.add_fault(Fault::new(FaultKind::LandsLate { after: Duration::from_secs(40), loss: Loss::Hang }));
    assert!(tokio::time::timeout(Duration::from_secs(30), client.rebuild("42")).await.is_err());
    assert_eq!(sim.wipes_of("42"), 0);
    pass(60.0).await;
    let ledger = sim.ledger();
    assert_eq!((ledger.effects[0].started.elapsed.as_secs(), ledger.effects[0].request), (40, Some(0)));
}

#[tokio::test(start_paused = true)]
async fn a_fault_strikes_only_the_matches_that_it_names() {
    let (sim, client) = start(Cloud::Hetzner);
    sim.add_fault(Fault::new(FaultKind::RateLimited).on("GET", "/servers").server("42").nth(2).times(2));
    sim.add_fault(Fault::new(FaultKind::Locked).writes().always());
    sim.add_fault(Fault::new(FaultKind::Locked).cloud(Cloud::Vultr).always());
    let mut statuses = Vec::new();
    for id in [42, 43, 42, 420, 42, 42] {
        statuses.push(client.get(&format!("/servers/{id}")).await.status);
    }
    assert_eq!(statuses, [200, 200, 429, 404, 429, 200]);
}

#[tokio::test(start_paused = true)]
async fn chance_is_repeatable() {
    let mut runs = Vec::new();
    for _ in 0..2 {
        let (sim, client) = start(Cloud::Hetzner);
        sim.add_fault(Fault::new(FaultKind::RateLimited).probability(0.3));
        for _ in 0..200 {
            client.get("/isos/3001").await;
        }
        runs.push(sim.ledger().requests.iter().map(|request| request.fault.is_some()).collect::<Vec<_>>());
    }
    assert_eq!(runs[0], runs[1]);
    assert!((40..80).contains(&runs[0].iter().filter(|struck| **struck).count()));
}

#[tokio::test(start_paused = true)]
async fn a_failed_job_has_erased_the_disk_and_the_next_wipe_repairs_it() {
    let (sim, client) = start(Cloud::Hetzner);
    sim.add_fault(Fault::new(FaultKind::JobFails));
    let action = format!("/actions/{}", client.rebuild("42").await.unwrap().body["action"]["id"]);
    assert_eq!(client.course(&action, "/action/status").await, ["running", "error"]);
    assert!(sim.ledger().wipes()[0].failed && !sim.guest_is_up("42"));
    client.rebuild("42").await.unwrap();
    pass(5.0).await;
    assert!(sim.guest_is_up("42"));
}

#[tokio::test(start_paused = true)]
async fn only_a_reply_that_arrives_shows_an_end() {
    let (sim, client) = start(Cloud::Hetzner);
    let action = format!("/actions/{}", client.rebuild("42").await.unwrap().body["action"]["id"]);
    for kind in
        [FaultKind::ReplyLost(Loss::BadGateway), FaultKind::UnreadableReply, FaultKind::Delay(Duration::from_secs(2))]
    {
        sim.add_fault(Fault::new(kind));
        pass(5.0).await;
        client.get(&action).await;
    }
    let wipe = sim.ledger().effects[0].clone();
    assert_eq!([wipe.ended, wipe.end_shown].map(|stamp| stamp.unwrap().elapsed.as_secs()), [3, 17]);
}
