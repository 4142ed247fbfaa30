//! What a pool means to Terraform: `require_pool`, `from_pool` and busy servers.

use std::fs;

use super::{PLAN, Terraform, script, was_built_with, wiped};
use crate::support::World;

const POOL: &str = "[pools.web]\naccount = 'prod'\nselector = 'role=web'\n";
const REBUILD: &str = "rekindle_server_rebuild.it";

/// The resource over the web servers and an action on the second, both with `more`.
fn config(more: &str) -> String {
    format!(
        r##"
        variable "script" {{ default = "#!/bin/sh\necho one > /etc/motd\n" }}
        resource "rekindle_rollout" "web" {{
          action     = "server_rebuild"
          server_ids = [42, 43, 44]
          user_data  = var.script
          {more}
        }}
        action "rekindle_server_rebuild" "it" {{
          config {{
            server_id = 43
            {more}
          }}
        }}
        "##
    )
}

#[test]
fn without_the_config_file_require_pool_refuses_plan_and_apply() {
    let mut terraform = Terraform::with(World::new(), &config("require_pool = \"web\""));
    let refusal = "there is no pool \"web\"";
    terraform.apply().exits(1).says(refusal);
    let file = terraform.world.config(POOL);
    terraform.apply().exits(0);
    terraform.var("script", script("two")).run("plan -out=plan").exits(0);

    fs::remove_file(file).unwrap();
    terraform.forget_store().run("plan").exits(1).says(refusal);
    terraform.run("apply plan").exits(1).says(refusal);
    terraform.invoke(REBUILD).exits(1).says(refusal);
    assert!(terraform.world.sim.ledger().writes().is_empty());

    terraform.world.config(POOL);
    terraform.apply().exits(0);
    terraform.world.write("main.tf", config(""));
    terraform.apply().exits(0);
    assert_eq!(wiped(&terraform), ["42", "43", "44"]);
}

#[test]
fn from_pool_is_planned_with_the_pools_input_and_is_not_for_the_resource() {
    let action = "action \"rekindle_server_rebuild\" \"it\" {\nconfig {\nserver_id = 43\nfrom_pool = true\n\
                  created_with = \"other\"\n}\n}";
    let terraform = Terraform::with(World::new(), action);
    terraform.world.write("web.sh", script("pool"));
    terraform.world.config(&format!("{POOL}input = {{ user_data_file = 'web.sh', if_changed = true }}"));
    let first = terraform.invoke(REBUILD).exits(0).says("The disk of server web-2 (43) will be erased");
    assert!(!first.stdout.contains("no user data was given"), "{first}");
    let second = terraform.invoke(REBUILD).exits(0);
    assert!(!second.stdout.contains("erased"), "{second}");
    assert_eq!(wiped(&terraform), ["43"]);
    assert!(was_built_with(&terraform, "43", "pool"));

    terraform.world.write("main.tf", config("from_pool = true"));
    terraform.run("validate").exits(1).says("\"from_pool\" is not expected here");
}

#[test]
fn a_server_that_is_skipped_as_busy_is_named_and_stays_behind() {
    let mut terraform = Terraform::with(World::new(), &config("start_within = \"4s\""));
    let busy = terraform.world.write("busy-43", "");
    let hook = format!("test ! -e {}/busy-$REKINDLE_SERVER_ID || exit 75", busy.parent().unwrap().display());
    terraform.world.config(&format!("{POOL}before = ['sh', '-c', '{hook}']\nbusy_exit_code = 75\nbusy_retry = '2s'"));
    terraform.apply().exits(0);

    terraform.var("script", script("two")).apply().exits(0).says("Skipped server web-2 (43) as busy");
    terraform.run(PLAN).exits(2).says("The disk of server web-2 (43) will be erased");
    terraform.invoke(REBUILD).exits(0).says("Skipped server web-2 (43) as busy");
    assert_eq!(wiped(&terraform), ["42", "44"]);

    fs::remove_file(busy).unwrap();
    terraform.apply().exits(0);
    assert_eq!(wiped(&terraform), ["42", "44", "43"]);
}
