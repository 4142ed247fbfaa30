//! Schedules over weeks of the calendar.

use std::time::Duration;

use chrono::NaiveDate;
use rekindle_sim::Cloud;
use tokio_util::sync::CancellationToken;

use super::rig::Rig;
use crate::api::Service;
use crate::clock::Clock;
use crate::trigger;

#[tokio::test(start_paused = true)]
async fn crontabs_idiom_for_the_first_sunday_wipes_on_no_other_day() {
    let mut rig = Rig::new(Cloud::Hetzner).configured(
        "[pools.nodes]\naccount = 'hetzner'\nselector = 'role=node'\ninput = { image = 'debian-13' }\n\
         [[schedules]]\nname = 'monthly'\ncron = '0 3 */100,1-7 * SUN'\npool = 'nodes'\naction = 'server_rebuild'",
    );
    rig.add_nodes(1);

    let mut wiped_on = Vec::new();
    for day in NaiveDate::from_ymd_opt(2027, 1, 1).unwrap().iter_days().take(45) {
        // Only the minutes around each night's 03:00 are lived through, which keeps the test quick.
        rig.clock = Clock::Paused(day.and_hms_opt(2, 59, 0).unwrap().and_utc(), tokio::time::Instant::now());
        let daemon = rig.daemon();
        let triggers = trigger::run(daemon.engine.clone(), CancellationToken::new());
        tokio::time::sleep(Duration::from_mins(10)).await;
        triggers.finish().await;
        daemon.close().await;
        wiped_on.resize(rig.sim.ledger().wipes().len(), day.to_string());
    }

    assert_eq!(wiped_on, ["2027-01-03", "2027-02-07"]);
}
