use std::collections::BTreeSet;

use serde_json::json;

use super::{As, config, id_of};
use crate::daemon::api::operations;
use crate::daemon::list;
use crate::support::{Daemon, OPERATOR, VIEWER, World};

/// The columns of [`ROUTES`], each with its role. Every request is about the pool workers, or its rule.
const CALLERS: [(Option<&str>, &str); 7] = [
    (None, "nobody"),
    (Some("unknown"), "nobody"),
    (Some("alerts"), "trigger"),
    (Some(VIEWER), "viewer"),
    (Some("of-web"), "operator"),
    (Some("of-workers"), "operator"),
    (Some(OPERATOR), "operator"),
];

/// The run is a cancelled one, so a 409 says that the caller was let in.
#[rustfmt::skip]
const ROUTES: [(&str, &str, [u16; 7]); 34] = [
    //                                          no   unknown trigger viewer other this operator
    //                                          token                       pool  pool
    ("POST",   "/v1/runs",                      [401, 401,   403,    403,   403,  201, 200]),
    ("POST",   "/v1/preview",                   [401, 401,   403,    403,   403,  200, 200]),
    ("POST",   "/hooks/{rule}",                 [401, 401,   201,    403,   403,  200, 200]),
    ("GET",    "/v1/runs",                      [401, 401,   403,    200,   200,  200, 200]),
    ("GET",    "/v1/halted",                    [401, 401,   403,    200,   200,  200, 200]),
    ("GET",    "/v1/runs/{id}",                 [401, 401,   403,    200,   200,  200, 200]),
    ("GET",    "/v1/runs/{id}/events",          [401, 401,   403,    200,   200,  200, 200]),
    ("GET",    "/v1/runs/{id}/diff",            [401, 401,   403,    200,   200,  200, 200]),
    ("POST",   "/v1/runs/{id}/cancel",          [401, 401,   403,    403,   403,  409, 409]),
    ("POST",   "/v1/runs/{id}/skip",            [401, 401,   403,    403,   403,  409, 409]),
    ("POST",   "/v1/runs/{id}/dismiss",         [401, 401,   403,    403,   403,  409, 409]),
    ("POST",   "/v1/runs/{id}/approve",         [401, 401,   403,    403,   403,  409, 409]),
    ("POST",   "/v1/runs/{id}/retry",           [401, 401,   403,    403,   403,  200, 200]),
    ("POST",   "/v1/runs/{id}/rollback/preview",[401, 401,   403,    403,   403,  409, 409]),
    ("POST",   "/v1/runs/{id}/rollback",        [401, 401,   403,    403,   403,  409, 409]),
    ("POST",   "/v1/runs/{id}/resolve",         [401, 401,   403,    403,   403,  409, 409]),
    ("POST",   "/v1/runs/{id}/resume",          [401, 401,   403,    403,   403,  200, 200]),
    ("POST",   "/v1/resume",                    [401, 401,   403,    403,   403,  403, 200]),
    ("GET",    "/v1/status",                    [401, 401,   403,    200,   200,  200, 200]),
    ("GET",    "/v1/pools",                     [401, 401,   403,    200,   200,  200, 200]),
    ("POST",   "/v1/pools/{name}/reset",        [401, 401,   403,    403,   403,  200, 200]),
    ("POST",   "/v1/pools/{name}/adopt",        [401, 401,   403,    403,   403,  200, 200]),
    ("GET",    "/v1/audit",                     [401, 401,   403,    200,   200,  200, 200]),
    ("GET",    "/v1/schedules",                 [401, 401,   403,    200,   200,  200, 200]),
    ("GET",    "/v1/accounts",                  [401, 401,   403,    200,   200,  200, 200]),
    ("GET",    "/v1/freeze",                    [401, 401,   403,    200,   200,  200, 200]),
    ("PUT",    "/v1/freeze",                    [401, 401,   403,    403,   403,  403, 200]),
    ("DELETE", "/v1/freeze",                    [401, 401,   403,    403,   403,  403, 200]),
    ("GET",    "/v1/actions",                   [401, 401,   403,    200,   200,  200, 200]),
    ("GET",    "/v1/me",                        [401, 401,   403,    200,   200,  200, 200]),
    ("GET",    "/healthz",                      [200, 200,   200,    200,   200,  200, 200]),
    ("GET",    "/readyz",                       [200, 200,   200,    200,   200,  200, 200]),
    ("GET",    "/metrics",                      [200, 200,   200,    200,   200,  200, 200]),
    ("GET",    "/openapi.json",                 [200, 200,   200,    200,   200,  200, 200]),
];

#[test]
fn every_route_answers_every_role_as_the_table_says() {
    let world = World::new();
    let daemon = Daemon::start(&world, &config(&world, "approval = true\ninput = { image = 'debian-12' }", ""));
    let described = operations(&daemon.get("/openapi.json"));
    assert_eq!(
        described.iter().map(|(method, path, _)| (method.as_str(), path.as_str())).collect::<BTreeSet<_>>(),
        ROUTES.iter().map(|(method, path, _)| (*method, *path)).collect(),
        "every route needs a row"
    );
    let id = id_of(As(&daemon, OPERATOR).rebuild("47"), 201);
    daemon.wait_for_state(&id, "awaiting_approval");
    As(&daemon, OPERATOR).decide(&id, "cancel").is(200);
    daemon.wait_for_state(&id, "cancelled");

    for (method, template, expected) in ROUTES {
        let path = template.replace("{id}", &id).replace("{name}", "workers").replace("{rule}", "sick");
        let body = match template {
            "/v1/runs" | "/v1/preview" => json!({"action": "server_rebuild", "input": {"server_id": "48"}}),
            "/hooks/{rule}" => json!({"host": "worker-3"}),
            "/v1/runs/{id}/resolve" => json!({"as": "resend"}),
            _ => json!({}),
        };
        let statuses = CALLERS.map(|(token, _)| {
            let request = daemon.anonymous(method, &path).json(&body);
            token.into_iter().fold(request, |request, token| request.token(token)).send().status
        });
        assert_eq!(statuses, expected, "{method} {template}");

        let let_in = CALLERS.iter().zip(statuses).filter(|(_, status)| ![401, 403].contains(status));
        let roles: BTreeSet<_> = let_in.map(|((_, role), _)| *role).collect();
        let (.., operation) = described.iter().find(|it| (&*it.0, &*it.1) == (method, template)).unwrap();
        let documented: BTreeSet<_> =
            list(&operation["security"]).iter().filter_map(|choice| choice["token"][0].as_str()).collect();
        assert_eq!(documented, if roles.contains("nobody") { BTreeSet::new() } else { roles }, "{method} {template}");
    }
    assert!(world.sim.ledger().writes().is_empty());
}
