//! A read that fails or hangs must not cost the rest of a fleet anything, on any cloud.

use std::time::Duration;

use futures::future::join_all;
use rekindle_sim::{Cloud, Fault, FaultKind, Ledger, Loss, Options, Server};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::rig::{Expect, Process, Rig};
use crate::api::State;

/// Shorter than a request's timeout, so that waiting for a hung read would miss all of it.
const WIPE: Duration = Duration::from_secs(25);
/// Far less than a request's timeout, and more than polls that fall differently can explain.
const SLIGHTLY: Duration = Duration::from_secs(12);

struct Fleet {
    rig: Rig,
    cloud: Cloud,
    ids: Vec<String>,
}

impl Fleet {
    fn new(cloud: Cloud, size: usize) -> Self {
        let mut options = Options { empty: true, ..Options::default() };
        options.durations.wipe = WIPE;
        let rig = Rig::with(cloud, options);
        let ids = (0..size).map(|_| rig.sim.add_server(Server::on(cloud))).collect();
        Self { rig, cloud, ids }
    }

    fn action(&self) -> &'static str {
        match self.cloud {
            Cloud::Hetzner | Cloud::Vultr => "server_rebuild",
            Cloud::Latitude => "server_reinstall",
            Cloud::Stackit => "server_recreate",
        }
    }

    /// Wipes every server at once, each exactly once, and gives the time that took.
    async fn wipe(&self, process: &Process) -> Duration {
        let began = Instant::now();
        for run in join_all(self.ids.iter().map(|id| process.perform(self.action(), json!({"server_id": id})))).await {
            run.is(State::Succeeded, "");
        }
        let ledger = self.rig.sim.ledger();
        assert!(self.ids.iter().all(|id| ledger.wipes_of(id) == 1), "{:?}", ledger.wipes_per_server());
        began.elapsed()
    }

    async fn wipe_undisturbed(cloud: Cloud, size: usize) -> (Duration, Ledger) {
        let fleet = Self::new(cloud, size);
        let took = fleet.wipe(&fleet.rig.command()).await;
        (took, fleet.rig.sim.ledger())
    }

    /// The fault begins once `wipes` of the fleet's wipes have been sent.
    async fn wipe_with(&self, fault: Fault, wipes: usize) -> Duration {
        let strike = async {
            while self.rig.sim.with_ledger(|ledger| ledger.wipes().len()) < wipes {
                sleep(Duration::from_millis(5)).await;
            }
            self.rig.sim.add_fault(fault);
        };
        let process = self.rig.command();
        let (took, ()) = tokio::join!(self.wipe(&process), strike);
        assert!(self.rig.sim.with_ledger(|ledger| ledger.requests.iter().any(|request| request.fault.is_some())));
        took
    }
}

fn lost_read(loss: Loss) -> Fault {
    Fault::new(FaultKind::RequestLost(loss)).on("GET", "/")
}

#[tokio::test(start_paused = true)]
async fn one_hung_read_makes_no_run_miss_its_wipe_or_wait_for_the_timeout() {
    const SIZE: usize = 5;
    for cloud in Cloud::ALL {
        let (usual, _) = Fleet::wipe_undisturbed(cloud, SIZE).await;
        for wipes in [0, SIZE] {
            let took = Fleet::new(cloud, SIZE).wipe_with(lost_read(Loss::Hang), wipes).await;
            assert!(took < usual + SLIGHTLY, "{cloud:?} after {wipes} wipes: {took:?}, not {usual:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_whose_reads_always_fail_or_hang_holds_up_no_other() {
    const SIZE: usize = 3;
    for cloud in Cloud::ALL {
        let (usual, _) = Fleet::wipe_undisturbed(cloud, SIZE).await;
        for loss in [Loss::BadGateway, Loss::Hang] {
            let fleet = Fleet::new(cloud, SIZE);
            // No list has it, so it is read by its id.
            let unlisted = fleet.rig.sim.add_server(Server::on(cloud));
            fleet.rig.sim.delete_server(&unlisted);
            fleet.rig.sim.add_fault(lost_read(loss).server(&unlisted).always());
            let process = fleet.rig.command();
            let (_, took) =
                tokio::join!(process.begin(fleet.action(), json!({"server_id": unlisted})), fleet.wipe(&process));
            assert!(took < usual + SLIGHTLY, "{cloud:?}, {loss:?}: {took:?}, not {usual:?}");
            assert!(!fleet.rig.sim.ledger().requests_to("GET", &unlisted).is_empty());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn deleted_servers_are_created_again_while_a_share_of_all_reads_is_lost() {
    const SIZE: usize = 60;
    let (usual, undisturbed) = Fleet::wipe_undisturbed(Cloud::Stackit, SIZE).await;
    let fleet = Fleet::new(Cloud::Stackit, SIZE);
    let took = fleet.wipe_with(lost_read(Loss::BadGateway).probability(0.15), 1).await;
    assert_eq!(fleet.rig.sim.servers(Cloud::Stackit).len(), SIZE);
    assert!(took < usual * 2, "{took:?}, not {usual:?}");
    let requests = fleet.rig.sim.ledger().requests.len();
    assert!(requests < undisturbed.requests.len() * 3 / 2, "{requests}, not {}", undisturbed.requests.len());
}

#[tokio::test(start_paused = true)]
async fn a_cloud_that_is_always_slow_is_not_asked_everything_twice() {
    const REPLY_TAKES: Duration = Duration::from_secs(3);
    let fleet = Fleet::new(Cloud::Hetzner, 1);
    fleet.wipe_with(Fault::new(FaultKind::Delay(REPLY_TAKES)).on("GET", "/").always(), 0).await;
    let requests = fleet.rig.sim.ledger().requests;
    let sent_again = requests.windows(2).filter(|pair| {
        let is_same = pair[0].path == pair[1].path && pair[0].query == pair[1].query;
        is_same && pair[1].at.elapsed - pair[0].at.elapsed < REPLY_TAKES
    });
    assert_eq!(sent_again.count(), 1, "only the first comes as a surprise: {requests:#?}");
}
